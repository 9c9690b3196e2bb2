// `uhca status --watch`
#pragma once

#include "cli/fabric_handle.h"

namespace uhca::cli {

struct WatchOptions {
  std::vector<std::string> names;  // With none, it watches every node.
  Duration interval = 1s;
  u64 count = UINT64_MAX;
  bool json = false;
  bool all = false;
};

// Fails when the fabric goes.
Result<> watch(const FabricHandle& fabric, const WatchOptions& options);

}  // namespace uhca::cli
