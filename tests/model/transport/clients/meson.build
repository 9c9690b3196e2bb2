engine_test = executable('engine_test',
  files(
    'bias_test.cpp',
    'bytes_test.cpp',
    'datagrams_test.cpp',
    'events_test.cpp',
    'packets_test.cpp',
    'scale_test.cpp',
    'stopped_receiver_test.cpp',
    'survival_test.cpp',
  ),
  dependencies: fixture,
  override_options: ['optimization=0', 'unity=on', 'unity_size=100'])

foreach name, filter : {
  'bytes': 'Bytes*',
  'stopped senders': 'Survival.AStopped*/Shared',
  'stopped senders, staged': 'Survival.AStopped*/Unshared',
  'stopped receivers': 'StoppedReceiver*',
  'killed clients': 'Survival.Killed*/Shared',
  'killed clients, staged': 'Survival.Killed*/Unshared',
  'biased queues': 'Bias*',
  'packets': 'Packets*',
  'fast datagrams': 'Datagrams*:Multicast*',
  'awaited events': 'Events*',
  'scale': 'Scale*',
}
  test(name, uhca,
    args: ['run', '--sm', 'static', '--', engine_test, '--gtest_filter=' + filter],
    # With no cache in malloc, MALLOC_PERTURB_ spoils small blocks too as they are freed.
    env: {'UHCA': uhca.full_path(), 'GLIBC_TUNABLES': 'glibc.malloc.tcache_count=0'},
    depends: [provider, shim],
    suite: name == 'scale' ? 'scale' : 'fabric',
    is_parallel: not name.startswith('stopped'),
    timeout: 600)
endforeach

test('fast datagrams on Ethernet', uhca,
  args: ['run', '--link-layer', 'ethernet', '--mtu', '4200', '--', engine_test,
    '--gtest_filter=RoceDatagrams*'],
  env: {'UHCA': uhca.full_path()}, depends: [provider, shim], suite: 'fabric', timeout: 600)

rails_test = executable('rails_test', 'rails_test.cpp', 'rails_cm_test.cpp',
  dependencies: [fixture, dependency('librdmacm')],
  override_options: ['optimization=0', 'unity=on'])
test('two rails', uhca,
  args: ['run', '--sm', 'static', '--topology', files('../../network/topologies/two-rails.net'),
    '--', rails_test],
  env: {'UHCA': uhca.full_path()}, depends: [provider, shim], suite: 'fabric', timeout: 300)

# The filter is inherited, so the first of these takes membarrier from the daemon and the clients.
private_fabric = [uhca, 'run', '--sm', 'static', '--']
foreach name, command : {
  'daemon without membarrier': [confine, 'no-membarrier'] + private_fabric,
  'clients without membarrier': private_fabric + [confine, 'no-membarrier'],
}
  test(name, find_program('env'),
    args: command + [engine_test, '--gtest_filter=Bias*:Survival.AStopped*'],
    env: {'UHCA': uhca.full_path(), 'UHCA_TEST_STOPS': '64', 'UHCA_TEST_NO_MEMBARRIER': '1'},
    depends: [provider, shim],
    suite: 'fabric',
    is_parallel: false,
    timeout: 600)
endforeach
