#pragma once

#include "daemon/fabric/fabric.h"

namespace uhca::daemon {

// Each kStatus gets one page, itself a status::Report, and an empty reply is the end. The first has
// the summary and the explanations. The rest have nodes or one client's objects, few enough that
// other clients are served in between.
Result<> open_status(Fabric& fabric, Request& request);

}  // namespace uhca::daemon
