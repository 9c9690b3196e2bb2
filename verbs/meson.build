# A poll claims CQEs with a 16-byte compare-and-swap.
verbs_arguments = host_machine.cpu_family() == 'x86_64' ? ['-mcx16'] : []

verbs_library = static_library('verbs',
  files(
    'address.cpp',
    'capabilities.cpp',
    'context.cpp',
    'domain.cpp',
    'paging.cpp',
    'ring.cpp',
    'datapath/completion.cpp',
    'datapath/completion_queue.cpp',
    'datapath/directory.cpp',
    'datapath/receive_queue.cpp',
    'datapath/send_batch.cpp',
    'datapath/send_queue.cpp',
    'datapath/work_queue.cpp',
    'datapath/wqe.cpp',
    'keys/device_memory.cpp',
    'keys/key.cpp',
    'keys/key_editor.cpp',
    'queues/alternate_path.cpp',
    'queues/cq.cpp',
    'queues/flow.cpp',
    'queues/flow_specs.cpp',
    'queues/qp.cpp',
    'queues/qp_shape.cpp',
    'queues/qp_state.cpp',
    'queues/raw_queues.cpp',
    'queues/srq.cpp',
    'queues/transitions.cpp',
  ),
  cpp_args: verbs_arguments,
  dependencies: hw)
verbs = declare_dependency(
  link_with: verbs_library,
  compile_args: verbs_arguments,
  dependencies: hw)
