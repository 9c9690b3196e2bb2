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
