#pragma once

#include <infiniband/verbs.h>

#include <functional>

#include "base/observers.h"
#include "base/result.h"
#include "ib/roce.h"

namespace uhca::verbs {

// An address on Ethernet lacks these, which follow from its two GIDs.
struct RocePeer {
  ib::Mac mac{};  // It is the next hop's.
  ib::RoceVersion version = ib::RoceVersion::kNone;
  u8 hop_limit = 0;
};

// Finds that out, perhaps by ARP, in the daemon. The callback is called once and from the event
// loop, unless the token is dropped first.
using PeerFound = std::function<void(const Result<RocePeer>&)>;
using FindPeer = std::function<Result<ObserverToken>(const ibv_ah_attr& address, PeerFound done)>;

}  // namespace uhca::verbs
