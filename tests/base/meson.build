test('base',
  executable('base_test', 'event_loop_test.cpp', dependencies: [base, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest')
