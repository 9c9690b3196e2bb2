// A port's performance counters.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace uhca::model {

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

  // The rest are *details*, which most ports never count.
  kXmitWait,
  kInactiveDiscards,
  kNeighborMtuDiscards,
  kSwitchLifetimeDiscards,
  kHoqLifetimeDiscards,
  kLocalPhysicalErrors,
  kMalformedPackets,
  kOverrunPackets,
  kDlidMappingErrors,
  kVlMappingErrors,
  kLoopingErrors,
  kBytesBySl,  // Each service level has two counters from here on.
};

constexpr Counter xmit_bytes_on(u8 sl) { return Counter(raw(Counter::kBytesBySl) + 2 * sl); }
constexpr Counter rcv_bytes_on(u8 sl) { return Counter(raw(xmit_bytes_on(sl)) + 1); }

// Tools show a counter of bytes in words of four.
constexpr u64 units_per_count(Counter counter) {
  using enum Counter;
  return counter == kXmitBytes || counter == kRcvBytes || counter >= kBytesBySl ? 4 : 1;
}

struct CounterKind {
  std::string_view name;        // perfquery calls the counter this.
  std::string_view sysfs_name;  // It is empty if Linux has no file for the counter.
  u8 bits;                      // The widest view of the counter has so many.

  constexpr u64 largest() const { return ~u64{0} >> (64 - bits); }
};

// The index is the Counter.
inline constexpr std::array<CounterKind, raw(Counter::kBytesBySl)> kCounterKinds{{
    {"SymbolErrorCounter", "symbol_error", 16},
    {"LinkErrorRecoveryCounter", "link_error_recovery", 8},
    {"LinkDownedCounter", "link_downed", 8},
    {"PortRcvErrors", "port_rcv_errors", 16},
    {"PortRcvRemotePhysicalErrors", "port_rcv_remote_physical_errors", 16},
    {"PortRcvSwitchRelayErrors", "port_rcv_switch_relay_errors", 16},
    {"PortXmitDiscards", "port_xmit_discards", 16},
    {"PortXmitConstraintErrors", "port_xmit_constraint_errors", 8},
    {"PortRcvConstraintErrors", "port_rcv_constraint_errors", 8},
    {"LocalLinkIntegrityErrors", "local_link_integrity_errors", 4},
    {"ExcessiveBufferOverrunErrors", "excessive_buffer_overrun_errors", 4},
    {"VL15Dropped", "VL15_dropped", 16},
    {"PortXmitData", "port_xmit_data", 62},
    {"PortRcvData", "port_rcv_data", 62},
    {"PortXmitPkts", "port_xmit_packets", 64},
    {"PortRcvPkts", "port_rcv_packets", 64},
    {"PortUnicastXmitPkts", "unicast_xmit_packets", 64},
    {"PortUnicastRcvPkts", "unicast_rcv_packets", 64},
    {"PortMulticastXmitPkts", "multicast_xmit_packets", 64},
    {"PortMulticastRcvPkts", "multicast_rcv_packets", 64},
    {"PortXmitWait", "port_xmit_wait", 32},
    {"PortInactiveDiscards", "", 16},
    {"PortNeighborMTUDiscards", "", 16},
    {"PortSwLifetimeLimitDiscards", "", 16},
    {"PortSwHOQLifetimeLimitDiscards", "", 16},
    {"PortLocalPhysicalErrors", "", 16},
    {"PortMalformedPktErrors", "", 16},
    {"PortBufferOverrunErrors", "", 16},
    {"PortDLIDMappingErrors", "", 16},
    {"PortVLMappingErrors", "", 16},
    {"PortLoopingErrors", "", 16},
}};

constexpr u64 saturating_sum(u64 a, u64 b) { return a + b < a ? ~u64{0} : a + b; }

// No counter wraps. Each view of one stops at the largest value that its field can hold.
class PortCounters {
 public:
  u64 operator[](Counter counter) const {
    const size_t index = raw(counter);
    if (index < kCommon) return common_[index];
    return index - kCommon < details_.size() ? details_[index - kCommon] : 0;
  }

  void set(Counter counter, u64 value) {
    if (value != (*this)[counter]) place_of(counter) = value;
  }

  void add(Counter counter, u64 count = 1) {
    u64& value = place_of(counter);
    value = saturating_sum(value, count);
  }

 private:
  static constexpr size_t kCommon = raw(Counter::kXmitWait);

  u64& place_of(Counter counter) {
    const size_t index = raw(counter);
    if (index < kCommon) return common_[index];
    if (index - kCommon >= details_.size()) details_.resize(index - kCommon + 1);
    return details_[index - kCommon];
  }

  std::array<u64, kCommon> common_{};
  std::vector<u64> details_;
};

}  // namespace uhca::model
