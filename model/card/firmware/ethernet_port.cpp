#include "model/card/firmware/ethernet_port.h"

#include "hw/layout/nic_vport.h"

namespace uhca::model {
namespace {

using hw::RegisterId;

// PTYS has a bit for each mode in its extended fields, and for the slower ones in its older fields.
struct EthernetMode {
  u32 gigabits;
  u8 lanes;
  u8 extended_bit;
  std::optional<u8> older_bit;
};

constexpr std::array<EthernetMode, 14> kEthernetModes{{
    {1, 1, 1, 1},
    {10, 1, 4, 12},
    {25, 1, 6, 27},
    {40, 4, 5, 6},
    {50, 2, 7, 30},
    {50, 1, 8, 30},
    {100, 4, 9, 20},
    {100, 2, 10, 20},
    {100, 1, 11, 20},
    {200, 4, 12, {}},
    {200, 2, 13, {}},
    {400, 8, 15, {}},
    {400, 4, 16, {}},
    {800, 8, 19, {}},
}};

// A topology gives its rates in InfiniBand's terms. The link runs at the best mode within its rate.
const EthernetMode& mode_within(LinkRate rate) {
  constexpr std::array<u32, 9> kLaneMegabits{2'500,  5'000,  10'000,  10'000, 14'000,
                                             25'000, 50'000, 100'000, 200'000};
  const u32 gigabits = rate.lanes * kLaneMegabits[raw(rate.speed)] / 1000;
  return *std::ranges::max_element(kEthernetModes, {}, [&](const EthernetMode& mode) {
    return std::pair(mode.gigabits <= gigabits ? mode.gigabits : 0, mode.lanes == rate.lanes);
  });
}

Checked<> report_link_modes(const Firmware& firmware, Bytes contents) {
  using hw::PtysReg;
  constexpr u32 kEthernetProtocol = 1 << 2;
  TRY(must_be("proto_mask", PtysReg::ProtoMask::get(contents), kEthernetProtocol));
  const PortId id = firmware.ethernet_port();
  const u32 best = mode_within(firmware.network.topology()[id.node].ports[id.number].rate).gigabits;
  u32 extended = 0;
  u32 older = 0;
  for (const EthernetMode& mode : kEthernetModes) {
    if (mode.gigabits > best) break;
    extended |= 1U << mode.extended_bit;
    if (mode.older_bit) older |= 1U << *mode.older_bit;
  }
  PtysReg::ExtEthProtoCapability::set(contents, extended);
  PtysReg::ExtEthProtoAdmin::set(contents, extended);
  PtysReg::EthProtoCapability::set(contents, older);
  PtysReg::EthProtoAdmin::set(contents, older);
  const Port& port = firmware.network.subnet()[id];
  if (!port.link_up()) return {};
  const EthernetMode& active = mode_within(port.rate);
  PtysReg::ExtEthProtoOper::set(contents, 1U << active.extended_bit);
  if (active.older_bit) PtysReg::EthProtoOper::set(contents, 1U << *active.older_bit);
  return {};
}

template <class High>
void report_long(Bytes set, u64 count) {
  Field<High::kBit, 64>::set(set, count);
}

u64 less_by(u64 count, u64 part) { return count - std::min(count, part); }

// The port counts broadcasts among its multicast frames, and counts no FCS.
void report_frame_totals(const Nic& nic, const PortCounters& all, Bytes set) {
  using Group = hw::Eth8023CntrsGrpDataLayout;
  using enum Counter;
  const u64 broadcasts_sent = nic.sent().broadcast.frames;
  const u64 broadcasts_received = nic.received().broadcast.frames;
  report_long<Group::AFramesTransmittedOkHigh>(set, all[kXmitPackets]);
  report_long<Group::AFramesReceivedOkHigh>(set, all[kRcvPackets]);
  report_long<Group::AFrameCheckSequenceErrorsHigh>(set, all[kRcvErrors]);
  report_long<Group::AOctetsTransmittedOkHigh>(set,
                                               all[kXmitBytes] + kFcsBytes * all[kXmitPackets]);
  report_long<Group::AOctetsReceivedOkHigh>(set, all[kRcvBytes] + kFcsBytes * all[kRcvPackets]);
  report_long<Group::AMulticastFramesXmittedOkHigh>(
      set, less_by(all[kMulticastXmitPackets], broadcasts_sent));
  report_long<Group::AMulticastFramesReceivedOkHigh>(
      set, less_by(all[kMulticastRcvPackets], broadcasts_received));
  report_long<Group::ABroadcastFramesXmittedOkHigh>(set, broadcasts_sent);
  report_long<Group::ABroadcastFramesReceivedOkHigh>(set, broadcasts_received);
}

// Linux reads all of these groups. A counter that the port does not keep reads as zero.
Checked<> report_counter_group(Firmware& firmware, Bytes contents) {
  TRY(must_be_zero("clr", hw::PpcntReg::Clr::get(contents)));
  const PortCounters all = firmware.network.counters(firmware.ethernet_port());
  const Bytes set = hw::PpcntReg::CounterSet::of(contents);
  const u32 group = hw::PpcntReg::Grp::get(contents);
  switch (static_cast<hw::EthernetCounters>(group)) {
    case hw::EthernetCounters::kIeee8023:
      report_frame_totals(firmware.adapter.nic(), all, set);
      return {};
    case hw::EthernetCounters::kRfc2863:
      report_long<hw::Eth2863CntrsGrpDataLayout::IfOutDiscardsHigh>(set,
                                                                    all[Counter::kXmitDiscards]);
      return {};
    case hw::EthernetCounters::kPhysicalLayer:
      hw::PhysLayerCntrs::LinkDownEvents::set(set, all[Counter::kLinkDowned]);
      return {};
    case hw::EthernetCounters::kRfc2819:
    case hw::EthernetCounters::kPerPriority:
      return {};
  }
  return refuse(hw::Status::kBadParameter, "the port has no group {:#x} of counters", group);
}

// Every port register has the port's number where PMTU has it.
Checked<> check_port_register(const Firmware& firmware, ConstBytes contents, size_t bytes) {
  TRY(register_size(contents, bytes));
  TRY(valid_port(firmware, hw::PmtuReg::LocalPort::get(contents)));
  return {};
}

hw::PortStatus status_for(bool is_up) {
  return is_up ? hw::PortStatus::kUp : hw::PortStatus::kDown;
}

void report_traffic(Bytes counter, FrameCounts::Count count) {
  hw::TrafficCounter::Packets::set(counter, count.frames);
  hw::TrafficCounter::Octets::set(counter, count.bytes);
}

}  // namespace

Checked<> read_ethernet_register(Firmware& firmware, RegisterId id, Bytes contents) {
  const Port& port = firmware.network.subnet()[firmware.ethernet_port()];
  switch (id) {
    case RegisterId::kPmtu:
      TRY(check_port_register(firmware, contents, hw::PmtuReg::kBytes));
      hw::PmtuReg::MaxMtu::set(contents, kLongestFrame);
      hw::PmtuReg::AdminMtu::set(contents, port.frame_limit);
      hw::PmtuReg::OperMtu::set(contents, port.frame_limit);
      return {};
    case RegisterId::kPaos:
      TRY(check_port_register(firmware, contents, hw::PaosReg::kBytes));
      hw::PaosReg::AdminStatus::set(contents, status_for(!port.disabled));
      hw::PaosReg::OperStatus::set(contents, status_for(port.link_up()));
      return {};
    case RegisterId::kPtys:
      TRY(check_port_register(firmware, contents, hw::PtysReg::kBytes));
      return report_link_modes(firmware, contents);
    case RegisterId::kPfcc:  // Its zeros say that the port neither sends nor heeds pause frames.
      return check_port_register(firmware, contents, hw::PfccReg::kBytes);
    case RegisterId::kPpcnt:
      TRY(check_port_register(firmware, contents, hw::PpcntReg::kBytes));
      return report_counter_group(firmware, contents);
    default:
      return refuse(hw::Status::kBadParameter, "an Ethernet port has no register {:#x} to read",
                    raw(id));
  }
}

Checked<> write_ethernet_register(Firmware& firmware, RegisterId id, ConstBytes contents) {
  if (id == RegisterId::kPmtu) {
    TRY(check_port_register(firmware, contents, hw::PmtuReg::kBytes));
    const u32 limit = hw::PmtuReg::AdminMtu::get(contents);
    TRY(in_range("admin_mtu", limit, kLeastFrameLimit, kLongestFrame));
    firmware.network.set_frame_limit(firmware.ethernet_port(), limit);
    return {};
  }
  if (id == RegisterId::kPaos) {
    TRY(check_port_register(firmware, contents, hw::PaosReg::kBytes));
    if (hw::PaosReg::Ase::get(contents) == 0) return {};
    const u32 status = hw::PaosReg::AdminStatus::get(contents);
    TRY(in_range("admin_status", status, raw(hw::PortStatus::kUp), raw(hw::PortStatus::kDown)));
    firmware.network.set_enabled(firmware.ethernet_port(), status == raw(hw::PortStatus::kUp));
    return {};
  }
  return refuse(hw::Status::kBadParameter, "an Ethernet port has no register {:#x} to write",
                raw(id));
}

void report_frame_counts(Firmware& firmware, PortCounters& port, Bytes out) {
  using Out = hw::QueryVportCounterOut;
  using enum Counter;
  const FrameCounts& sent = firmware.adapter.nic().sent();
  const FrameCounts& received = firmware.adapter.nic().received();
  report_traffic(Out::TransmittedEthUnicast::of(out), sent.unicast);
  report_traffic(Out::TransmittedEthMulticast::of(out), sent.multicast);
  report_traffic(Out::TransmittedEthBroadcast::of(out), sent.broadcast);
  report_traffic(Out::ReceivedEthUnicast::of(out), received.unicast);
  report_traffic(Out::ReceivedEthMulticast::of(out), received.multicast);
  report_traffic(Out::ReceivedEthBroadcast::of(out), received.broadcast);
  const auto take_out = [&](const FrameCounts& counts, Counter unicast, Counter group,
                            Counter bytes) {
    port.set(unicast, less_by(port[unicast], counts.unicast.frames));
    port.set(group, less_by(port[group], counts.multicast.frames + counts.broadcast.frames));
    port.set(bytes, less_by(port[bytes], counts.unicast.bytes + counts.multicast.bytes +
                                             counts.broadcast.bytes));
  };
  take_out(sent, kUnicastXmitPackets, kMulticastXmitPackets, kXmitBytes);
  take_out(received, kUnicastRcvPackets, kMulticastRcvPackets, kRcvBytes);
}

}  // namespace uhca::model
