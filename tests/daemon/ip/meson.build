test('IPoIB packets',
  executable('ipoib_packets_test', 'packets_test.cpp', 'host_routes_test.cpp',
    dependencies: [daemon, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest')

test('namespaces', harness_python, args: [files('netns_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: ['stock', 'root'], timeout: 600)
test('gateways', harness_python, args: [files('gateways_test.py'), '-v'],
  env: harness_environment, depends: product, suite: ['stock', 'root'], timeout: 600)
# The quick tests' packages include neither Wireshark nor busybox.
test('IPoIB', harness_python, args: [files('ipoib_test.py'), '-v'],
  env: harness_environment, depends: product, suite: ['stock', 'root', 'long'], timeout: 600)
test('Ethernet interfaces', harness_python, args: [files('ethernet_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: ['stock', 'root', 'long'],
  timeout: 600)
