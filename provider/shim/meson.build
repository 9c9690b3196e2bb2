# Loaded into programs that were built without sanitizers or libstdc++, so it needs neither.
shim = shared_module('uhca-shim',
  files(
    'device_file.cpp',
    'memory.cpp',
    'paths.cpp',
    'placement.cpp',
    'umad.cpp',
    'uverbs.cpp',
    'view.cpp',
  ) + wire_sources,
  include_directories: root,
  dependencies: rdma_headers,
  cpp_args: ['-fno-exceptions', '-fno-rtti', '-fno-threadsafe-statics', '-Wno-ignored-attributes',
    '-fvisibility-inlines-hidden', '-U_GLIBCXX_ASSERTIONS'],
  link_args: ['-Wl,--no-undefined', '-Wl,-z,now'],
  override_options: ['b_sanitize=none', 'unity=off'])
