device = declare_dependency(
  link_with: static_library('device',
    files('failure_flag.cpp', 'hca.cpp', 'ledger.cpp', 'local_host.cpp', 'port_mads.cpp',
      'port_query.cpp', 'q_counters.cpp', 'registry.cpp', 'roce.cpp', 'steering.cpp'),
    dependencies: mad),
  dependencies: mad)
