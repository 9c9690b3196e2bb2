# One translation unit, so that a message's way through the engine is inlined across its files.
model_engine_library = static_library('model_engine',
  files(
    '../state/arena.cpp',
    '../state/quiesce.cpp',
    'doorbell.cpp',
    'express/express.cpp',
    'express/lane.cpp',
    'memory/dma.cpp',
    'memory/keys.cpp',
    'queues/completion.cpp',
    'queues/receive_queue.cpp',
    'queues/send_queue.cpp',
    'requester.cpp',
    'responder.cpp',
    'worker.cpp',
  ),
  override_options: ['unity=on', 'unity_size=100'],
  dependencies: base)
model_bus_library = static_library('model_bus',
  files(
    '../bus/address_space.cpp',
    '../bus/attachment.cpp',
    '../bus/open_bus.cpp',
    '../bus/page_mover.cpp',
    '../bus/process_maps.cpp',
    '../bus/shared_pages.cpp',
  ),
  dependencies: base)
model_engine = declare_dependency(link_with: [model_bus_library, model_engine_library], dependencies: base)
