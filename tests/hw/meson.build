test('layouts', find_program('layout_test.py'), suite: 'unit', timeout: 60)

test('hw',
  executable('hw_test', 'driver_test.cpp', 'health_test.cpp',
    dependencies: [model, gtest_main, gmock],
    override_options: ['optimization=0', 'unity=on']),
  suite: 'unit', protocol: 'gtest', timeout: 120)

test('selftest', find_program('selftest_test.sh'), args: [uhca], suite: 'fabric', timeout: 120)

test('awkward-verbs', uhca,
  args: ['run', '--sm', 'static', '--quirks', 'late=200,pages=3,deferred', '--', verbs_test],
  depends: [provider, shim], suite: 'fabric', timeout: 300)

test('small-verbs', uhca,
  args: ['run', '--sm', 'static', '--quirks', 'small', '--', verbs_test],
  depends: [provider, shim], suite: 'fabric', timeout: 300)

test('selftest on each profile', harness_python,
  args: [files('profiles_test.py'), 'Profiles.test_selftest'],
  env: harness_environment, depends: product, suite: 'fabric', timeout: 300)
test('perftest on each profile', harness_python,
  args: [files('profiles_test.py'), 'Profiles.test_perftest'],
  env: harness_environment, depends: product, suite: ['stock', 'long'], timeout: 900)
