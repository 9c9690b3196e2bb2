wire_sources = files('wire/message.cpp')

# What a client links: the provider, and the command line.
daemon_client_dependencies = [hw, model_engine]
daemon_client = declare_dependency(
  link_with: static_library('daemon_client',
    wire_sources + files('client/channel.cpp', 'client/client.cpp', 'client/open_bus.cpp'),
    dependencies: daemon_client_dependencies),
  dependencies: daemon_client_dependencies)

# The installed command finds its libraries by a relative path, so that the tree can be moved.
library_install_dir = get_option('libdir') / 'uhca'
libraries_from_command = run_command('realpath', '-ms',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / library_install_dir, check: true).stdout().strip()

subdir('status')
daemon_dependencies = [daemon_client, model_pci, mad, status_encoding]
daemon = declare_dependency(
  link_with: static_library('daemon',
    files(
      'cm/address_book.cpp',
      'cm/addressing.cpp',
      'cm/channel_session.cpp',
      'cm/cm_port.cpp',
      'cm/connecting.cpp',
      'cm/identifier.cpp',
      'cm/multicast.cpp',
      'cm/queries.cpp',
      'cm/socket_address.cpp',
      'cm/stack.cpp',
      'cm/static_administrator.cpp',
      'daemon.cpp',
      'dpdk/loader.cpp',
      'explanations.cpp',
      'guest/guest_session.cpp',
      'management/issm_session.cpp',
      'management/links.cpp',
      'management/umad_session.cpp',
      'node/failure_flag.cpp',
      'node/file_tree.cpp',
      'node/hca.cpp',
      'node/node.cpp',
      'node/port_query.cpp',
      'node/sysfs.cpp',
      'process/child.cpp',
      'process/environment.cpp',
      'process/launch.cpp',
      'process/opensm.cpp',
      'process/runtime_directory.cpp',
      'requests.cpp',
      'server/connection.cpp',
      'server/request.cpp',
      'server/server.cpp',
      'verbs/event_channel.cpp',
      'verbs/ledger.cpp',
      'verbs/local_host.cpp',
      'verbs/registry.cpp',
      'verbs/verbs_session.cpp',
    ) + status_sources,
    cpp_args: '-DUHCA_LIBRARIES_FROM_COMMAND="@0@"'.format(libraries_from_command),
    dependencies: daemon_dependencies),
  dependencies: daemon_dependencies)

subdir('dpdk')
