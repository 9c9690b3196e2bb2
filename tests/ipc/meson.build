test('wire',
  executable('wire_test', files('wire_test.cpp') + message_sources,
    include_directories: root,
    dependencies: gtest_main,
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)
