// These requests change a software fabric for as long as their connection stays open.
#pragma once

#include "daemon/fabric/fabric.h"

namespace uhca::daemon {

// Puts a host's card into a virtual machine. A second kLendCard asks whether the trace is whole.
Result<> lend_card(Fabric& fabric, Request& request);

// Gives a host's first Ethernet port to a guest's own adapter. The reply has the port's MAC, and
// then words of the form port_NAME=VALUE for its other settings, in which commas part a list.
Result<> lend_port(Fabric& fabric, Request& request);

// Starts a capture. A second kCapture ends it, and reports a write that failed.
Result<> capture(Fabric& fabric, Request& request);

}  // namespace uhca::daemon
