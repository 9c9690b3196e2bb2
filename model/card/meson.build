model_card_library = static_library('model_card',
  files(
    'card.cpp', 'command_interface.cpp', 'gateway.cpp', 'owner_bus.cpp',
    'firmware/capabilities.cpp', 'firmware/completion.cpp', 'firmware/event_queues.cpp',
    'firmware/firmware.cpp', 'firmware/hca.cpp', 'firmware/keys.cpp', 'firmware/pages.cpp',
    'firmware/ports.cpp', 'firmware/q_counters.cpp', 'firmware/qp.cpp', 'firmware/qp_paths.cpp',
    'firmware/qp_transitions.cpp', 'firmware/quirks.cpp', 'firmware/refusal.cpp', 'firmware/srq.cpp',
    'firmware/ethernet_port.cpp', 'firmware/flow_tables.cpp', 'firmware/nic_vport.cpp',
    'firmware/raw_queues.cpp', 'firmware/tirs.cpp', 'firmware/dct.cpp', 'firmware/paging.cpp'),
  dependencies: [hw, model_adapter])
model = declare_dependency(link_with: model_card_library, dependencies: [hw, model_adapter])
