message_sources = files('message.cpp')

# What a client links: the provider, and the command line.
daemon_client_dependencies = [hw, model_engine]
daemon_client = declare_dependency(
  link_with: static_library('daemon_client',
    message_sources + files('client/channel.cpp', 'client/client.cpp', 'client/open_bus.cpp'),
    dependencies: daemon_client_dependencies),
  dependencies: daemon_client_dependencies)
