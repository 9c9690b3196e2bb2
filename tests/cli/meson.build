test('command line', harness_python, args: files('cli_test.py'),
  env: harness_environment, depends: product, suite: 'stock', timeout: 600)

# A cross build cannot run stock programs, so it does without Open MPI and its Fortran compiler.
open_mpi = dependency('ompi-c', include_type: 'system', required: not meson.is_cross_build(),
  disabler: true)
mpi_check = executable('mpi_check', 'mpi_check.cpp', dependencies: open_mpi,
  override_options: ['optimization=0', 'b_sanitize=none'])
shmem_check = executable('shmem_check', 'shmem_check.cpp', dependencies: open_mpi,
  link_args: '-loshmem', override_options: ['optimization=0', 'b_sanitize=none'])
# The quick tests' packages do not include MPICH.
mpi_runs = {
  'Open MPI': [['stock'], ['ByHand', 'OpenMpi', 'Choices']],
  'MPICH': [['stock', 'long'], ['Mpich']],
  'Open MPI 5': [['conda'], ['OpenMpi5']],
}
foreach name, run : mpi_runs
  test(name, harness_python, args: [files('mpi_test.py'), run[1]],
    env: harness_environment, depends: product + [mpi_check, shmem_check],
    suite: run[0], is_parallel: false, timeout: 600)
endforeach

# The quick tests' packages do not include busybox.
test('static programs', harness_python, args: files('static_test.py'),
  env: harness_environment, depends: product, suite: ['stock', 'long'], timeout: 300)

test('problems', harness_python, args: files('problems_test.py'),
  env: harness_environment, depends: product, suite: 'stock', timeout: 300)
test('watch', harness_python, args: files('watch_test.py'),
  env: harness_environment, depends: product + test_programs, suite: 'stock', timeout: 300)
# This one downloads promtool and node_exporter the first time.
test('Prometheus', harness_python, args: files('prometheus_test.py'),
  env: harness_environment, depends: product + test_programs, suite: ['stock', 'long'], timeout: 900)

test('outage', harness_python, args: files('outage_test.py'),
  env: harness_environment, depends: product, suite: 'stock', timeout: 400)

health_clients = []
foreach name : ['bm_call', 'own_agent']
  health_clients += executable(name, name + '.cpp',
    dependencies: [dependency('libibmad'), dependency('libibumad')],
    override_options: ['optimization=0', 'b_sanitize=none'])
endforeach
test('health', harness_python, args: [files('health_test.py'), 'Agents', 'Settings', 'Sweeps'],
  env: harness_environment, depends: product + health_clients, suite: 'stock', timeout: 400)
# This one downloads Debian 13's mstflint the first time.
test('mstreg', harness_python, args: [files('health_test.py'), 'Mstreg'],
  env: harness_environment, depends: product, suite: ['stock', 'long'], timeout: 900)
