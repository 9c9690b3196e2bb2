dpdk_loader = files('loader.cpp')

dpdk = dependency('libdpdk', required: get_option('dpdk'), include_type: 'system')
dpdk_module = []
if dpdk.found()
  dpdk_module = shared_module('uhca-dpdk', 'ethdev.cpp',
    dependencies: [base, dpdk],
    install: true,
    install_dir: library_install_dir)
endif
