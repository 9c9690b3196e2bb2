#pragma once

#include "cli/fabric_handle.h"
#include "ipc/status.h"

namespace uhca::cli {

// The clients' objects cost the daemon a firmware command each.
enum class Detail : u8 { kWithClients, kWithoutClients };

// Asks the daemon for each page of its report, and joins them.
Result<status::Report> fetch_report(const FabricHandle& fabric,
                                    Detail detail = Detail::kWithClients);

}  // namespace uhca::cli
