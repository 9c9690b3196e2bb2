// Explains, in a program's own terms, why a port does not take a RoCE packet.
#pragma once

#include <string>

#include "model/transport/request.h"
#include "model/transport/roce.h"

namespace uhca::model {

// The request is one that is_addressed_to() turns away from the QP. "Its" is the QP's.
std::string why_misaddressed(const PortState& port, const Qp& qp, const Request& request);

}  // namespace uhca::model
