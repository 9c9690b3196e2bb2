test('impact analysis',
  executable('impact_analysis_test', 'analysis_test.cpp',
    dependencies: [impact_analysis, gtest_main], override_options: unoptimised),
  priority: 1,  # Under an emulator it takes as long as the other unit tests together.
  suite: 'unit', protocol: 'gtest', timeout: 300)

postman = executable('postman', 'postman.cpp',
  dependencies: plain_endpoint, override_options: unsanitized)

impact_environment = harness_environment + {
  'PYTHONPATH': harness_environment['PYTHONPATH'] + ':'
    + meson.project_source_root() / 'tests/model/network/stock',
}
foreach name : ['command', 'page', 'traffic']
  test('impact ' + name, harness_python, args: files(name + '_test.py'),
    env: impact_environment, depends: product + [postman], suite: 'stock', timeout: 600)
endforeach
