# These are wrong on purpose, so no sanitizer is built in. The findings are to name lines of source.
misuser = executable('misuser', 'misuser.cpp', dependencies: plain_endpoint, cpp_args: '-g1',
  override_options: unsanitized)
observer = executable('observer', 'observer.cpp', dependencies: plain_endpoint,
  override_options: unsanitized)

foreach name : ['Findings', 'Liberties', 'Reports']
  test('strict ' + name.to_lower(), harness_python, args: [files('strict_test.py'), name],
    env: harness_environment, depends: product + [misuser, observer], suite: 'stock', timeout: 600)
endforeach

# Every verb works as before, whatever these tests do wrong on purpose.
test('strict verbs', harness_python, args: [files('strict_test.py'), 'Verbs'],
  env: harness_environment, depends: product + [verbs_test], suite: 'fabric', timeout: 600)

test('strict stock programs', harness_python, args: files('stock_test.py'),
  env: harness_environment, depends: product + [misuser, mpi_check], suite: ['stock', 'long'],
  is_parallel: false, timeout: 900)
