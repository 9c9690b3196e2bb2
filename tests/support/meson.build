# Tests are unoptimised, because they take longer to compile than to run.
unoptimised = ['optimization=0']
unsanitized = unoptimised + ['b_sanitize=none']

endpoint_sources = files('endpoint.cpp')
peer_fixture = declare_dependency(
  link_whole: static_library('peer_fixture', 'endpoint.cpp', 'holdings.cpp', 'peer.cpp',
    include_directories: root,
    dependencies: [ibverbs, dependency('gtest'), dependency('nlohmann_json')],
    override_options: unoptimised),
  include_directories: root,
  dependencies: [ibverbs, dependency('gtest'), dependency('nlohmann_json'), threads])
verbs_fixture = declare_dependency(
  link_with: static_library('verbs_fixture', 'fixture.cpp',
    include_directories: root,
    dependencies: [ibverbs, gtest_main],
    override_options: unoptimised),
  include_directories: root,
  dependencies: [ibverbs, gtest_main, threads])

# The Python tests run these programs.
test_programs = [
  executable('confine', 'confine.cpp', override_options: unsanitized),
  executable('puppet', 'puppet.cpp', dependencies: [threads, ibverbs],
    override_options: unsanitized),
  executable('puppet_asan', 'puppet.cpp', dependencies: [threads, ibverbs],
    override_options: unoptimised + ['b_sanitize=address']),
]

product = [uhca, provider, shim, dpdk_module] + provider_links
on_static_fabric = ['run', '--sm', 'static', '--']
with_rdma_core_65 = find_program('with_rdma_core_65.sh')
run_cases = files('run_cases.py')
harness_python = find_program('/usr/bin/python3')  # pyverbs is Debian's
harness_environment = {
  'UHCA': uhca.full_path(),
  'UHCA_BUILD': meson.project_build_root(),
  'PYTHONPATH': meson.current_source_dir(),
  'PYTHONDONTWRITEBYTECODE': '1',
}
