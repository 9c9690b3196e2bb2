# This folder stays off the include path, where `compare` would hide the standard header.
bench_endpoint = declare_dependency(
  link_with: static_library('bench_endpoint', endpoint_sources,
    implicit_include_directories: false,
    include_directories: root,
    dependencies: ibverbs),
  include_directories: root,
  dependencies: [ibverbs, threads])

executable('verbs_bench', 'verbs_bench.cpp',
  implicit_include_directories: false,
  dependencies: [bench_endpoint, google_benchmark])
executable('probe', 'probe.cpp',
  implicit_include_directories: false,
  dependencies: bench_endpoint)

executable('host_cost',
  files(
    'costs/deregister.cpp',
    'costs/destroy_qp.cpp',
    'costs/empty_poll.cpp',
    'costs/fork.cpp',
    'costs/main.cpp',
    'costs/munmap.cpp',
  ),
  implicit_include_directories: false,
  dependencies: bench_endpoint)

# It single-steps with x86's trap flag.
if host_machine.cpu_family() == 'x86_64'
  executable('driver_cost', 'driver_cost.cpp',
    implicit_include_directories: false,
    dependencies: bench_endpoint)
endif
