# Apart from the rest, so that a unity build compiles it beside them.
status_encoding = declare_dependency(
  link_with: static_library('status_encoding', 'encoding.cpp',
    dependencies: [base, dependency('nlohmann_json')]))
status_sources = files('nodes.cpp', 'objects.cpp', 'status_session.cpp')
