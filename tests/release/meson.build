release_programs = [
  executable('srq_holder', 'srq_holder.cpp', dependencies: ibverbs, override_options: unsanitized),
  executable('resolver', 'resolver.cpp', dependencies: dependency('librdmacm'),
    override_options: unsanitized),
]
test('release', harness_python, args: files('release_test.py'),
  env: harness_environment, depends: product + test_programs + release_programs,
  suite: 'stock', timeout: 300)
