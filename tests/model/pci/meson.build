rc_peer = executable('rc_peer', 'rc_peer.cpp', dependencies: plain_endpoint,
  override_options: unoptimised)
rdma_core_vfio = executable('rdma_core_vfio', 'rdma_core_vfio.cpp',
  dependencies: [ibverbs, dependency('libmlx5')])

test('vm', find_program('vm_test.py'), args: [meson.project_build_root()],
  depends: [uhca, provider, shim, verbs_test, rc_peer, rdma_core_vfio, dpdk_module, manual]
    + provider_links + test_programs,
  env: {'MALLOC_PERTURB_': '0'},  # it would make QEMU's crash in boot more likely
  suite: 'vm', is_parallel: false, timeout: 1200)
