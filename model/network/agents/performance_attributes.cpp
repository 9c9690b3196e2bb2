// The performance agent: two views, saturating and 64-bit, of one set of counters.
#include <algorithm>

#include "model/network/agents/attributes.h"

namespace uhca::model {
namespace {

constexpr u16 kPortCountersAttribute = 0x12;
constexpr u16 kExtendedCountersAttribute = 0x1d;
constexpr u16 kCanSelectAllPorts = 1U << 8;
constexpr u16 kHasExtendedCounters = 1U << 9;
constexpr u32 kAllPorts = 0xff;

using PortSelect = Field<8, 8>;
using CounterSelect = Field<16, 16>;

struct CounterField {
  Counter counter;
  void (*store)(Bytes out, u64 value);
};

template <unsigned Bit, unsigned Width>
void store_saturated(Bytes out, u64 value) {
  Field<Bit, Width>::set(out, std::min(value, Field<Bit, Width>::kMax));
}

// Each table is in the order of CounterSelect's bits.
constexpr CounterField kPortCounterFields[] = {
    {Counter::kSymbolErrors, store_saturated<32, 16>},
    {Counter::kLinkErrorRecoveries, store_saturated<48, 8>},
    {Counter::kLinkDowned, store_saturated<56, 8>},
    {Counter::kRcvErrors, store_saturated<64, 16>},
    {Counter::kRcvRemotePhysicalErrors, store_saturated<80, 16>},
    {Counter::kRcvSwitchRelayErrors, store_saturated<96, 16>},
    {Counter::kXmitDiscards, store_saturated<112, 16>},
    {Counter::kXmitConstraintErrors, store_saturated<128, 8>},
    {Counter::kRcvConstraintErrors, store_saturated<136, 8>},
    {Counter::kLocalLinkIntegrityErrors, store_saturated<152, 4>},
    {Counter::kBufferOverruns, store_saturated<156, 4>},
    {Counter::kVl15Dropped, store_saturated<176, 16>},
    {Counter::kXmitBytes, store_saturated<192, 32>},
    {Counter::kRcvBytes, store_saturated<224, 32>},
    {Counter::kXmitPackets, store_saturated<256, 32>},
    {Counter::kRcvPackets, store_saturated<288, 32>},
};

constexpr CounterField kExtendedCounterFields[] = {
    {Counter::kXmitBytes, store_saturated<64, 64>},
    {Counter::kRcvBytes, store_saturated<128, 64>},
    {Counter::kXmitPackets, store_saturated<192, 64>},
    {Counter::kRcvPackets, store_saturated<256, 64>},
    {Counter::kUnicastXmitPackets, store_saturated<320, 64>},
    {Counter::kUnicastRcvPackets, store_saturated<384, 64>},
    {Counter::kMulticastXmitPackets, store_saturated<448, 64>},
    {Counter::kMulticastRcvPackets, store_saturated<512, 64>},
};

MadStatus serve_counters(const AttributeRequest& request, std::span<const CounterField> fields) {
  Node& node = request.node();
  u32 number = PortSelect::get(request.in);
  u32 selected = CounterSelect::get(request.in);
  PortSelect::set(request.out, number);
  CounterSelect::set(request.out, selected);
  if (number == 0 && !node.is_switch) number = request.entry.number;
  if (number != kAllPorts && number > node.port_count()) return MadStatus::kInvalid;
  const std::span<Port> all(node.ports);
  const std::span<Port> ports = number == kAllPorts ? all.subspan(1) : all.subspan(number, 1);

  request.subnet.collect_traffic();
  for (const auto& [counter, store] : fields) {
    u64 sum = 0;
    for (Port& port : ports) {
      if (request.set && (selected & 1) != 0) port.counters[counter] = 0;
      sum += port.counters[counter];
    }
    const bool in_words = counter == Counter::kXmitBytes || counter == Counter::kRcvBytes;
    store(request.out, in_words ? sum / 4 : sum);
    selected >>= 1;
  }
  return MadStatus::kOk;
}

MadStatus serve_performance_class(const AttributeRequest& request) {
  if (request.set) return MadStatus::kUnsupported;
  ib::ClassPortInfo::BaseVersion::set(request.out, 1);
  ib::ClassPortInfo::ClassVersion::set(request.out, 1);
  ib::ClassPortInfo::CapabilityMask::set(request.out, kCanSelectAllPorts | kHasExtendedCounters);
  ib::ClassPortInfo::ResponseTime::set(request.out, 18);
  return MadStatus::kOk;
}

}  // namespace

MadStatus serve_performance_attribute(u16 attribute, const AttributeRequest& request) {
  switch (attribute) {
    case UMAD_ATTR_CLASS_PORT_INFO:
      return serve_performance_class(request);
    case kPortCountersAttribute:
      return serve_counters(request, kPortCounterFields);
    case kExtendedCountersAttribute:
      return serve_counters(request, kExtendedCounterFields);
    default:
      return MadStatus::kUnsupported;
  }
}

}  // namespace uhca::model
