model_for_programs = declare_dependency(
  link_with: static_library('model_for_programs', 'program.cpp', dependencies: model_engine),
  dependencies: model_engine)

model_for_daemon = declare_dependency(
  link_with: static_library('model_for_daemon',
    files('backend.cpp', 'baseboard_settings.cpp', 'change_links.cpp', 'change_nodes.cpp', 'describe.cpp',
      'host_subnets.cpp', 'managers.cpp', 'placement.cpp'), dpdk_loader,
    dependencies: model_pci),
  dependencies: model_pci)
