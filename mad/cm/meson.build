# The SA client and the CM need only the interface of mad/port/agent.h.
mad_cm = declare_dependency(
  link_with: static_library('mad_cm',
    files(
      '../sa/client.cpp',
      '../sa/records.cpp',
      'alternate.cpp',
      'connection.cpp',
      'lookup.cpp',
      'manager.cpp',
      'messenger.cpp',
    ),
    dependencies: base),
  dependencies: base)
