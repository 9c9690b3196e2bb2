project('uhca', 'cpp',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['buildtype=release', 'optimization=2', 'warning_level=2',
    'unity=on', 'unity_size=12'])

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-std=gnu++2b',
  '-fvisibility=hidden',
  '-Wno-missing-field-initializers',
  '-DUHCA_VERSION="@0@"'.format(meson.project_version()),
  language: 'cpp')

root = include_directories('.')
fmt = dependency('fmt')
threads = dependency('threads')
ibverbs = dependency('libibverbs')
rdma_headers = ibverbs.partial_dependency(compile_args: true, includes: true)

# The installed command finds its libraries by a relative path, so that the tree can be moved.
library_install_dir = get_option('libdir') / 'uhca'
libraries_from_command = run_command('realpath', '-ms',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / library_install_dir, check: true).stdout().strip()

subdir('base')
subdir('ib')
subdir('hw')
subdir('verbs')
if get_option('model').allowed()
  subdir('model')
endif
subdir('software')
subdir('mad')
subdir('device')
subdir('ipc')
subdir('daemon')
subdir('shim')
subdir('provider')
subdir('cli')

# Here, so that the command is build/uhca.
uhca = executable('uhca', cli_sources, link_with: cli_parser,
  dependencies: [daemon, impact_analysis, software_backend, dependency('RapidJSON')], install: true)
subdir('packaging')

tests = get_option('tests').require(get_option('model').allowed(),
  error_message: 'the tests run on the model, so they need -Dmodel=enabled')
gtest_main = dependency('gtest_main', required: tests)
gmock = dependency('gmock', required: tests)
google_benchmark = dependency('benchmark', required: tests)
if gtest_main.found() and gmock.found() and google_benchmark.found()
  subdir('tests')
  subdir('bench')
endif
