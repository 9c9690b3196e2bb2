# The command carries its scripts as string literals, so that it works wherever it is installed.
foreach script : ['guest_init.sh', 'prepare_guest.sh']
  cli_sources += custom_target(script + '.inc',
    input: script,
    output: script + '.inc',
    command: ['sed', '-e', '1s/^/R"script(/', '-e', '$a)script"', '@INPUT@'],
    capture: true)
endforeach
cli_sources += files('guest_image.cpp', 'kernel_cache.cpp', 'qemu.cpp', 'relay.cpp', 'vm.cpp')
