test('mad_agents', executable('mad_agent_test', 'agent_test.cpp', dependencies: [mad, gtest_main]),
  suite: 'unit', protocol: 'gtest', timeout: 120)
