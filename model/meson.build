# The datapath half is linked into every client; the rest runs in the daemon alone.
subdir('engine')
subdir('fabric')
subdir('adapter')
subdir('card')
subdir('pci')
