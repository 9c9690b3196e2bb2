cli_sources += files('drawing.cpp', 'status.cpp', 'table.cpp', 'text.cpp')
