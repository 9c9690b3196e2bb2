model_card_library = static_library('model_card',
  files(
    'card.cpp', 'command_interface.cpp', 'gateway.cpp', 'owner_bus.cpp',
    'firmware/capabilities.cpp', 'firmware/completion.cpp', 'firmware/event_queues.cpp',
    'firmware/firmware.cpp', 'firmware/hca.cpp', 'firmware/keys.cpp', 'firmware/pages.cpp',
    'firmware/ports.cpp', 'firmware/q_counters.cpp', 'firmware/qp.cpp',
    'firmware/qp_transitions.cpp', 'firmware/quirks.cpp', 'firmware/refusal.cpp', 'firmware/srq.cpp'),
  dependencies: [hw, model_adapter])
model = declare_dependency(link_with: model_card_library, dependencies: [hw, model_adapter])
