# Uses nothing but libibverbs, so the guest runs it on Linux's driver too.
verbs_test = executable('verbs_test',
  files(
    'neutral/objects_test.cpp',
    'neutral/connected_test.cpp',
    'neutral/datagram_test.cpp',
    'neutral/errors_test.cpp',
    'neutral/counters_test.cpp',
    'neutral/gid_attributes_test.cpp',
    'neutral/memory_test.cpp',
    'neutral/paging_test.cpp',
    'neutral/shared_test.cpp',
    'neutral/events_test.cpp',
    'neutral/extended_test.cpp',
    'neutral/threads_test.cpp',
    'neutral/handover_test.cpp',
    'neutral/paths_test.cpp',
    'neutral/drain_test.cpp',
  ),
  dependencies: fixture,
  override_options: unoptimised)

test('verbs-datapath',
  executable('datapath_test', 'datapath_test.cpp', 'frame_test.cpp', 'send_paths_test.cpp',
    dependencies: [verbs, gtest_main]),
  suite: 'unit', protocol: 'gtest', timeout: 120)

test('verbs', uhca, args: [on_static_fabric, verbs_test],
  depends: product, suite: 'fabric', timeout: 300)

# The daemon then copies through /proc/PID/mem, which ignores protection. LeakSanitizer cannot
# work without that right.
test('paging with no right to trace', confine,
  args: ['no-ptrace', uhca, on_static_fabric, verbs_test, '--gtest_filter=Paging.*'],
  env: {'ASAN_OPTIONS': 'detect_leaks=0'}, depends: product, suite: 'fabric', timeout: 300)

# Frames and Flows use nothing but libibverbs, so they also run on Linux's driver.
raw_test = executable('raw_test',
  files('raw/rig.cpp', 'raw/frames_test.cpp', 'raw/flows_test.cpp', 'raw/hosts_test.cpp'),
  dependencies: fixture,
  override_options: unoptimised)
# With --netns each host's IP interface runs beside the programs, as Linux's does.
on_ethernet = ['run', '--link-layer', 'ethernet', '--netns']
# Only a virtual function must be made promiscuous before it gets frames for other MACs.
foreach name, quirks : {'': [], ' on a virtual function': ['--quirks', 'vf,pages=3,deferred']}
  test('raw packet QPs' + name, uhca,
    args: [on_ethernet, quirks, '--', raw_test, '--gtest_filter=-RawPuppet.*'],
    env: {'UHCA': uhca.full_path()}, depends: product, suite: 'fabric', timeout: 300)
endforeach
test('raw packet programs', harness_python, args: files('stock/raw_test.py'),
  env: harness_environment, depends: [product, raw_test], suite: 'stock', is_parallel: false,
  timeout: 300)

test('pyverbs', uhca,
  args: [on_static_fabric, harness_python.full_path(),
    files('stock/pyverbs_suite.py', 'stock/pyverbs-passing.txt')],
  depends: product, suite: 'stock', timeout: 600)

# The test of DEVX asks firmware for its port's LID, which only a card with ib_virt tells.
test('pyverbs for mlx5', uhca,
  args: ['run', '--sm', 'static', '--quirks', 'ib_virt', '--', harness_python.full_path(),
    files('stock/pyverbs_suite.py', 'stock/pyverbs-passing-mlx5.txt'), '--only'],
  depends: product, suite: 'stock', timeout: 600)

test('pyverbs on Ethernet', uhca,
  args: [on_ethernet, '--', harness_python.full_path(),
    files('stock/pyverbs_suite.py', 'stock/pyverbs-passing.txt',
      'stock/pyverbs-passing-on-ethernet.txt')],
  depends: product, suite: 'stock', timeout: 600)

pairs = files('stock/pairs_test.py')
foreach name : ['pingpong', 'perftest_rc', 'perftest_other', 'ucx']
  test(name, harness_python, args: [pairs, 'Pairs.test_' + name],
    env: harness_environment, depends: product, is_parallel: false, timeout: 900,
    suite: name == 'perftest_rc' ? ['stock', 'long'] : 'stock')
endforeach

foreach name, run : {
  'UCX on direct verbs': ['stock', ['DebianUcx', 'Perftest']],
  'the newest UCX on direct verbs': ['conda', ['NewestUcx']],
}
  test(name, harness_python, args: [files('stock/direct_test.py'), run[1]],
    env: harness_environment, depends: product, suite: run[0], is_parallel: false, timeout: 900)
endforeach

test('verbs on Ethernet', uhca,
  args: ['run', '--link-layer', 'ethernet', '--mtu', '4200', '--', verbs_test],
  depends: product, suite: 'fabric', timeout: 300)

foreach name : ['Pairs', 'Connections', 'Hardships', 'Mistakes', 'Mpi']
  test('RoCE ' + name.to_lower(), harness_python, args: [files('stock/roce_test.py'), name],
    env: harness_environment, depends: product + test_programs + [mpi_check], suite: 'stock',
    is_parallel: name not in ['Pairs', 'Connections', 'Mpi'], timeout: 600)
endforeach

test('verbs on rdma-core 65', with_rdma_core_65, args: [uhca, on_static_fabric, verbs_test],
  depends: product, suite: 'conda', timeout: 900)
test('pingpong on rdma-core 65', with_rdma_core_65,
  args: [harness_python.full_path(), pairs, 'Pairs.test_pingpong'],
  env: harness_environment, depends: product, suite: 'conda', is_parallel: false, timeout: 900)
