message_sources = files('message.cpp')

# The provider and the command link this.
daemon_client = declare_dependency(
  link_with: static_library('daemon_client',
    message_sources + files('client/channel.cpp', 'client/client.cpp'),
    dependencies: hw),
  dependencies: hw)

# Only the command links this, so that cereal stays out of other people's programs.
status_sources = files('status.cpp')
