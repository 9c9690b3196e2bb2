#pragma once

#include <chrono>

#include "ib/roce.h"

namespace uhca::verbs {

// An address on Ethernet lacks these, which follow from its two GIDs.
struct RocePeer {
  ib::Mac mac{};  // It is the next hop's.
  ib::RoceVersion version = ib::RoceVersion::kNone;
  u8 hop_limit = 0;
};

// Linux waits as long for the answer to ARP. Whoever waits asks again and again, and holds nothing
// meanwhile.
inline constexpr std::chrono::seconds kPeerPatience{1};

}  // namespace uhca::verbs
