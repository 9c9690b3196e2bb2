bench_endpoint = declare_dependency(
  link_with: static_library('bench_endpoint', endpoint_sources,
    include_directories: root,
    dependencies: ibverbs),
  include_directories: root,
  dependencies: [ibverbs, threads])

executable('verbs_bench', 'verbs_bench.cpp', dependencies: [bench_endpoint, dependency('benchmark')])
executable('probe', 'probe.cpp', dependencies: bench_endpoint)
