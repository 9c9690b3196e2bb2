mad_library = static_library('mad',
  files(
    'qps/mad_queue.cpp',
    'qps/performance.cpp',
    'qps/special_qps.cpp',
    'port/dispatcher.cpp',
    'port/port_agent.cpp',
    'rmpp/receiver.cpp',
    'rmpp/sender.cpp',
    'service.cpp',
    'sweep/examination.cpp',
    'sweep/requester.cpp',
    'sweep/sweep.cpp',
  ),
  dependencies: verbs)
subdir('cm')
mad = declare_dependency(link_with: mad_library, dependencies: [verbs, mad_cm])
