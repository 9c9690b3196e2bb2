# This folder stays off the include path, where `compare` would hide the standard header.
executable('verbs_bench', 'verbs_bench.cpp',
  implicit_include_directories: false,
  dependencies: [plain_endpoint, google_benchmark])
executable('probe', 'one_thread.cpp', 'probe.cpp',
  implicit_include_directories: false,
  dependencies: plain_endpoint)

shared_module('floor', 'floor.cpp',
  implicit_include_directories: false,
  include_directories: root,
  dependencies: rdma_headers,
  override_options: ['b_sanitize=none'])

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
  dependencies: plain_endpoint)

# It single-steps with x86's trap flag.
if host_machine.cpu_family() == 'x86_64'
  executable('driver_cost', 'driver_cost.cpp',
    implicit_include_directories: false,
    dependencies: plain_endpoint)
endif
