model_adapter_library = static_library('model_adapter',
  files(
    'causes.cpp',
    'core.cpp',
    'errors.cpp',
    'machine.cpp',
    'processes.cpp',
    'software_adapter.cpp',
    'supervisor.cpp',
    'tables/cq_table.cpp',
    'tables/key_table.cpp',
    'tables/route_table.cpp',
    'tables/srq_table.cpp',
    'tables/stage_table.cpp',
    'tables/translations.cpp',
    'wire/packets.cpp',
    'wire/receiver.cpp',
    'wire/transmission.cpp',
  ),
  override_options: ['unity=on', 'unity_size=100'],
  dependencies: model_engine)
model_adapter = declare_dependency(
  link_with: model_adapter_library,
  dependencies: [model_engine, model_fabric])
