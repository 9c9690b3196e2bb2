#pragma once

#include <array>

#include "base/types.h"

namespace uhca::model {

// A port's performance counters, by InfiniBand's names.
enum class Counter : u8 {
  kSymbolErrors,
  kLinkErrorRecoveries,
  kLinkDowned,
  kRcvErrors,
  kRcvRemotePhysicalErrors,
  kRcvSwitchRelayErrors,
  kXmitDiscards,
  kXmitConstraintErrors,
  kRcvConstraintErrors,
  kLocalLinkIntegrityErrors,
  kBufferOverruns,
  kVl15Dropped,
  kXmitBytes,  // It counts from the LRH to the ICRC. The performance agent divides it by four.
  kRcvBytes,
  kXmitPackets,
  kRcvPackets,
  kUnicastXmitPackets,
  kUnicastRcvPackets,
  kMulticastXmitPackets,
  kMulticastRcvPackets,
  kCount,
};

struct PortCounters {
  std::array<u64, raw(Counter::kCount)> values{};

  u64& operator[](Counter counter) { return values[raw(counter)]; }
  u64 operator[](Counter counter) const { return values[raw(counter)]; }
};

}  // namespace uhca::model
