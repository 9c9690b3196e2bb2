test('SRP and SCSI',
  executable('srp_test', 'srp_test.cpp', dependencies: [srp, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest')

srp_puppet = executable('srp_puppet', 'srp_puppet.cpp',
  dependencies: [plain_endpoint, fmt, dependency('librdmacm'), dependency('libibumad')],
  override_options: unsanitized)
test('disks', harness_python, args: [files('disks_test.py'), 'Options', 'Serving'],
  env: harness_environment, depends: product + [srp_puppet], suite: 'stock', timeout: 600)
# These need strace, and download srptools the first time.
test('disks, with stock tools', harness_python, args: [files('disks_test.py'), 'Traced', 'Listed'],
  env: harness_environment, depends: product + [srp_puppet], suite: ['stock', 'long'], timeout: 900)
