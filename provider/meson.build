provider_abi = static_library('provider_abi', 'abi/layout.cpp', dependencies: base)

# libibverbs finds a provider by a name that ends in its private ABI number. The library registers
# itself when loaded, so it exports nothing.
provider = shared_module('uhca-rdmav34',
  files(
    'plugin.cpp',
    'direct/commands.cpp',
    'direct/events.cpp',
    'direct/queues.cpp',
    'direct/table.cpp',
    'direct/umem.cpp',
    'ops/channel.cpp',
    'ops/cq.cpp',
    'ops/device.cpp',
    'ops/flow.cpp',
    'ops/inspected.cpp',
    'ops/memory.cpp',
    'ops/polling.cpp',
    'ops/qp.cpp',
    'ops/session.cpp',
    'ops/srq.cpp',
    'ops/work_requests.cpp',
    'inspection/call_sites.cpp',
    'inspection/strict_context.cpp',
  ),
  link_with: provider_abi,
  dependencies: [verbs, daemon_client, software_bus],
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-z,now', '-Wl,-z,nodelete'],
  link_depends: 'exports.map',
  install: true,
  install_dir: library_install_dir)

provider_links = []
foreach abi : ['57', '59', '64', '65']
  name = 'libuhca-rdmav@0@.so'.format(abi)
  provider_links += custom_target(name,
    output: name,
    command: ['ln', '-sf', 'libuhca-rdmav34.so', '@OUTPUT@'],
    depends: provider,
    build_by_default: true)
  install_symlink(name, pointing_to: 'libuhca-rdmav34.so', install_dir: library_install_dir)
endforeach
