// The words for what went wrong.
#pragma once

#include <string>

#include "model/transport/privileged/route_table.h"
#include "model/transport/responder.h"

namespace uhca::model {

std::string describe(const AdapterState& adapter, const Fault& fault);
std::string describe(const Core& core, const Qp& qp, const Request& request, Objection objection);

// Why the WQE at the head of a send queue has failed.
struct SendFailure {
  u8 syndrome = 0;  // This is zero if it is the CQ that failed.
  std::string cause;
};

// `syndrome` is Transmission::failure. If it is zero, the worker's last fault is the cause.
SendFailure explain_failure(const RouteTable& routes, const Qp& qp, u8 syndrome,
                            const std::string& umr_error);

}  // namespace uhca::model
