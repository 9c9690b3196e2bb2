memory_test = executable('memory_test',
  files(
    'connection.cpp',
    'fork_test.cpp',
    'heap_test.cpp',
    'inbox.cpp',
    'interruption_test.cpp',
    'manners_test.cpp',
    'pinning_test.cpp',
    'program.cpp',
    'random_test.cpp',
    'reference.cpp',
    'registration_test.cpp',
    'sharing_test.cpp',
    'shortage_test.cpp',
    'staging_test.cpp',
  ),
  dependencies: fixture,
  override_options: ['optimization=0', 'unity=on', 'unity_size=100'])

# Each row has a name, a filter, the suites, and the runner's options. The suite 'fabric' also runs
# under sanitizers, which replace malloc, ignore mlock and need address space and descriptors.
host_runs = []
foreach name, row : {
  'registration': ['*Registration*', 'fabric'],
  'sharing': ['Sharing*', 'fabric'],
  'forks': ['Forking*', 'fabric'],
  'pinning': ['Pinning*:Interruptions*', 'fabric'],
  'shortages': ['Shortage*:Manners*', 'fabric'],
  'staging': ['Staging*', 'fabric'],
  'random programs': ['Random*', 'fabric'],
  'heap and limits': ['Heap*:Locking*:Limits*', 'stock'],
}
  host_runs += [
    [name, row[0], row[1], []],
    [name + ' as nobody', row[0], ['stock', 'root'], ['--ordinary']],
  ]
endforeach
host_runs += [
  ['privileges', 'Root*', ['stock', 'root'], []],
  ['non-dumpable', 'NonDumpable*', 'stock', ['--ordinary']],
]

foreach run : host_runs
  test('host ' + run[0], harness_python, args: [run_cases, run[3], 'memory_test', run[1]],
    env: harness_environment, depends: product + [memory_test], suite: run[2], timeout: 600)
endforeach
