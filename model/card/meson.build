model_card_library = static_library('model_card',
  files(
    'card.cpp', 'command_interface.cpp', 'event_queues.cpp', 'owner_bus.cpp', 'quirks.cpp',
    'firmware/capabilities.cpp', 'firmware/completion.cpp', 'firmware/firmware.cpp',
    'firmware/hca.cpp', 'firmware/keys.cpp', 'firmware/pages.cpp', 'firmware/ports.cpp',
    'firmware/qp.cpp', 'firmware/qp_transitions.cpp', 'firmware/refusal.cpp', 'firmware/srq.cpp'),
  dependencies: [hw, model_adapter])
model = declare_dependency(link_with: model_card_library, dependencies: [hw, model_adapter])
