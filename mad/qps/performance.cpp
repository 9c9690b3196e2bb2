#include "mad/qps/performance.h"

#include "hw/layout/caps.h"
#include "hw/register.h"
#include "ib/mad.h"
#include "ib/performance.h"

namespace uhca::mad {
namespace {

constexpr u8 kCounterResponseTime = 18;  // That is 4.096 us << 18, about a second.

// These are the totals of one direction.
struct Traffic {
  Traffic(ConstBytes unicast, ConstBytes multicast)
      : words((hw::TrafficCounter::Octets::get(unicast) +
               hw::TrafficCounter::Octets::get(multicast)) /
              4),
        unicast_packets(hw::TrafficCounter::Packets::get(unicast)),
        multicast_packets(hw::TrafficCounter::Packets::get(multicast)) {}

  u64 packets() const { return unicast_packets + multicast_packets; }

  u64 words;
  u64 unicast_packets;
  u64 multicast_packets;
};

template <class Attribute>
void put_totals(Bytes data, const Traffic& sent, const Traffic& received) {
  ib::store_saturated<typename Attribute::XmitData>(data, sent.words);
  ib::store_saturated<typename Attribute::RcvData>(data, received.words);
  ib::store_saturated<typename Attribute::XmitPackets>(data, sent.packets());
  ib::store_saturated<typename Attribute::RcvPackets>(data, received.packets());
}

Result<> put_error_counters(hw::Device& device, u8 port, Bytes data) {
  using From = hw::IbPortCntrsGrpDataLayout;
  using To = ib::PortCounters;
  std::array<u8, hw::PpcntReg::kBytes> contents{};
  hw::PpcntReg::LocalPort::set(contents, port);
  hw::PpcntReg::Grp::set(contents, hw::kInfiniBandPortCounters);
  TRY(hw::access_register(device, hw::RegisterAccess::kRead, hw::RegisterId::kPpcnt, contents));
  const ConstBytes errors = hw::PpcntReg::CounterSet::of(contents);
  To::SymbolErrors::set(data, From::SymbolErrorCounter::get(errors));
  To::LinkErrorRecoveries::set(data, From::LinkErrorRecoveryCounter::get(errors));
  To::LinkDowned::set(data, From::LinkDownedCounter::get(errors));
  To::RcvErrors::set(data, From::PortRcvErrors::get(errors));
  To::RcvRemotePhysicalErrors::set(data, From::PortRcvRemotePhysicalErrors::get(errors));
  To::RcvSwitchRelayErrors::set(data, From::PortRcvSwitchRelayErrors::get(errors));
  To::XmitDiscards::set(data, From::PortXmitDiscards::get(errors));
  To::XmitConstraintErrors::set(data, From::PortXmitConstraintErrors::get(errors));
  To::RcvConstraintErrors::set(data, From::PortRcvConstraintErrors::get(errors));
  To::LocalLinkIntegrityErrors::set(data, From::LinkOverrunErrors::get(errors) >> 4);
  To::BufferOverruns::set(data, From::LinkOverrunErrors::get(errors) & 0xf);
  To::Vl15Dropped::set(data, From::Vl15Dropped::get(errors));
  To::XmitWait::set(data, From::PortXmitWait::get(errors));
  return {};
}

Result<> put_counters(hw::Device& device, u8 port, bool extended, Bytes data) {
  using Out = hw::QueryVportCounterOut;
  hw::Command<hw::QueryVportCounterIn> query;
  query.set<hw::QueryVportCounterIn::PortNum>(device.info().port_count > 1 ? port : 0);
  const hw::Reply reply = TRY(query.run(device));
  const Traffic sent(Out::TransmittedIbUnicast::of(reply), Out::TransmittedIbMulticast::of(reply));
  const Traffic received(Out::ReceivedIbUnicast::of(reply), Out::ReceivedIbMulticast::of(reply));
  if (!extended) {
    put_totals<ib::PortCounters>(data, sent, received);
    return put_error_counters(device, port, data);
  }
  put_totals<ib::ExtendedCounters>(data, sent, received);
  ib::ExtendedCounters::UnicastXmitPackets::set(data, sent.unicast_packets);
  ib::ExtendedCounters::UnicastRcvPackets::set(data, received.unicast_packets);
  ib::ExtendedCounters::MulticastXmitPackets::set(data, sent.multicast_packets);
  ib::ExtendedCounters::MulticastRcvPackets::set(data, received.multicast_packets);
  return {};
}

}  // namespace

bool asks_for_counters(const hw::DeviceInfo& info, ConstBytes mad) {
  const u32 attribute = ib::MadHeader::Attribute::get(mad);
  return hw::CmdHcaCap::VportCounters::get(info.general_caps) != 0 &&
         ib::MadHeader::Class::get(mad) == UMAD_CLASS_PERF_MGMT &&
         ib::MadHeader::Method::get(mad) == UMAD_METHOD_GET &&
         (attribute == UMAD_ATTR_CLASS_PORT_INFO || attribute == ib::kPortCountersAttribute ||
          attribute == ib::kExtendedCountersAttribute);
}

Result<> answer_from_counters(hw::Device& device, u8 port, Bytes mad) {
  const u32 attribute = ib::MadHeader::Attribute::get(mad);
  const Bytes data = ib::PerformanceMad::Data::of(mad);
  const u32 selected = ib::CounterSelection::Counters::get(data);
  std::ranges::fill(data, 0);
  if (attribute == UMAD_ATTR_CLASS_PORT_INFO) {
    ib::ClassPortInfo::BaseVersion::set(data, 1);
    ib::ClassPortInfo::ClassVersion::set(data, 1);
    ib::ClassPortInfo::CapabilityMask::set(data, ib::kHasExtendedCounters);
    ib::ClassPortInfo::ResponseTime::set(data, kCounterResponseTime);
  } else {
    // As under Linux, the answer is about the port that the Get came to, whichever it selects.
    ib::CounterSelection::Port::set(data, port);
    ib::CounterSelection::Counters::set(data, selected);
    TRY(put_counters(device, port, attribute == ib::kExtendedCountersAttribute, data));
  }
  ib::make_response(mad, UMAD_STATUS_SUCCESS);
  return {};
}

}  // namespace uhca::mad
