// Finds what is wrong with a fabric. Each cause is one problem, however many ports show it.
#pragma once

#include "ipc/status.h"

namespace uhca::cli {

enum class Trouble : u8 {
  kSwitchOff,
  kSwitchCutOff,
  kNoManager,
  kHostOff,
  kDeviceFailed,
  kHot,
  kLinkDown,
  kSupply,
  kFan,
  kNotActive,
  kSlowLink,
  kFault,
  kErrors,
};

// These are the values of Problem::kind, in the order of Trouble, which has the worst first.
inline constexpr std::array kTroubleNames{
    "switch_off", "switch_cut_off", "no_manager",   "host_off", "device_failed",
    "hot",        "link_down",      "power_supply", "fan",      "not_active",
    "slow_link",  "fault",          "errors"};

inline bool is_of_kind(const status::Problem& problem, Trouble kind) {
  return problem.kind == kTroubleNames[raw(kind)];
}

inline bool is_dead_node(const status::Problem& problem) {
  return is_of_kind(problem, Trouble::kSwitchOff) || is_of_kind(problem, Trouble::kSwitchCutOff) ||
         is_of_kind(problem, Trouble::kHostOff);
}

// A link counts these when it goes down, and while it is down.
inline bool follows_from_outage(std::string_view counter) {
  return counter == "link_downed" || counter == "port_xmit_discards";
}

inline u64 links_downed(const status::Port& port) {
  const auto count = port.errors.find("link_downed");
  return count != port.errors.end() ? count->second : 0;
}

// The report must have every node.
std::vector<status::Problem> find_problems(const status::Report& report);

}  // namespace uhca::cli
