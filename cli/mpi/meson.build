cli_sources += files(
  'find_launcher.cpp',
  'helpers.cpp',
  'job.cpp',
  'keeper.cpp',
  'launch.cpp',
  'mpirun.cpp',
)
