# These single-step with x86's trap flag, and only there does the engine bias a claim.
if host_machine.cpu_family() == 'x86_64'
  test('races',
    executable('races_test', 'bare_engine.cpp', 'races_test.cpp', 'stepping.cpp',
      dependencies: [model_engine, rdma_headers, gtest_main],
      override_options: ['unity=on']),
    suite: 'unit', protocol: 'gtest', timeout: 120)
  subdir('steps')
endif

# Only root's userfaultfd sees the faults of a system call.
test('slow page faults',
  executable('slow_fault_test', 'bare_engine.cpp', 'slow_fault_test.cpp',
    dependencies: [model_engine, rdma_headers, gtest_main],
    override_options: ['optimization=0', 'unity=on']),
  suite: 'root', protocol: 'gtest', timeout: 60)

test('thread states',
  executable('thread_state_test', 'thread_state_test.cpp',
    dependencies: [model_engine, gtest_main], override_options: unoptimised),
  suite: 'root', protocol: 'gtest', timeout: 60)
