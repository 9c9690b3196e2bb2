product_programs = [
  executable('confine', 'confine.cpp', override_options: ['optimization=0', 'b_sanitize=none']),
  executable('tenant', 'tenant.cpp',
    dependencies: [threads, ibverbs, dependency('librdmacm'), dependency('libibumad')],
    override_options: ['optimization=0', 'b_sanitize=none']),
]
foreach suffix, sanitizer : {'': 'none', '_asan': 'address'}
  foreach name, needs : {'forker': threads, 'puppet': [threads, ibverbs]}
    product_programs += executable(name + suffix, name + '.cpp', dependencies: needs,
      override_options: ['optimization=0', 'b_sanitize=' + sanitizer])
  endforeach
endforeach

# Only root can act as two other users, so `--no-suite root` leaves that test out.
product_tests = {
  'status': 'stock',
  'install': 'stock',
  'ordinary': 'stock',
  'survival': 'stock',
  'tenant': 'stock',
  'users': ['stock', 'root'],
}
foreach name, suites : product_tests
  test('product_' + name, find_program('/usr/bin/python3'),
    args: ['-B', files(name + '_test.py'), '-v'],
    env: {'UHCA_BUILD': meson.project_build_root()},
    depends: [uhca, provider, shim, dpdk_module, manual] + provider_links + product_programs,
    suite: suites,
    is_parallel: name != 'install',
    timeout: 300)
endforeach
