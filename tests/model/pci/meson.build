rc_peer = executable('rc_peer', 'rc_peer.cpp', dependencies: plain_endpoint,
  override_options: unoptimised)
tour = executable('tour', 'tour.cpp', dependencies: plain_endpoint, override_options: unoptimised)
rdma_core_vfio = executable('rdma_core_vfio', 'rdma_core_vfio.cpp',
  dependencies: [ibverbs, dependency('libmlx5')])

test('vm', harness_python, args: files('vm_test.py'),
  depends: product + test_programs + [verbs_test, rc_peer, tour, rdma_core_vfio, manual],
  # Meson's setting would make QEMU's crash in boot more likely.
  env: harness_environment + {'MALLOC_PERTURB_': '0'},
  suite: 'vm', is_parallel: false, timeout: 1200)
test('nvme', harness_python, args: files('nvme_test.py'), depends: product,
  env: harness_environment + {'MALLOC_PERTURB_': '0'},
  suite: 'vm', is_parallel: false, timeout: 1200)
test('guest kernels', harness_python, args: files('kernel_test.py'), depends: product,
  env: harness_environment, suite: 'vm', timeout: 300)
