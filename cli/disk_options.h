// --disk NODE=FILE
#pragma once

#include "daemon/fabric/options.h"

namespace uhca::cli {

// Finds each disk's host, and opens and locks its file. `warn` hears of those that are read-only.
Result<daemon::Disks> open_disks(std::span<const std::string> given,
                                 const software::FindHost& find_host,
                                 const software::Explain& warn);

}  // namespace uhca::cli
