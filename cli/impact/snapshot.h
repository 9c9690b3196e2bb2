#pragma once

#include "cli/fabric_handle.h"
#include "cli/impact/network.h"

namespace uhca::impact {

struct Snapshot {
  status::Report report;
  Tables tables;
};

// The daemon hands the fabric over in pages, between which a subnet manager may change it. So this
// reads until two readings in a row agree.
Result<Snapshot> take_snapshot(const cli::FabricHandle& fabric);

// Finds each NODE or NODE:PORT, and leaves out a part that has been named before.
Result<std::vector<ipc::Part>> find_parts(const cli::FabricHandle& fabric,
                                          const status::Report& report,
                                          std::span<const std::string> names);

}  // namespace uhca::impact
