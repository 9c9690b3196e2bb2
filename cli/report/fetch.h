#pragma once

#include "cli/fabric_handle.h"
#include "ipc/status.h"

namespace uhca::cli {

// Asks the daemon for each page of its report, and joins them.
Result<status::Report> fetch_report(const FabricHandle& fabric);

}  // namespace uhca::cli
