// The QP state machine: which changes of state there are, and what each takes.
#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "base/result.h"
#include "hw/layout/command.h"
#include "verbs/queues/qp_type.h"

namespace uhca::verbs {

struct Transition {
  hw::Opcode opcode{};
  u32 optional_fields = 0;  // the command's OptParamMask
};

// Checks the attribute mask.
Result<Transition> find_transition(QpType type, ibv_qp_state from, ibv_qp_state to, u32 mask);

std::string_view name_of(ibv_qp_state state);

}  // namespace uhca::verbs
