# Tests are unoptimised, because they take longer to compile than to run.
unoptimised = ['optimization=0']
unsanitized = unoptimised + ['b_sanitize=none']

# The benchmarks and the programs without GoogleTest use the endpoint alone.
plain_endpoint = declare_dependency(
  link_with: static_library('plain_endpoint', 'endpoint.cpp',
    include_directories: root, dependencies: ibverbs, override_options: ['b_sanitize=none']),
  include_directories: root,
  dependencies: [ibverbs, threads])

# The fixture has the main function, which runs either the tests or a peer.
seccomp = dependency('libseccomp')
fixture_needs = [ibverbs, threads, seccomp, dependency('gtest'), dependency('nlohmann_json')]
fixture = declare_dependency(
  link_with: static_library('fixture', 'endpoint.cpp', 'fixture.cpp', 'holdings.cpp', 'peer.cpp',
    include_directories: root, dependencies: fixture_needs, override_options: unoptimised),
  include_directories: root,
  dependencies: fixture_needs)

# The Python tests run these programs.
confine = executable('confine', 'confine.cpp', dependencies: seccomp, override_options: unsanitized)
test_programs = [
  confine,
  executable('puppet', 'puppet.cpp', dependencies: plain_endpoint, override_options: unsanitized),
  executable('puppet_asan', 'puppet.cpp', dependencies: plain_endpoint,
    override_options: unoptimised + ['b_sanitize=address']),
]

product = [uhca, provider, shim, dpdk_module] + provider_links
on_static_fabric = ['run', '--sm', 'static', '--']
with_rdma_core_65 = find_program('with_rdma_core_65.sh')
run_cases = files('run_cases.py')
harness_python = find_program('/usr/bin/python3')  # pyverbs is Debian's
harness_environment = {
  'UHCA_BUILD': meson.project_build_root(),
  'PYTHONPATH': meson.current_source_dir(),
  'PYTHONDONTWRITEBYTECODE': '1',
}
