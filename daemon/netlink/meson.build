netlink_sources = files(
  'commands.cpp',
  'devices.cpp',
  'inventory.cpp',
  'message.cpp',
  'netlink_session.cpp',
  'resources.cpp',
)
