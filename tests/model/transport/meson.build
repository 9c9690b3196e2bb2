# These single-step with x86's trap flag, and only there does the engine bias a claim.
if host_machine.cpu_family() == 'x86_64'
  test('races',
    executable('races_test', 'bare_engine.cpp', 'races_test.cpp', 'stepping.cpp',
      dependencies: [model_engine, rdma_headers, gtest_main],
      override_options: ['unity=on']),
    suite: 'unit', protocol: 'gtest', timeout: 120)
  subdir('steps')
endif
