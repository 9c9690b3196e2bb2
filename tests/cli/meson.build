test('command line', harness_python, args: files('cli_test.py'),
  env: harness_environment, depends: product, suite: 'stock', timeout: 600)
