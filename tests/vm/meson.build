rc_peer = executable('rc_peer', 'rc_peer.cpp', dependencies: ibverbs,
  override_options: ['optimization=0'])
rdma_core_vfio = executable('rdma_core_vfio', 'rdma_core_vfio.cpp',
  dependencies: [ibverbs, dependency('libmlx5')])
