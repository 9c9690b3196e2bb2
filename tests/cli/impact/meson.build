test('impact analysis',
  executable('impact_analysis_test', 'analysis_test.cpp',
    dependencies: [impact_analysis, gtest_main], override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 300)

postman = executable('postman', 'postman.cpp',
  dependencies: plain_endpoint, override_options: unsanitized)
