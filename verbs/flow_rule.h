// A steering rule, as a client asks the device's owner for it.
#pragma once

#include "hw/layout/flow.h"

namespace uhca::verbs {

// A frame meets the rules in order of *rank*, and the first that it matches takes it. The order is
// Linux's. Each of a program's priorities has two ranks, and the first is for rules that only copy.
inline constexpr u8 kFlowPriorities = 16;
inline constexpr u8 kMulticastRank = 2 * kFlowPriorities;
inline constexpr u8 kInterfaceRank = kMulticastRank + 1;
inline constexpr u8 kDefaultRank = kInterfaceRank + 1;

constexpr bool only_copies(u8 rank) { return rank < kMulticastRank && rank % 2 == 0; }

using FlowHeaders = std::array<u8, hw::FteMatchSetLyr24::kBytes>;
using DestinationMac = Field<hw::FteMatchSetLyr24::Dmac4716::kBit, 48>;
inline constexpr u64 kGroupBit = u64{1} << 40;  // It is set in a multicast MAC.

// Plain data, so that it can be sent to the daemon.
struct FlowRule {
  u8 rank = 0;
  bool drops = false;
  u32 tir = 0;
  FlowHeaders mask{};
  FlowHeaders value{};
};

}  // namespace uhca::verbs
