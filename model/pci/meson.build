model_pci = declare_dependency(
  link_with: static_library('model_pci',
    files('config_space.cpp', 'guest_iommu.cpp', 'pci_card.cpp', 'proxy_link.cpp', 'qtest.cpp'),
    dependencies: model),
  dependencies: model)
