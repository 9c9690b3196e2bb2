# The provider links this part alone, since it must not need zlib.
ethernet = declare_dependency(
  link_with: static_library('ethernet', 'ethernet.cpp', 'frame.cpp', dependencies: base),
  dependencies: base)
ib = declare_dependency(
  link_with: static_library('ib', 'codec.cpp', 'crc.cpp', 'frame_codec.cpp', 'transport_headers.cpp',
    dependencies: [ethernet, dependency('zlib')]),
  dependencies: ethernet)
