// Each OpenSM that the daemon starts keeps its settings, cache and log in a folder of the runtime
// directory, and not in /etc and /var.
#pragma once

#include "software/backend.h"

namespace uhca::daemon {

// OpenSMs are numbered from 0, and the first has the first subnet.
std::string opensm_home(const std::string& runtime_directory, size_t number);
inline std::string opensm_log(const std::string& home) { return home + "/opensm.log"; }

// Makes the folder, and returns the options with which OpenSM uses it. `settings` are lines of an
// opensm.conf, over which those that the place needs prevail.
Result<std::vector<std::string>> furnish_opensm_home(const std::string& home,
                                                     const software::ManagerPlace& place,
                                                     const std::string& settings);

}  // namespace uhca::daemon
