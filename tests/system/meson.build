harness_environment = {
  'UHCA': uhca.full_path(),
  'PYTHONPATH': meson.current_source_dir(),
  'PYTHONDONTWRITEBYTECODE': '1',
}
harness_python = find_program('python3')

test('wire',
  executable('wire_test', files('wire_test.cpp') + wire_sources,
    include_directories: root,
    dependencies: gtest_main,
    override_options: ['optimization=0']),
  suite: 'unit', protocol: 'gtest', timeout: 120)

test('daemon', uhca,
  args: ['run', '--sm', 'static', '--',
    executable('daemon_test', 'daemon_test.cpp',
      dependencies: [daemon_client, gtest_main],
      override_options: ['optimization=0'])],
  depends: shim, suite: 'fabric', timeout: 120)

test('command line', harness_python,
  args: files('cli_test.py'), env: harness_environment,
  depends: [uhca, provider, shim], suite: 'stock', timeout: 600)
