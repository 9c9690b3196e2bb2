hw_layouts = files(
  'layout/command.h', 'layout/caps.h', 'layout/cq.h', 'layout/eq.h', 'layout/hca.h',
  'layout/interface.h', 'layout/key.h', 'layout/port.h', 'layout/q_counter.h', 'layout/qp.h',
  'layout/srq.h', 'layout/nic_vport.h', 'layout/raw_queues.h', 'layout/flow.h',
  'layout/paging.h', 'layout/dct.h')
hw_tables = custom_target('hw_tables',
  input: hw_layouts,
  output: 'tables.cpp',
  command: [find_program('layout/layouts.py'), '@OUTPUT@', '@INPUT@'])

hw_library = static_library('hw',
  files(
    'control/bring_up.cpp', 'control/command_queue.cpp', 'control/device.cpp',
    'control/ethernet_port.cpp',
    'control/event_queue.cpp', 'control/firmware_pages.cpp', 'control/init_segment.cpp',
    'control/reset.cpp', 'control/timeouts.cpp',
    'trace/decode.cpp', 'vfio/container.cpp', 'vfio/owner_bus.cpp', 'vfio/pci_function.cpp',
    'vfio/process_bus.cpp'),
  hw_tables,
  dependencies: ethernet)
hw = declare_dependency(link_with: hw_library, dependencies: ethernet)
