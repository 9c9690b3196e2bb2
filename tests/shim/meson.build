test_programs += [
  executable('tenant', 'tenant.cpp',
    dependencies: [threads, ibverbs, dependency('librdmacm'), dependency('libibumad')],
    override_options: unsanitized),
  executable('forker', 'forker.cpp', dependencies: threads, override_options: unsanitized),
  executable('forker_asan', 'forker.cpp', dependencies: threads,
    override_options: unoptimised + ['b_sanitize=address']),
]

interposer = shared_module('interposer', 'interposer.cpp',
  override_options: ['b_sanitize=none', 'optimization=2'])

test('product_ordinary', harness_python, args: [files('ordinary_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: 'stock', timeout: 300)
test('product_tenant', harness_python, args: [files('tenant_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: 'stock', timeout: 300)
test('product_interfaces', harness_python, args: [files('interfaces_test.py'), '-v'],
  env: harness_environment, depends: product, suite: 'stock', timeout: 300)
test('product_preloads', harness_python, args: [files('preloads_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs + [interposer], suite: 'stock',
  timeout: 300)
test('product_held_files', harness_python, args: [files('held_files_test.py'), '-v'],
  env: harness_environment, depends: product, suite: 'stock', timeout: 300)
