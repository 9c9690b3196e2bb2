ib = declare_dependency(
  link_with: static_library('ib', 'codec.cpp', 'crc.cpp', dependencies: [base, dependency('zlib')]),
  dependencies: base)
