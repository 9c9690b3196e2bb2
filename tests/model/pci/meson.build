rc_peer = executable('rc_peer', 'rc_peer.cpp', dependencies: plain_endpoint,
  override_options: unoptimised)
roce_peer = executable('roce_peer', 'roce_peer.cpp', dependencies: plain_endpoint,
  override_options: unoptimised)
tour = executable('tour', 'tour.cpp', dependencies: plain_endpoint, override_options: unoptimised)
rdma_core_vfio = executable('rdma_core_vfio', 'rdma_core_vfio.cpp',
  dependencies: [ibverbs, dependency('libmlx5')])

guest_scripts = {
  'vm': ['vm_test.py', test_programs + [verbs_test, direct_test, portable_test, rc_peer, tour, manual]],
  'commands beside Linux': ['comparison_test.py', [tour, rdma_core_vfio]],
  'Linux on each profile': ['profiles_test.py', []],
  'IPoIB beside Linux': ['ipoib_test.py', []],
  'Ethernet beside Linux': ['ethernet_test.py', [tour]],
  'health from a guest': ['sweep_test.py', []],
  'rxe': ['rxe_test.py', [roce_peer]],
  'srp': ['srp_test.py', []],
  'nvme': ['nvme_test.py', []],
}
foreach name, script : guest_scripts
  test(name, harness_python, args: files(script[0]), depends: product + script[1],
    # Meson's setting would make QEMU's crash in boot more likely.
    env: harness_environment + {'MALLOC_PERTURB_': '0'},
    suite: name in ['IPoIB beside Linux', 'Ethernet beside Linux'] ? ['vm', 'root'] : 'vm', is_parallel: false, timeout: 2400)
endforeach
test('guest kernels', harness_python, args: files('kernel_test.py'), depends: product,
  env: harness_environment, suite: 'vm', timeout: 300)
