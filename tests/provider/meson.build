test('libibverbs layout',
  executable('layout_test', 'layout_test.cpp', link_with: provider_abi,
    dependencies: [verbs, gtest_main], override_options: unoptimised),
  suite: 'unit', protocol: 'gtest', timeout: 120)

provider_test = executable('provider_test', 'provider_test.cpp', dependencies: fixture,
  override_options: unoptimised)
test('provider', uhca, args: [on_static_fabric, provider_test],
  depends: product, suite: 'fabric', timeout: 300)

test('explanations', harness_python, args: files('explanations_test.py'), env: harness_environment,
  depends: product + [verbs_test, provider_test], suite: 'fabric', timeout: 300)

test('fatal-error', uhca,
  args: ['run', '--sm', 'static', '--quirks', 'crash=ALLOC_XRCD', '--',
    executable('fatal_test', 'fatal_test.cpp', dependencies: fixture,
      override_options: unoptimised)],
  depends: product, suite: 'fabric', timeout: 120)
