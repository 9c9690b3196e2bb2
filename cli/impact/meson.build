# The analysis needs no daemon, so the tests link it alone.
impact_analysis = declare_dependency(
  link_with: static_library('impact_analysis',
    files(
      'credit_loop.cpp',
      'findings.cpp',
      'network.cpp',
      'paths.cpp',
      'route_tree.cpp',
      'routes.cpp',
      'spread.cpp',
    ),
    dependencies: base),
  dependencies: base)

cli_sources += files('colours.cpp', 'impact.cpp', 'snapshot.cpp', 'wording.cpp')
