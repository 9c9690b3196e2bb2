test('mad_agents',
  executable('mad_agent_test', 'agent_test.cpp',
    dependencies: [mad, gtest_main],
    override_options: ['optimization=0']),
  suite: 'unit', protocol: 'gtest', timeout: 120)

umad_test = executable('umad_test', 'umad_test.cpp',
  dependencies: [base, gtest_main, dependency('libibumad')],
  override_options: ['optimization=0'])
test('umad', uhca,
  args: ['run', '--sm', 'static', '--', umad_test],
  depends: [provider, shim],
  suite: 'fabric', timeout: 120)
