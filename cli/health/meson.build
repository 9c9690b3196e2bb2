cli_sources += files('health.cpp', 'umad_port.cpp', 'verdict.cpp')
