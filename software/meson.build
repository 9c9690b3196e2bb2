# The provider links software_bus, and the command links software_backend.
if get_option('model').allowed()
  software_bus = model_for_programs
  software_backend = model_for_daemon
else
  software_bus = declare_dependency(
    link_with: static_library('absent_model', 'absent.cpp', dependencies: base))
  software_backend = software_bus
endif
