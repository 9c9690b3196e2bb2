// The attributes of performance management. Offsets count from the start of a MAD's data.
#pragma once

#include <algorithm>

#include "base/field.h"

namespace uhca::ib {

inline constexpr u16 kPortCountersAttribute = 0x12;
inline constexpr u16 kRcvErrorDetailsAttribute = 0x15;
inline constexpr u16 kXmitDiscardDetailsAttribute = 0x16;
inline constexpr u16 kExtendedCountersAttribute = 0x1d;
inline constexpr u16 kXmitDataSlAttribute = 0x36;
inline constexpr u16 kRcvDataSlAttribute = 0x37;

// The bits of the CapabilityMask in this class's ClassPortInfo.
inline constexpr u16 kCanSelectAllPorts = 1U << 8;
inline constexpr u16 kHasExtendedCounters = 1U << 9;
inline constexpr u16 kHasXmitWait = 1U << 12;

struct PerformanceMad {
  using Data = Section<512, 1536>;
};

// Every attribute of counters begins with these.
struct CounterSelection {
  using Port = Field<8, 8>;
  using Counters = Field<16, 16>;
};

// A counter stops at its largest value. Data is counted in words of four bytes.
struct PortCounters {
  using SymbolErrors = Field<32, 16>;
  using LinkErrorRecoveries = Field<48, 8>;
  using LinkDowned = Field<56, 8>;
  using RcvErrors = Field<64, 16>;
  using RcvRemotePhysicalErrors = Field<80, 16>;
  using RcvSwitchRelayErrors = Field<96, 16>;
  using XmitDiscards = Field<112, 16>;
  using XmitConstraintErrors = Field<128, 8>;
  using RcvConstraintErrors = Field<136, 8>;
  using MoreCounters = Field<144, 8>;  // This goes on where CounterSelection's bits end.
  using LocalLinkIntegrityErrors = Field<152, 4>;
  using BufferOverruns = Field<156, 4>;
  using Vl15Dropped = Field<176, 16>;
  using XmitData = Field<192, 32>;
  using RcvData = Field<224, 32>;
  using XmitPackets = Field<256, 32>;
  using RcvPackets = Field<288, 32>;
  using XmitWait = Field<320, 32>;
};

struct ExtendedCounters {
  using XmitData = Field<64, 64>;
  using RcvData = Field<128, 64>;
  using XmitPackets = Field<192, 64>;
  using RcvPackets = Field<256, 64>;
  using UnicastXmitPackets = Field<320, 64>;
  using UnicastRcvPackets = Field<384, 64>;
  using MulticastXmitPackets = Field<448, 64>;
  using MulticastRcvPackets = Field<512, 64>;
};

// The attributes of details are plain rows of counters, of 16 bits for errors and 32 for data.
template <unsigned Index>
using ErrorDetail = Field<32 + 16 * Index, 16>;
template <unsigned Sl>
using DataOnSl = Field<32 + 32 * Sl, 32>;

template <class CounterField>
void store_saturated(Bytes attribute, u64 value) {
  CounterField::set(attribute, std::min(value, CounterField::kMax));
}

}  // namespace uhca::ib
