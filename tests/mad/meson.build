test('mad_agents',
  executable('mad_agent_test', 'agent_test.cpp',
    dependencies: [mad, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)

test('cm protocol',
  executable('cm_protocol_test', 'cm_test.cpp',
    dependencies: [mad_cm, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)

test('sa client',
  executable('sa_client_test', 'sa_test.cpp',
    dependencies: [mad_cm, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)

test('health sweep',
  executable('health_sweep_test', 'sweep_test.cpp',
    dependencies: [mad, gmock, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)
