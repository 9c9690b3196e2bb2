message_sources = files('message.cpp')

# The provider and the command link this.
daemon_client = declare_dependency(
  link_with: static_library('daemon_client',
    message_sources + files('client/channel.cpp', 'client/client.cpp', 'strict.cpp'),
    dependencies: hw),
  dependencies: hw)

# Only the command links this, so that cereal stays out of other people's programs.
# Debian's cereal has no pkg-config file, so dependency() would need CMake to find it.
cpp.has_header('cereal/cereal.hpp', required: true)
status_sources = files('status.cpp')
