// From the specifications of ibv_create_flow to the headers that a flow table matches.
#pragma once

#include <infiniband/verbs.h>

#include "base/result.h"
#include "verbs/flow_rule.h"

namespace uhca::verbs {

// Returns the rule of an IBV_FLOW_ATTR_NORMAL, still without its TIR.
Result<FlowRule> rule_of(const ibv_flow_attr& attr);

}  // namespace uhca::verbs
