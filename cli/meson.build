# CLI11 is slow to optimise, and parsing is not worth it.
cli_parser = static_library('cli_parser', 'parse.cpp',
  dependencies: [base, dependency('CLI11')],
  override_options: ['optimization=0'])

cli_sources = files(
  'disk_options.cpp',
  'executable.cpp',
  'fabric_handle.cpp',
  'fabric_options.cpp',
  'ip_options.cpp',
  'hardware/doctor.cpp',
  'hardware/loopback.cpp',
  'hardware/selftest.cpp',
  'link_command.cpp',
  'main.cpp',
  'node_command.cpp',
  'program.cpp',
  'progress_line.cpp',
  'sm_config.cpp',
  'standing.cpp',
  'strict_options.cpp',
  'run/explanations.cpp',
  'run/misuses.cpp',
  'run/places.cpp',
  'run/run.cpp',
  'run/run_options.cpp',
  'run/static_program.cpp',
  'run/sys_mount.cpp',
)
subdir('health')
subdir('impact')
subdir('mpi')
subdir('report')
subdir('vm')
