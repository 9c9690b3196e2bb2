# scripts/fuzz builds these with libFuzzer. Otherwise each replays its corpus.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
fuzz_driver = static_library('fuzz_driver', fuzzing ? 'libfuzzer.cpp' : 'replay.cpp',
  dependencies: base)

foreach name, layers : {
  'packet': [model_network],
  'topology': [model_network],
  'mad': [mad, model_network],
  'health': [mad, model_network],
  'ipoib': [daemon],
  'storage': [srp],
  'daemon': [daemon, software_backend],
  'wqe': [device, model],
}
  test('replay_' + name,
    executable('fuzz_' + name, name + '.cpp',
      link_whole: fuzz_driver,
      link_args: fuzzing ? '-fsanitize=fuzzer' : [],
      dependencies: layers,
      override_options: fuzzing ? [] : ['optimization=0']),
    args: meson.current_source_dir() / 'corpus' / name,
    # This one runs a whole card, which the emulator of the arm64 stage cannot.
    suite: name == 'wqe' ? 'fabric' : 'unit', timeout: 120)
endforeach
