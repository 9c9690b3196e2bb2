cli_sources += files('drawing.cpp', 'json.cpp', 'status.cpp', 'table.cpp', 'text.cpp')
