test('comparisons', harness_python, args: files('compare_test.py'),
  env: harness_environment, depends: product, suite: ['stock', 'long'])
