test('firmware',
  executable('firmware_test', 'firmware_test.cpp', 'key_table_test.cpp',
    'ethernet_test.cpp', 'frames_test.cpp',
    dependencies: [model, gtest_main], override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)
