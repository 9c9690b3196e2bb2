test('product_install', harness_python, args: [files('install_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs + manual,
  is_parallel: false, suite: 'stock', timeout: 300)
