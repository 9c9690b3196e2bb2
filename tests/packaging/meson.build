test('product_install', harness_python, args: [files('install_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs + manual,
  is_parallel: false, suite: 'stock', timeout: 300)
test('without_model', harness_python, args: [files('without_model_test.py'), '-v'],
  env: harness_environment + {'MALLOC_PERTURB_': '0'},  # QEMU crashes more often with it
  depends: product, is_parallel: false, suite: 'vm', timeout: 2000)

test('containers', harness_python, args: files('container_test.py'),
  env: harness_environment, depends: product + test_programs + [mpi_check],
  suite: ['stock', 'root'], is_parallel: false, timeout: 300)
