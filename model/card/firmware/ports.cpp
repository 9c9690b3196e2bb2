// MAD_IFC, the virtual port and the access registers. The port's own agents hold all the state.
#include <algorithm>
#include <bit>

#include "base/byte_order.h"
#include "hw/layout/port.h"
#include "ib/mad.h"
#include "ib/subnet.h"
#include "model/card/firmware/ethernet_port.h"

namespace uhca::model {
namespace {

using ib::PortInfo;
using SmpAttribute = std::array<u8, ib::Smp::Data::kWidth / 8>;

Checked<PortId> port_id(const Firmware& firmware, u32 number) {
  return firmware.adapter.function().port(TRY(valid_port(firmware, number)));
}

// A driver may leave the port number at zero, which means the first port.
template <class In>
Checked<PortId> vport_id(const Firmware& firmware, ConstBytes in) {
  TRY(must_be_zero("other_vport", In::OtherVport::get(in)));
  return port_id(firmware, std::max(In::PortNum::get(in), 1U));
}

// A card keeps a port's settings either in its virtual port or with its subnet management agent.
Checked<> require_ib_virt(const Firmware& firmware, bool wanted = true) {
  if (firmware.quirks.ib_virt() == wanted) return {};
  return refuse(hw::Status::kBadOpcode, "this is for a card {} ib_virt",
                wanted ? "with" : "without");
}

// These are the bits of the port's capability mask that stand for the host's own services.
u32 host_capability_bits(const Firmware& firmware) {
  constexpr u32 kAgents = 0x009b'0000;  // The CM, SNMP, devices, vendors' classes and booting.
  return kAgents | (firmware.quirks.has_smi() ? ib::kIsSm : 0);
}

SmpAttribute ask_agent(Firmware& firmware, PortId port, u16 attribute, u32 modifier = 0) {
  ib::MadBuffer mad{};
  ib::make_smp_get(mad, attribute, modifier);
  firmware.network.local_mad(port, mad, {.ignore_mkey = true});
  return from_bytes<SmpAttribute>(ib::Smp::Data::of(mad));
}

SmpAttribute port_info_of(Firmware& firmware, PortId port) {
  return ask_agent(firmware, port, UMAD_SM_ATTR_PORT_INFO, port.number);
}

// Returns the entry of a table that `index` names, or all entries if it is 0xffff.
template <class Entry, size_t N>
Checked<std::span<const Entry>> table_entries(const std::array<Entry, N>& table, u32 index,
                                              size_t room) {
  if (index != 0xffff) TRY(at_most("the index", index, N - 1));
  const std::span<const Entry> whole(table);
  const auto entries = index == 0xffff ? whole : whole.subspan(index, 1);
  if (room >= entries.size()) return entries;
  return refuse(hw::Status::kBadOutputLength, "the reply has room for {} entries of {}", room,
                entries.size());
}

// Error counters stop at their largest value.
template <class F>
void report_counter(Bytes to, const PortCounters& counters, Counter counter) {
  F::set(to, std::min(counters[counter], F::kMax));
}

Checked<> read_port_counters(Firmware& firmware, PortId port, Bytes contents) {
  using Group = hw::IbPortCntrsGrpDataLayout;
  TRY(must_be("grp", hw::PpcntReg::Grp::get(contents), hw::kInfiniBandPortCounters));
  TRY(must_be_zero("clr", hw::PpcntReg::Clr::get(contents)));
  const PortCounters all = firmware.network.counters(port);
  const Bytes set = hw::PpcntReg::CounterSet::of(contents);
  report_counter<Group::SymbolErrorCounter>(set, all, Counter::kSymbolErrors);
  report_counter<Group::LinkErrorRecoveryCounter>(set, all, Counter::kLinkErrorRecoveries);
  report_counter<Group::LinkDownedCounter>(set, all, Counter::kLinkDowned);
  report_counter<Group::PortRcvErrors>(set, all, Counter::kRcvErrors);
  report_counter<Group::PortRcvRemotePhysicalErrors>(set, all, Counter::kRcvRemotePhysicalErrors);
  report_counter<Group::PortRcvSwitchRelayErrors>(set, all, Counter::kRcvSwitchRelayErrors);
  report_counter<Group::PortXmitDiscards>(set, all, Counter::kXmitDiscards);
  report_counter<Group::PortXmitConstraintErrors>(set, all, Counter::kXmitConstraintErrors);
  report_counter<Group::PortRcvConstraintErrors>(set, all, Counter::kRcvConstraintErrors);
  report_counter<Group::Vl15Dropped>(set, all, Counter::kVl15Dropped);
  report_counter<Group::PortXmitWait>(set, all, Counter::kXmitWait);
  // Two counters of four bits share this field.
  const auto nibble = [&](Counter counter) { return std::min<u64>(all[counter], 0xf); };
  Group::LinkOverrunErrors::set(
      set, nibble(Counter::kLocalLinkIntegrityErrors) << 4 | nibble(Counter::kBufferOverruns));
  return {};
}

// PTYS has one bit for each speed: SDR, DDR, QDR, FDR10, and then the extended ones.
u32 speed_bit(ConstBytes info, ConstBytes mellanox_info) {
  if (const u32 xdr = PortInfo::ExtendedSpeed2Active::get(info)) return xdr << 8;
  if (const u32 extended = PortInfo::ExtendedSpeedActive::get(info)) return extended << 4;
  if (const u32 fdr10 = ib::MellanoxPortInfo::SpeedActive::get(mellanox_info)) return fdr10 << 3;
  return PortInfo::SpeedActive::get(info);
}

Checked<> read_port_register(Firmware& firmware, hw::RegisterId id, Bytes contents, size_t bytes) {
  TRY(register_size(contents, bytes));
  // Every port register has the port's number where PCAP has it.
  const PortId port = TRY(port_id(firmware, hw::PcapReg::LocalPort::get(contents)));
  const SmpAttribute info = port_info_of(firmware, port);
  if (id == hw::RegisterId::kPmtu) {
    hw::PmtuReg::MaxMtu::set(contents, ib::mtu_bytes(PortInfo::MtuCap::get(info)));
    hw::PmtuReg::AdminMtu::set(contents, ib::mtu_bytes(PortInfo::MtuCap::get(info)));
    hw::PmtuReg::OperMtu::set(contents, ib::mtu_bytes(PortInfo::NeighborMtu::get(info)));
  } else if (id == hw::RegisterId::kPtys) {
    // PortInfo's bits are in the order 1x, 4x, 8x, 12x, 2x, and PTYS's 1x, 2x, 4x, 8x, 12x.
    const u32 width = PortInfo::WidthActive::get(info);
    hw::PtysReg::IbLinkWidthOper::set(contents, width == 1 ? 1 : width == 16 ? 2 : width << 1);
    const SmpAttribute own = ask_agent(firmware, port, UMAD_SM_ATTR_MLNX_EXT_PORT_INFO);
    hw::PtysReg::IbProtoOper::set(contents, speed_bit(info, own));
  } else if (id == hw::RegisterId::kPvlc) {
    hw::PvlcReg::VlHwCap::set(contents, PortInfo::VlCap::get(info));
  } else {
    return read_port_counters(firmware, port, contents);
  }
  return {};
}

void state_timeouts(Bytes contents) {
  using hw::DtorReg;
  const auto seconds = [](Bytes timeout, u32 count) {
    hw::DefaultTimeout::ToMultiplier::set(timeout, 1);
    hw::DefaultTimeout::ToValue::set(timeout, count);
  };
  seconds(DtorReg::PcieToggleTo::of(contents), 2);
  seconds(DtorReg::HealthPollTo::of(contents), 2);
  seconds(DtorReg::FullCrdumpTo::of(contents), 60);
  seconds(DtorReg::FwResetTo::of(contents), 60);
  seconds(DtorReg::FlushOnErrTo::of(contents), 2);
  seconds(DtorReg::PciSyncUpdateTo::of(contents), 2);
  seconds(DtorReg::TearDownTo::of(contents), 10);
  seconds(DtorReg::FsmReactivateTo::of(contents), 5);
  seconds(DtorReg::ReclaimPagesTo::of(contents), 5);
  seconds(DtorReg::ReclaimVfsPagesTo::of(contents), 120);
}

// An Ethernet port has InfiniBand's group of counters too, which Linux shows for RoCE.
bool is_for_ethernet_port(const Firmware& firmware, hw::RegisterId id, ConstBytes contents) {
  constexpr u32 kPortRegisters = 0x50;  // This is the high byte of their numbers.
  return firmware.quirks.ethernet && raw(id) >> 8 == kPortRegisters &&
         (id != hw::RegisterId::kPpcnt ||
          hw::PpcntReg::Grp::get(contents) != hw::kInfiniBandPortCounters);
}

Checked<> read_firmware_register(Firmware& firmware, hw::RegisterId id, Bytes contents) {
  if (is_for_ethernet_port(firmware, id, contents))
    return read_ethernet_register(firmware, id, contents);
  switch (id) {
    case hw::RegisterId::kPmtu:
    case hw::RegisterId::kPvlc:
      return read_port_register(firmware, id, contents, hw::PmtuReg::kBytes);
    case hw::RegisterId::kPtys:
      return read_port_register(firmware, id, contents, hw::PtysReg::kBytes);
    case hw::RegisterId::kPpcnt:
      return read_port_register(firmware, id, contents, hw::PpcntReg::kBytes);
    case hw::RegisterId::kDtor:
      if (!firmware.quirks.states_timeouts()) break;
      TRY(register_size(contents, hw::DtorReg::kBytes));
      state_timeouts(contents);
      return {};
    case hw::RegisterId::kNodeDescription:
      if (!firmware.quirks.ethernet) TRY(require_ib_virt(firmware));
      TRY(register_size(contents, hw::kNodeDescriptionBytes));
      std::ranges::copy(ask_agent(firmware, TRY(port_id(firmware, 1)), UMAD_SM_ATTR_NODE_DESC),
                        contents.begin());
      return {};
    case hw::RegisterId::kMtmp:
      TRY(register_size(contents, hw::MtmpReg::kBytes));
      if (firmware.network.read_register(firmware.adapter.node(), raw(id), contents) ==
          ib::RegisterStatus::kOk) {
        return {};
      }
      return refuse(hw::Status::kBadParameter, "sensor_index {} names no sensor",
                    hw::MtmpReg::SensorIndex::get(contents));
    default:
      break;
  }
  return refuse(hw::Status::kBadParameter, "there is no register {:#x} to read", raw(id));
}

Checked<> write_firmware_register(Firmware& firmware, hw::RegisterId id, ConstBytes contents) {
  if (is_for_ethernet_port(firmware, id, contents))
    return write_ethernet_register(firmware, id, contents);
  if (id == hw::RegisterId::kPcap) {
    TRY(require_ib_virt(firmware, false));
    TRY(register_size(contents, hw::PcapReg::kBytes));
    firmware.network.set_capability_mask(
        TRY(port_id(firmware, hw::PcapReg::LocalPort::get(contents))),
        load_be<u32>(hw::PcapReg::PortCapabilityMask::of(contents).data()));
    return {};
  }
  if (id == hw::RegisterId::kNodeDescription) {
    TRY(register_size(contents, hw::kNodeDescriptionBytes));
    const auto* text = reinterpret_cast<const char*>(contents.data());
    firmware.network.set_description(firmware.adapter.node(),
                                     {text, strnlen(text, hw::kNodeDescriptionBytes)});
    return {};
  }
  // Linux writes this on a physical function, and rdma-core's VFIO driver on any.
  if (id == hw::RegisterId::kHostEndianness) {
    TRY(register_size(contents, hw::kHostEndiannessBytes));
    const u32 native = std::endian::native == std::endian::big ? 0x80 : 0;
    return must_be("the host's endianness", contents[0], native);
  }
  return refuse(hw::Status::kBadParameter, "there is no register {:#x} to write", raw(id));
}

}  // namespace

Checked<> Firmware::mad_ifc(Exchange command) {
  using In = hw::MadIfcIn;
  const PortId port = TRY(port_id(*this, In::Port::get(command.in)));
  const Bytes mad = hw::MadIfcOut::ResponseMadPacket::of(command.out);
  std::ranges::copy(In::Mad::of(command.in), mad.begin());
  const u32 mad_class = ib::MadHeader::Class::get(mad);
  if (!quirks.has_smi() && ib::is_smp_class(mad_class)) {
    return refuse(hw::Status::kBadOpcode, "a virtual function has no subnet management interface");
  }
  if (quirks.virtual_function && mad_class == UMAD_CLASS_PERF_MGMT) {
    return refuse(hw::Status::kBadOpcode, "a virtual function has no performance agent");
  }
  const bool expects_reply = ib::MadHeader::Method::get(mad) != UMAD_METHOD_TRAP_REPRESS;
  const LocalMadOptions options{
      .ignore_mkey = (In::OpMod::get(command.in) & hw::kMadIgnoreMkey) != 0,
      .ignore_bkey = (In::OpMod::get(command.in) & hw::kMadIgnoreBkey) != 0,
      .slid = static_cast<Lid>(In::RemoteLid::get(command.in))};
  if (network.local_mad(port, mad, options) || !expects_reply) return {};
  return refuse(hw::Status::kBadPacket, "the port's agents discarded the MAD");
}

Checked<> Firmware::query_vport_context(Exchange command) {
  using Vport = hw::HcaVportContext;
  const PortId port = TRY(vport_id<hw::QueryHcaVportContextIn>(*this, command.in));
  const SmpAttribute node = ask_agent(*this, port, UMAD_SM_ATTR_NODE_INFO);
  const SmpAttribute info = port_info_of(*this, port);
  const Bytes vport = hw::QueryHcaVportContextOut::HcaVportContext::of(command.out);
  Vport::SystemImageGuid::set(vport, ib::NodeInfo::SystemImageGuid::get(node));
  Vport::NodeGuid::set(vport, ib::NodeInfo::NodeGuid::get(node));
  // Linux 6.12 asks every card for these two, and only one with ib_virt for the rest.
  if (!quirks.ib_virt()) return {};
  Vport::HasSmi::set(vport, quirks.has_smi());
  Vport::GrhRequired::set(vport, quirks.requires_grh);
  Vport::PortGuid::set(vport, ib::NodeInfo::PortGuid::get(node));
  Vport::CapMask1FieldSelect::set(vport, host_capability_bits(*this));
  Vport::PortPhysicalState::set(vport, PortInfo::PhysicalState::get(info));
  Vport::PortState::set(vport, PortInfo::State::get(info));
  Vport::VportState::set(vport, PortInfo::State::get(info));
  Vport::CapMask1::set(vport, PortInfo::CapabilityMask::get(info));
  Vport::CapMask2::set(vport, PortInfo::CapabilityMask2::get(info));
  Vport::Lid::set(vport, PortInfo::Lid::get(info));
  Vport::Lmc::set(vport, PortInfo::Lmc::get(info));
  Vport::InitTypeReply::set(vport, PortInfo::InitTypeReply::get(info));
  Vport::SubnetTimeout::set(vport, PortInfo::SubnetTimeout::get(info));
  Vport::SmLid::set(vport, PortInfo::SmLid::get(info));
  Vport::SmSl::set(vport, PortInfo::SmSl::get(info));
  Vport::QkeyViolationCounter::set(vport, PortInfo::QkeyViolations::get(info));
  Vport::PkeyViolationCounter::set(vport, PortInfo::PkeyViolations::get(info));
  return {};
}

Checked<> Firmware::modify_vport_context(Exchange command) {
  TRY(require_ib_virt(*this));
  const PortId port = TRY(vport_id<hw::ModifyHcaVportContextIn>(*this, command.in));
  const ConstBytes vport = hw::ModifyHcaVportContextIn::HcaVportContext::of(command.in);
  TRY(must_be_zero("field_select", hw::HcaVportContext::FieldSelect::get(vport)));
  const u32 select = hw::HcaVportContext::CapMask1FieldSelect::get(vport);
  if (const u32 fixed = select & ~host_capability_bits(*this); fixed != 0) {
    return refuse(hw::Status::kBadParameter, "capabilities {:#x} are not the host's to change",
                  fixed);
  }
  const u32 mask = PortInfo::CapabilityMask::get(port_info_of(*this, port));
  network.set_capability_mask(
      port, (mask & ~select) | (hw::HcaVportContext::CapMask1::get(vport) & select));
  return {};
}

Checked<> Firmware::query_vport_gid(Exchange command) {
  using In = hw::QueryHcaVportGidIn;
  TRY(require_ib_virt(*this));
  const HostPort port = network.host_port(TRY(vport_id<In>(*this, command.in)));
  const Bytes list = hw::QueryHcaVportGidOut::Gid::of(command.out);
  const auto gids =
      TRY(table_entries(port.gids, In::GidIndex::get(command.in), list.size() / sizeof(Gid)));
  std::memcpy(list.data(), gids.data(), gids.size_bytes());
  hw::QueryHcaVportGidOut::GidsNum::set(command.out, gids.size());
  return {};
}

Checked<> Firmware::query_vport_pkey(Exchange command) {
  using In = hw::QueryHcaVportPkeyIn;
  if (quirks.ethernet) {
    TRY(must_be_zero("pkey_index", In::PkeyIndex::get(command.in)));
  } else {
    TRY(require_ib_virt(*this));
  }
  const HostPort port = network.host_port(TRY(vport_id<In>(*this, command.in)));
  const Bytes list = hw::QueryHcaVportPkeyOut::Pkey::of(command.out);
  const auto pkeys =
      TRY(table_entries(port.pkeys, In::PkeyIndex::get(command.in), list.size() / sizeof(u32)));
  for (size_t i = 0; i < pkeys.size(); ++i) store_be<u32>(&list[i * sizeof(u32)], pkeys[i]);
  return {};
}

Checked<> Firmware::query_vport_counter(Exchange command) {
  using Out = hw::QueryVportCounterOut;
  using hw::TrafficCounter;
  TRY(must_be_zero("clear", hw::QueryVportCounterIn::Clear::get(command.in)));
  PortCounters all = network.counters(TRY(vport_id<hw::QueryVportCounterIn>(*this, command.in)));
  if (quirks.ethernet) report_frame_counts(*this, all, command.out);
  // The port does not count multicast bytes apart, so all of them show as unicast.
  const Bytes received = Out::ReceivedIbUnicast::of(command.out);
  const Bytes sent = Out::TransmittedIbUnicast::of(command.out);
  TrafficCounter::Octets::set(received, all[Counter::kRcvBytes]);
  TrafficCounter::Octets::set(sent, all[Counter::kXmitBytes]);
  TrafficCounter::Packets::set(received, all[Counter::kUnicastRcvPackets]);
  TrafficCounter::Packets::set(sent, all[Counter::kUnicastXmitPackets]);
  TrafficCounter::Packets::set(Out::ReceivedIbMulticast::of(command.out),
                               all[Counter::kMulticastRcvPackets]);
  TrafficCounter::Packets::set(Out::TransmittedIbMulticast::of(command.out),
                               all[Counter::kMulticastXmitPackets]);
  return {};
}

Checked<> Firmware::access_register(Exchange command) {
  using In = hw::AccessRegisterIn;
  const ConstBytes given = In::RegisterData::of(command.in);
  const Bytes answer = hw::AccessRegisterOut::RegisterData::of(command.out);
  if (answer.size() < given.size()) {
    return refuse(hw::Status::kBadOutputLength, "the reply is too short for the register");
  }
  std::ranges::copy(given, answer.begin());
  const auto id = static_cast<hw::RegisterId>(In::RegisterId::get(command.in));
  const u32 access = In::OpMod::get(command.in);
  TRY(at_most("op_mod", access, raw(hw::RegisterAccess::kRead)));
  return access == raw(hw::RegisterAccess::kRead)
             ? read_firmware_register(*this, id, answer.first(given.size()))
             : write_firmware_register(*this, id, given);
}

}  // namespace uhca::model
