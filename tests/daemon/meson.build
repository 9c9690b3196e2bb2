test('daemon', uhca,
  args: [on_static_fabric,
    executable('daemon_test', 'daemon_test.cpp',
      dependencies: [daemon_client, software_bus, gtest_main],
      override_options: unoptimised)],
  depends: shim, suite: 'fabric', timeout: 120)

umad_test = executable('umad_test', 'umad_test.cpp',
  dependencies: [base, gtest_main, dependency('libibumad')],
  override_options: unoptimised)
test('umad', uhca,
  args: ['run', '--sm', 'static', '--', umad_test, '--gtest_filter=-*OnEthernet*'],
  depends: [provider, shim],
  suite: 'fabric', timeout: 120)
test('umad on Ethernet', uhca,
  args: ['run', '--link-layer', 'ethernet', '--topology', 'fat-tree:4,2', '--', umad_test,
    '--gtest_filter=*OnEthernet*'],
  depends: [provider, shim],
  suite: 'fabric', timeout: 120)
test('umad on a virtual function', uhca,
  args: ['run', '--sm', 'static', '--quirks', 'vf', '--', umad_test, '--gtest_filter=*Performance*'],
  depends: [provider, shim],
  suite: 'fabric', timeout: 120)

rdma_cm_test = executable('rdma_cm_test', files('rdma_cm_test.cpp') + message_sources,
  include_directories: root,
  dependencies: [dependency('librdmacm'), ibverbs, gtest_main],
  override_options: unoptimised)
test('rdma_cm', uhca,
  args: ['run', '--sm', 'opensm', '--', rdma_cm_test],
  depends: [provider, shim], suite: 'fabric', timeout: 600)

# These use nothing but stock libraries and the kernel's files, so the guest runs them on Linux too.
portable_test = executable('portable_test',
  files(
    'portable/closing_test.cpp',
    'portable/duplicates_test.cpp',
    'portable/held_files_test.cpp',
    'portable/kindnesses_test.cpp',
    'portable/refusals_test.cpp',
  ),
  include_directories: root,
  dependencies: [dependency('librdmacm'), dependency('libibumad'), ibverbs, threads, gtest_main],
  override_options: unoptimised)
# The static subnet manager gives way to whoever opens issm, so that test has a fabric to itself.
portable_runs = {
  'kernel files': ['UHCA_STRICT=', '-Issm.*'],
  'kernel files when strict': ['UHCA_STRICT=1', '-Issm.*'],
  'issm': ['UHCA_STRICT=', 'Issm.*'],
}
foreach name, run : portable_runs
  test(name, uhca,
    args: [on_static_fabric, 'env', run[0], portable_test, '--gtest_filter=' + run[1]],
    depends: product, suite: 'fabric', timeout: 300)
endforeach

test('rdma_cm when strict', harness_python, args: [files('rdma_cm_stock_test.py'), 'Strict'],
  env: harness_environment, depends: product + [portable_test], suite: 'stock', timeout: 300)

rdma_cm_policy_test = executable('rdma_cm_policy_test', 'rdma_cm_policy_test.cpp',
  include_directories: root,
  dependencies: [dependency('librdmacm'), ibverbs, gtest_main],
  override_options: unoptimised)
test('rdma_cm policies', harness_python, args: [files('rdma_cm_stock_test.py'), 'Policies'],
  env: harness_environment, depends: product + [rdma_cm_policy_test], suite: 'stock', timeout: 300)

test('management port',
  executable('management_port_test', 'port_test.cpp',
    dependencies: [daemon, model, gtest_main],
    override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)

test('rdma_cm programs', harness_python,
  args: [files('rdma_cm_stock_test.py'), 'Programs', 'WithoutOpenSm', 'PortsThatRequireAGrh'],
  env: harness_environment,
  depends: [uhca, provider, shim],
  suite: 'stock', is_parallel: false, timeout: 600)

# OpenSM inherits the newer libibumad, and manages the subnet for both.
test('rdma_cm and OpenSM on rdma-core 65', with_rdma_core_65,
  args: [harness_python.full_path(), files('rdma_cm_stock_test.py'),
    'Programs.test_librdmacm_examples', 'Programs.test_multicast'],
  env: harness_environment,
  depends: [uhca, provider, provider_links, shim],
  suite: 'conda', is_parallel: false, timeout: 900)

subdir('ip')
subdir('storage')

test('product_status', harness_python, args: [files('status_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: 'stock', timeout: 300)
test('product_rdma_tool', harness_python, args: [files('rdma_tool_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: 'stock', timeout: 300)
test('product_survival', harness_python, args: [files('survival_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: 'stock', timeout: 300)
# Only root can act as two other users.
test('product_users', harness_python, args: [files('users_test.py'), '-v'],
  env: harness_environment, depends: product + test_programs, suite: ['stock', 'root'], timeout: 300)
test('sysfs without the shim', harness_python, args: files('live_tree_test.py'),
  env: harness_environment, depends: product + test_programs, suite: 'stock', timeout: 300)
