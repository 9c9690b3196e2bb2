reroute_test = executable('reroute_test', 'reroute_test.cpp',
  dependencies: fixture,
  override_options: unoptimised)

subnet_environment = {
  'MALLOC_PERTURB_': '0',  # osmtest reads a status that it has not initialised
  'UHCA': uhca.full_path(),
  'CAPTURE_OPCODES': capture_opcodes.full_path(),
  'MPI_CHECK': mpi_check.full_path(),
  'REROUTE_TEST': reroute_test.full_path(),
  'PYTHONPATH': meson.project_source_root() / 'tests/verbs/stock',
  'PYTHONDONTWRITEBYTECODE': '1',
}
subnet_scripts = [
  ['opensm', 'Routing'],
  ['opensm', 'Failures'],
  ['opensm', 'Administration'],
  ['tools', 'OnTheLargeSwitch'],
  ['tools', 'OnASmallTree'],
  ['capture', 'Captures'],
]

if dpdk.found()
  subnet_scripts += [['machines', 'TwoMachines']]
  test('dpdk mempool', uhca,
    args: ['run', '--sm', 'static', '--',
      executable('mempool_test', 'mempool_test.cpp',
        dependencies: [fixture, dpdk],
        override_options: unoptimised)],
    env: subnet_environment,
    depends: [provider, shim],
    suite: 'fabric', timeout: 120)
endif

foreach script : subnet_scripts
  test(' '.join(script), find_program('python3'),
    args: [files(script[0] + '_test.py'), script[1]],
    env: subnet_environment,
    depends: [uhca, provider, shim, capture_opcodes, mpi_check, reroute_test, dpdk_module],
    suite: 'stock', timeout: 400)
endforeach
