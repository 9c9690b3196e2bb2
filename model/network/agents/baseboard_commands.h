// The commands of baseboard management, which reach the modules behind a node's agent.
#pragma once

#include "model/network/agents/unit.h"

namespace uhca::model {

struct CommandOutcome {
  ib::CommandStatus status = ib::CommandStatus::kOk;
  std::vector<u8> results;
  ib::PowerControl power = ib::PowerControl::kOn;  // The agent acts on this once it has answered.
};

// Says whether a command changes nothing.
bool only_reads(ib::BaseboardAttribute command);

// A Send carries less VPD than a Get or a Set does.
CommandOutcome run_baseboard_command(const Unit& unit, ib::BaseboardAttribute command,
                                     ConstBytes parameters, bool by_send);

}  // namespace uhca::model
