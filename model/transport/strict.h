// What the engine does for strict QPs (shared/strictness.h) on both forms of delivery.
#pragma once

#include "model/shared/objects.h"

namespace uhca::model {

struct LocalQp {
  AdapterState* adapter = nullptr;
  Qp* qp = nullptr;  // It is null if the address is not that of a QP on this machine.
};

// A port sees another at this address. The GID counts only on Ethernet, or beyond a router.
struct PeerAddress {
  Lid lid{};
  const Gid* gid = nullptr;
};

// Finds a QP by the address that it has for `seeker`, whether or not a clean path leads there.
LocalQp find_local_qp(Arena& arena, const PortState& seeker, PeerAddress address, QpNumber number);

inline Arrivals& arrivals_of(FabricState& fabric, const Qp& strict) {
  return fabric.strict_processes[strict.strictness.window.load() % kMaxWindows].arrivals;
}

// Tells a strict sender's inspector that the WQE at the head has found no receive.
inline void note_undelivered(FabricState& fabric, Qp& sender) {
  sender.strictness.undelivered.store(1 + sender.send.head);
  fabric.incidents.fetch_add(1);
}

// Tells a strict receiver's inspector that it has dropped a message for want of a receive.
inline void note_dropped(FabricState& fabric, Qp& receiver, Lid source_lid, u32 source_qp) {
  std::atomic<Drops>& drops = receiver.strictness.drops;
  Drops before = drops.load();
  while (!drops.compare_exchange_weak(before, {source_qp, raw(source_lid), before.count + 1U})) {
  }
  fabric.incidents.fetch_add(1);
}

}  // namespace uhca::model
