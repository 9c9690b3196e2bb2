test('cm protocol',
  executable('cm_protocol_test', 'protocol_test.cpp',
    dependencies: [mad_cm, gtest_main],
    override_options: ['optimization=0']),
  suite: 'unit', protocol: 'gtest', timeout: 120)

rdma_cm_test = executable('rdma_cm_test', files('rdma_cm_test.cpp') + wire_sources,
  include_directories: root,
  dependencies: [dependency('librdmacm'), ibverbs, gtest_main],
  override_options: ['optimization=0'])
test('rdma_cm', uhca,
  args: ['run', '--sm', 'opensm', '--', rdma_cm_test],
  depends: [provider, shim], suite: 'fabric', timeout: 600)

mpi_check = executable('mpi_check', 'mpi_check.cpp',
  dependencies: dependency('ompi-c', include_type: 'system'),
  override_options: ['optimization=0', 'b_sanitize=none'])
foreach name, classes : {'rdma_cm programs': ['Programs', 'WithoutOpenSm'], 'Open MPI': ['OpenMpi']}
  test(name, harness_python,
    args: [files('stock_test.py'), classes],
    env: harness_environment + {'MPI_CHECK': mpi_check.full_path()},
    depends: [uhca, provider, shim, mpi_check],
    suite: 'stock', is_parallel: false, timeout: 600)
endforeach

# OpenSM inherits the newer libibumad, and manages the subnet for both.
test('rdma_cm and OpenSM on rdma-core 65', with_rdma_core_65,
  args: ['python3', files('stock_test.py'),
    'Programs.test_librdmacm_examples', 'Programs.test_multicast'],
  env: harness_environment,
  depends: [uhca, provider, provider_links, shim],
  suite: 'stock', is_parallel: false, timeout: 900)
