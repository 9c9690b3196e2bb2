cli_sources += files('drawing.cpp', 'fetch.cpp', 'json.cpp', 'status.cpp', 'table.cpp', 'text.cpp')
