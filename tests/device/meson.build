test('device',
  executable('device_test', 'ports_test.cpp', 'objects_test.cpp',
    dependencies: [device, model, gtest_main, gmock],
    override_options: ['optimization=0', 'unity=on']),
  suite: 'unit', protocol: 'gtest', timeout: 120)
