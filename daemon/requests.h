#pragma once

#include "daemon/fabric/fabric.h"

namespace uhca::daemon {

// Serves a request on a connection that has no session yet. Some requests are answered at once, and
// the others give the connection a Session, which serves it from then on.
Result<> dispatch(Fabric& fabric, Request& request);

}  // namespace uhca::daemon
