endpoint_sources = files('endpoint.cpp')

engine_test = executable('engine_test',
  files(
    'bytes_test.cpp',
    'holdings.cpp',
    'keeping_test.cpp',
    'packets_test.cpp',
    'peer.cpp',
    'registration_test.cpp',
    'scale_test.cpp',
    'survival_test.cpp',
  ) + endpoint_sources,
  include_directories: root,
  dependencies: [ibverbs, dependency('gtest'), dependency('nlohmann_json'), threads],
  override_options: ['optimization=0', 'unity=on', 'unity_size=100'])

foreach name, filter : {
  'bytes': 'Bytes*',
  'registration': '*Registration*',
  'stopped senders': 'Survival.AStopped*',
  'killed clients': 'Survival.Killed*',
  'kept queues': 'Keeping*:Kept*',
  'packets': 'Packets*',
  'scale': 'Scale*',
}
  test(name, uhca,
    args: ['run', '--sm', 'static', '--', engine_test, '--gtest_filter=' + filter],
    env: {'UHCA': uhca.full_path()},
    depends: [provider, shim],
    suite: name == 'scale' ? 'scale' : 'fabric',
    is_parallel: name != 'stopped senders',
    timeout: 600)
endforeach
