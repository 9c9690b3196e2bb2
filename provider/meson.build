subdir('shim')
