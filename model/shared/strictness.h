// What the engine and a program's inspector (model/strict/) tell each other about a *strict* QP,
// one that its program made under --strict.
#pragma once

#include <array>
#include <atomic>

#include "base/types.h"

namespace uhca::model {

// How much of a strict send queue the requester may carry out. The inspector extends it as the
// program polls, and the daemon does if the program does not. The counters are those of WQEs.
struct alignas(8) Allowance {
  u16 posted = 0;           // The inspector has seen the WQEs before this one.
  u16 sendable = 0;         // The requester may send those before this one,
  bool withholds = false;   // though it may not yet complete the last of them.
  bool as_packets = false;  // READs and atomics go as packets, so that later requests pass them.
  u16 unused = 0;

  bool holds_back() const { return sendable != posted || withholds; }
  Allowance in_full() const { return {.posted = posted, .sendable = posted}; }
  bool operator==(const Allowance&) const = default;
};

// The sender of the last unreliable message that a QP dropped, and how many it has dropped.
struct Drops {
  u64 source_qp : 24;
  u64 source_lid : 16;
  u64 count : 24;
};

// The last stores that peers' requests have made to a process through its strict QPs. Each is noted
// before its bytes move, so an inspector that finds a buffer changed can tell whether a peer did
// it.
class Arrivals {
 public:
  u32 count() const { return count_.load(); }

  void note(u64 address, u64 length) {
    Store& store = stores_[count_.fetch_add(1) % stores_.size()];
    store.start.store(address);
    store.end.store(address + length);
  }

  // Says whether one that came after the first `known` may have touched these bytes.
  bool may_have_touched(u32 known, u64 address, u64 length) const {
    for (u32 each = known; each != count(); ++each) {
      const Store& store = stores_[each % stores_.size()];
      if ((store.start < address + length && address < store.end) ||
          count() - known > stores_.size())
        return true;
    }
    return false;
  }

 private:
  struct Store {
    std::atomic<u64> start;  // These are addresses within a key.
    std::atomic<u64> end;
  };

  std::atomic<u32> count_;
  std::array<Store, 256> stores_;
};

struct StrictProcess {
  alignas(
      64) std::atomic<bool> inspecting;  // A thread is in the inspector, and not in the program.
  alignas(64) Arrivals arrivals;
};

struct Strictness {
  std::atomic<u32> window;  // This names the QP's process.
  std::atomic<Allowance> allowance;
  std::atomic<u64> allowed_at;   // The inspector last changed the allowance at this monotonic time,
  std::atomic<u32> poster;       // in the thread that has this worker's slot.
  std::atomic<u32> rnr_naks;     // The requester has received this many.
  std::atomic<u32> undelivered;  // This is 1 + the counter of its last WQE that found no receive.
  std::atomic<u32> overran;      // This is 1 + the number of the CQ that its completion found full.
  std::atomic<Drops> drops;      // These are of messages whose senders have no inspector to tell.
};

}  // namespace uhca::model
