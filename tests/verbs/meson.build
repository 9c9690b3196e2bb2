# Unoptimised: these tests take longer to compile than to run.
verbs_fixture = declare_dependency(
  link_with: static_library('verbs_fixture', 'neutral/fixture.cpp',
    include_directories: root,
    dependencies: [ibverbs, gtest_main],
    override_options: ['optimization=0']),
  include_directories: root,
  dependencies: [ibverbs, gtest_main, threads])

# Uses nothing but libibverbs, so the guest runs it on Linux's driver too.
verbs_test = executable('verbs_test',
  files(
    'neutral/objects_test.cpp',
    'neutral/connected_test.cpp',
    'neutral/datagram_test.cpp',
    'neutral/errors_test.cpp',
    'neutral/memory_test.cpp',
    'neutral/shared_test.cpp',
    'neutral/events_test.cpp',
    'neutral/extended_test.cpp',
    'neutral/threads_test.cpp',
  ),
  dependencies: verbs_fixture,
  override_options: ['optimization=0'])
provider_test = executable('provider_test', 'provider_test.cpp',
  dependencies: verbs_fixture,
  override_options: ['optimization=0'])

test('verbs-datapath',
  executable('datapath_test', 'unit/datapath_test.cpp', 'unit/layout_test.cpp',
    link_with: provider_abi,
    dependencies: [verbs, gtest_main]),
  suite: 'unit', protocol: 'gtest', timeout: 120)

on_static_fabric = ['run', '--sm', 'static', '--']
verbs_needs = [uhca, provider, provider_links, shim]
verbs_python = find_program('/usr/bin/python3')  # pyverbs is Debian's
with_rdma_core_65 = find_program('stock/with_rdma_core_65.sh')

foreach name, program : {'verbs': verbs_test, 'provider': provider_test}
  test(name, uhca, args: [on_static_fabric, program],
    depends: verbs_needs, suite: 'fabric', timeout: 300)
endforeach

test('explanations', verbs_python, args: [files('explanations.py'), uhca, verbs_test, provider_test],
  depends: verbs_needs, suite: 'fabric', timeout: 300)

test('pyverbs', uhca,
  args: [on_static_fabric, verbs_python.full_path(),
    files('stock/pyverbs_suite.py', 'stock/pyverbs-passing.txt')],
  depends: verbs_needs, suite: 'stock', timeout: 600)

foreach name : ['pingpong', 'perftest-rc', 'perftest-other', 'ucx']
  test(name, uhca,
    args: [on_static_fabric, verbs_python.full_path(), files('stock/pairs.py'), uhca, name],
    depends: verbs_needs, suite: 'stock', is_parallel: false, timeout: 900)
endforeach

test('verbs on rdma-core 65', with_rdma_core_65, args: [uhca, on_static_fabric, verbs_test],
  depends: verbs_needs, suite: 'stock', timeout: 900)
test('pingpong on rdma-core 65', with_rdma_core_65,
  args: [uhca, on_static_fabric, verbs_python.full_path(), files('stock/pairs.py'), uhca, 'pingpong'],
  depends: verbs_needs, suite: 'stock', is_parallel: false, timeout: 900)
