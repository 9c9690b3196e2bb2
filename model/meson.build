# What every program links. The engine is one translation unit, so that a message's way through it
# is inlined across its files.
engine_sources = files(
  'shared/arena.cpp',
  'shared/protection.cpp',
  'shared/quiesce.cpp',
  'shared/thread_state.cpp',
  'shared/worker.cpp',
  'memory/dma.cpp',
  'memory/keys.cpp',
  'transport/rings/completion.cpp',
  'transport/rings/event.cpp',
  'transport/rings/receive_queue.cpp',
  'transport/rings/send_queue.cpp',
  'transport/rings/stage.cpp',
  'transport/addressing.cpp',
  'transport/connection.cpp',
  'transport/doorbell.cpp',
  'transport/fast_path.cpp',
  'transport/requester.cpp',
  'transport/responder.cpp',
  'transport/send_wqe.cpp',
  'transport/strict.cpp',
)
model_engine_library = static_library('model_engine', engine_sources,
  override_options: ['unity=on', 'unity_size=100'],
  dependencies: base)
model_bus_library = static_library('model_bus',
  files(
    'card/program_bus.cpp',
    'memory/program/address_space.cpp',
    'memory/program/attachment.cpp',
    'memory/program/changes.cpp',
    'memory/program/own_heap.cpp',
    'memory/program/page_mover.cpp',
    'memory/program/page_table.cpp',
    'memory/program/process.cpp',
    'memory/program/process_maps.cpp',
    'memory/program/program_hooks.cpp',
    'memory/program/shared_pages.cpp',
  ),
  dependencies: base)
model_strict_library = static_library('model_strict',
  files(
    'strict/ends.cpp',
    'strict/inspection.cpp',
    'strict/inspector.cpp',
    'strict/loans.cpp',
    'strict/ordering.cpp',
    'strict/pacer.cpp',
    'strict/reading.cpp',
    'strict/sends.cpp',
    'strict/work.cpp',
  ),
  override_options: ['unity=on', 'unity_size=100', 'optimization=3'],  # for xxHash's loops
  dependencies: [base, dependency('libxxhash').partial_dependency(compile_args: true)])
model_engine = declare_dependency(
  link_with: [model_bus_library, model_strict_library, model_engine_library],
  dependencies: base)

# The rest runs in the daemon alone.
subdir('network')

# These need no event loop and no fabric, so tests can step them by hand.
stepped_sources = files(
  'transport/privileged/answers.cpp',
  'transport/privileged/packets.cpp',
  'transport/privileged/responses.cpp',
)
privileged_sources = stepped_sources + files(
  'transport/privileged/causes.cpp',
  'transport/privileged/core.cpp',
  'transport/privileged/daemon_wire.cpp',
  'transport/privileged/drain.cpp',
  'transport/privileged/errors.cpp',
  'transport/privileged/migration.cpp',
  'transport/privileged/overdue.cpp',
  'transport/privileged/page_faults.cpp',
  'transport/privileged/receiver.cpp',
  'transport/privileged/roce_causes.cpp',
  'transport/privileged/route_table.cpp',
  'transport/privileged/supervisor.cpp',
)
model_adapter_library = static_library('model_adapter',
  privileged_sources,
  files(
    'card/adapter/cq_table.cpp',
    'card/adapter/dc_targets.cpp',
    'card/adapter/doorbell_watch.cpp',
    'card/adapter/key_table.cpp',
    'card/adapter/machine.cpp',
    'card/adapter/processes.cpp',
    'card/adapter/adapter.cpp',
    'card/adapter/reception.cpp',
    'card/adapter/srq_table.cpp',
    'card/adapter/stage_table.cpp',
    'card/adapter/translations.cpp',
    'card/nic/frame_wqe.cpp',
    'card/nic/nic.cpp',
    'card/nic/offloads.cpp',
    'card/nic/steering.cpp',
  ),
  override_options: ['unity=on', 'unity_size=100'],
  dependencies: model_engine)
model_adapter = declare_dependency(
  link_with: model_adapter_library,
  dependencies: [model_engine, model_network])

subdir('card')
subdir('pci')
subdir('backend')
