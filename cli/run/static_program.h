// A static program loads no shim, which is what keeps the software hosts' addresses on this machine
// when the hosts have no namespaces.
#pragma once

#include "cli/fabric_handle.h"

namespace uhca::cli {

// Says so on standard error if the program is static and the fabric is a software one.
void warn_if_static(const FabricHandle& fabric, const std::string& program);

}  // namespace uhca::cli
