model_network_library = static_library('model_network',
  files(
    'agents/agents.cpp',
    'agents/performance_attributes.cpp',
    'agents/port_info.cpp',
    'agents/static_manager.cpp',
    'agents/subnet_attributes.cpp',
    'agents/traps.cpp',
    'fabric.cpp',
    'links/capture.cpp',
    'links/impairment.cpp',
    'links/link_modes.cpp',
    'reach.cpp',
    'remote/tunnel.cpp',
    'remote/tunnel_cable.cpp',
    'switching/forwarding.cpp',
    'switching/subnet.cpp',
    'switching/transit.cpp',
    'topology/generators.cpp',
    'topology/load.cpp',
    'topology/parser.cpp',
    'topology/subnets.cpp',
    'topology/topology.cpp',
  ),
  dependencies: ib)
model_network = declare_dependency(link_with: model_network_library, dependencies: ib)

subdir('dpdk')
