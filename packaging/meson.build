manual = custom_target('manual',
  input: 'uhca.1.in',
  output: 'uhca.1',
  command: [files('make_manual.py'), uhca, '@INPUT@'],
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man1')

install_data('completion.bash',
  rename: 'uhca',
  install_dir: get_option('datadir') / 'bash-completion/completions')

install_subdir(meson.project_source_root() / 'docs',
  strip_directory: true,
  install_dir: get_option('datadir') / 'doc/uhca')
