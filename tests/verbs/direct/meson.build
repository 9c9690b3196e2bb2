direct_test = executable('direct_test', 'dc_test.cpp', 'devx_test.cpp', 'queues_test.cpp',
  dependencies: [fixture, dependency('libmlx5')],
  override_options: ['optimization=0', 'unity=on'])

foreach name, run : {
  'direct verbs': [on_static_fabric, '-DcWithAGuest.*'],
  'DC on Ethernet': [['run', '--link-layer', 'ethernet', '--'], 'Dc*-DcWithAGuest.*'],
}
  test(name, uhca, args: [run[0], direct_test, '--gtest_filter=' + run[1]],
    env: {'UHCA': uhca.full_path()}, depends: product, suite: 'fabric', timeout: 300)
endforeach
