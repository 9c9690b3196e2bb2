base_library = static_library('base',
  files('child.cpp', 'event_loop.cpp', 'result.cpp', 'text_file.cpp'),
  include_directories: root,
  dependencies: fmt)
base = declare_dependency(
  link_with: base_library,
  include_directories: root,
  dependencies: [fmt, threads, rdma_headers])
