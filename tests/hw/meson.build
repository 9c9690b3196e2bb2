test('layouts', find_program('layout_test.py'), suite: 'unit', timeout: 60)

test('hw',
  executable('hw_test', 'driver_test.cpp', 'firmware_test.cpp',
    dependencies: [model, gtest_main],
    override_options: ['optimization=0', 'unity=on']),
  suite: 'unit', protocol: 'gtest', timeout: 120)
