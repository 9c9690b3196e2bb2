sample_topologies = meson.project_source_root() / 'tests/model/network/topologies'

test('fabric',
  executable('fabric_test',
    files('agents_test.cpp', 'breaking_test.cpp', 'port0_test.cpp', 'routing_test.cpp',
      'switching_test.cpp', 'topology_test.cpp', 'dumps_test.cpp', 'tunnel_test.cpp',
      'baseboard_test.cpp', 'wire_test.cpp', 'uplink_test.cpp', 'ethernet_test.cpp'),
    cpp_args: '-DUHCA_TOPOLOGIES="@0@"'.format(sample_topologies),
    dependencies: [model_network, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)

capture_opcodes = executable('capture_opcodes', 'capture_opcodes.cpp', dependencies: model_network)
