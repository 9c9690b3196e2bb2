# This folder comes first on the include path, so the engine is built with its model/shared/guarded.h.
test('steps',
  executable('steps_test',
    engine_sources,
    stepped_sources,
    files('../bare_engine.cpp', 'calls_test.cpp', 'claims_test.cpp', 'dynamic_test.cpp',
      'keys_test.cpp', 'packets_test.cpp'),
    dependencies: [base, rdma_headers, gtest_main],
    override_options: ['optimization=0', 'unity=on', 'unity_size=100']),
  suite: 'unit', protocol: 'gtest', timeout: 120)
