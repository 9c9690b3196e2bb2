// The performance agent. Its attributes are views of one set of counters.
#include "ib/performance.h"
#include "model/network/agents/attributes.h"

namespace uhca::model {
namespace {

constexpr u32 kAllPorts = 0xff;

using PortSelect = ib::CounterSelection::Port;
using CounterSelect = ib::CounterSelection::Counters;

struct CounterField {
  Counter counter;
  void (*store)(Bytes out, u64 value);
};

// Each table is in the order of CounterSelect's bits.
constexpr CounterField kPortCounterFields[] = {
    {Counter::kSymbolErrors, ib::store_saturated<ib::PortCounters::SymbolErrors>},
    {Counter::kLinkErrorRecoveries, ib::store_saturated<ib::PortCounters::LinkErrorRecoveries>},
    {Counter::kLinkDowned, ib::store_saturated<ib::PortCounters::LinkDowned>},
    {Counter::kRcvErrors, ib::store_saturated<ib::PortCounters::RcvErrors>},
    {Counter::kRcvRemotePhysicalErrors,
     ib::store_saturated<ib::PortCounters::RcvRemotePhysicalErrors>},
    {Counter::kRcvSwitchRelayErrors, ib::store_saturated<ib::PortCounters::RcvSwitchRelayErrors>},
    {Counter::kXmitDiscards, ib::store_saturated<ib::PortCounters::XmitDiscards>},
    {Counter::kXmitConstraintErrors, ib::store_saturated<ib::PortCounters::XmitConstraintErrors>},
    {Counter::kRcvConstraintErrors, ib::store_saturated<ib::PortCounters::RcvConstraintErrors>},
    {Counter::kLocalLinkIntegrityErrors,
     ib::store_saturated<ib::PortCounters::LocalLinkIntegrityErrors>},
    {Counter::kBufferOverruns, ib::store_saturated<ib::PortCounters::BufferOverruns>},
    {Counter::kVl15Dropped, ib::store_saturated<ib::PortCounters::Vl15Dropped>},
    {Counter::kXmitBytes, ib::store_saturated<ib::PortCounters::XmitData>},
    {Counter::kRcvBytes, ib::store_saturated<ib::PortCounters::RcvData>},
    {Counter::kXmitPackets, ib::store_saturated<ib::PortCounters::XmitPackets>},
    {Counter::kRcvPackets, ib::store_saturated<ib::PortCounters::RcvPackets>},
    {Counter::kXmitWait, ib::store_saturated<ib::PortCounters::XmitWait>},
};

constexpr CounterField kExtendedCounterFields[] = {
    {Counter::kXmitBytes, ib::store_saturated<ib::ExtendedCounters::XmitData>},
    {Counter::kRcvBytes, ib::store_saturated<ib::ExtendedCounters::RcvData>},
    {Counter::kXmitPackets, ib::store_saturated<ib::ExtendedCounters::XmitPackets>},
    {Counter::kRcvPackets, ib::store_saturated<ib::ExtendedCounters::RcvPackets>},
    {Counter::kUnicastXmitPackets, ib::store_saturated<ib::ExtendedCounters::UnicastXmitPackets>},
    {Counter::kUnicastRcvPackets, ib::store_saturated<ib::ExtendedCounters::UnicastRcvPackets>},
    {Counter::kMulticastXmitPackets,
     ib::store_saturated<ib::ExtendedCounters::MulticastXmitPackets>},
    {Counter::kMulticastRcvPackets, ib::store_saturated<ib::ExtendedCounters::MulticastRcvPackets>},
};

constexpr CounterField kXmitDiscardFields[] = {
    {Counter::kInactiveDiscards, ib::store_saturated<ib::ErrorDetail<0>>},
    {Counter::kNeighborMtuDiscards, ib::store_saturated<ib::ErrorDetail<1>>},
    {Counter::kSwitchLifetimeDiscards, ib::store_saturated<ib::ErrorDetail<2>>},
    {Counter::kHoqLifetimeDiscards, ib::store_saturated<ib::ErrorDetail<3>>},
};

constexpr CounterField kRcvErrorFields[] = {
    {Counter::kLocalPhysicalErrors, ib::store_saturated<ib::ErrorDetail<0>>},
    {Counter::kMalformedPackets, ib::store_saturated<ib::ErrorDetail<1>>},
    {Counter::kOverrunPackets, ib::store_saturated<ib::ErrorDetail<2>>},
    {Counter::kDlidMappingErrors, ib::store_saturated<ib::ErrorDetail<3>>},
    {Counter::kVlMappingErrors, ib::store_saturated<ib::ErrorDetail<4>>},
    {Counter::kLoopingErrors, ib::store_saturated<ib::ErrorDetail<5>>},
};

template <Counter (*BytesOn)(u8 sl)>
constexpr auto kFieldsBySl = []<u8... Sl>(std::integer_sequence<u8, Sl...>) {
  return std::array{CounterField{BytesOn(Sl), ib::store_saturated<ib::DataOnSl<Sl>>}...};
}(std::make_integer_sequence<u8, 16>());

MadStatus serve_counters(const AttributeRequest& request, std::span<const CounterField> fields,
                         u32 more_selected = 0) {
  Node& node = request.node();
  u32 number = PortSelect::get(request.in);
  u32 selected = CounterSelect::get(request.in);
  PortSelect::set(request.out, number);
  CounterSelect::set(request.out, selected);
  selected |= more_selected << 16;
  if (number == 0 && !node.is_switch) number = request.entry.number;
  if (number != kAllPorts && number > node.port_count()) return MadStatus::kInvalid;
  const std::span<Port> all(node.ports);
  const std::span<Port> ports =
      number == kAllPorts ? all.subspan(node.has_enhanced_port0 ? 0 : 1) : all.subspan(number, 1);

  request.subnet.collect_traffic();
  for (const auto& [counter, store] : fields) {
    u64 sum = 0;
    for (Port& port : ports) {
      if (request.set && (selected & 1) != 0) port.counters.set(counter, 0);
      sum = saturating_sum(sum, port.counters[counter]);
    }
    store(request.out, sum / units_per_count(counter));
    selected >>= 1;
  }
  return MadStatus::kOk;
}

MadStatus serve_performance_class(const AttributeRequest& request) {
  if (request.set) return MadStatus::kUnsupported;
  describe_class(request.out, ib::kCanSelectAllPorts | ib::kHasExtendedCounters | ib::kHasXmitWait);
  return MadStatus::kOk;
}

}  // namespace

MadStatus serve_performance_attribute(u16 attribute, const AttributeRequest& request) {
  switch (attribute) {
    case UMAD_ATTR_CLASS_PORT_INFO:
      return serve_performance_class(request);
    case ib::kPortCountersAttribute:
      return serve_counters(request, kPortCounterFields,
                            ib::PortCounters::MoreCounters::get(request.in));
    case ib::kExtendedCountersAttribute:
      return serve_counters(request, kExtendedCounterFields);
    case ib::kXmitDiscardDetailsAttribute:
      return serve_counters(request, kXmitDiscardFields);
    case ib::kRcvErrorDetailsAttribute:
      return serve_counters(request, kRcvErrorFields);
    case ib::kXmitDataSlAttribute:
      return serve_counters(request, kFieldsBySl<xmit_bytes_on>);
    case ib::kRcvDataSlAttribute:
      return serve_counters(request, kFieldsBySl<rcv_bytes_on>);
    default:
      return MadStatus::kUnsupported;
  }
}

}  // namespace uhca::model
