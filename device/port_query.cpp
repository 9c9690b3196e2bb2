#include "device/port_query.h"

#include <algorithm>
#include <bit>

#include "base/byte_order.h"
#include "device/port_mads.h"
#include "device/roce.h"
#include "hw/command.h"
#include "hw/layout/caps.h"
#include "hw/layout/port.h"
#include "hw/local_smp.h"
#include "hw/register.h"
#include "ib/subnet.h"

namespace uhca::device {
namespace {

constexpr u32 kInfiniBandProtocol = 1;  // PtysReg::ProtoMask

struct LaneSpeed {
  const char* name;
  u32 rate;  // in units of 100 Mb/s
};

// Both by the number of the bit that is set in active_speed or active_width.
constexpr std::array<LaneSpeed, 9> kLaneSpeeds{{{"SDR", 25},
                                                {"DDR", 50},
                                                {"QDR", 100},
                                                {"FDR10", 100},
                                                {"FDR", 140},
                                                {"EDR", 250},
                                                {"HDR", 500},
                                                {"NDR", 1000},
                                                {"XDR", 2000}}};
// ibv_port_attr::active_speed has eight bits, so Linux gives NDR there for XDR too.
constexpr u32 kNdrSpeed = 128;
constexpr u32 kXdrSpeed = 256;
constexpr std::array<u32, 5> kLaneCounts{1, 4, 8, 12, 2};

template <class Table>
auto by_bit(const Table& table, u32 mask) {
  const size_t bit = std::countr_zero(mask);
  return table[bit < table.size() ? bit : 0];
}

// PTYS has a bit for each of 1x, 2x, 4x, 8x and 12x, in that order.
u8 verbs_width(u32 ptys_width) { return by_bit(std::array<u8, 5>{1, 16, 2, 4, 8}, ptys_width); }

ibv_mtu verbs_mtu(u32 bytes) {
  return static_cast<ibv_mtu>(std::bit_width(std::clamp(bytes, 256U, 4096U)) - 8);
}

u32 gid_table_size(const hw::DeviceInfo& info) {
  return 8U << std::min(hw::CmdHcaCap::GidTableSize::get(info.general_caps), 4U);
}

u32 pkey_table_size(const hw::DeviceInfo& info) {
  if (info.is_ethernet()) return 1;
  return 128U << std::min(hw::CmdHcaCap::PkeyTableSize::get(info.general_caps), 5U);
}

Result<> check_port(const hw::Device& device, u8 port) {
  const u8 count = device.info().port_count;
  if (port == 0 || port > count) return fail(EINVAL, "no port {}: the device has {}", port, count);
  return {};
}

// A command about one port. That of a one-port device leaves the number out.
template <class In>
hw::Command<In> port_command(const hw::Device& device, u8 port) {
  return hw::Command<In>().template set<typename In::PortNum>(device.info().port_count > 1 ? port
                                                                                           : 0);
}

// `contents` selects what to read.
template <size_t Size>
Result<std::array<u8, Size>> read_register(hw::Device& device, hw::RegisterId id,
                                           std::array<u8, Size> contents) {
  TRY(hw::access_register(device, hw::RegisterAccess::kRead, id, contents));
  return contents;
}

template <class Register>
std::array<u8, Register::kBytes> port_register(u8 port) {
  std::array<u8, Register::kBytes> contents{};
  Register::LocalPort::set(contents, port);
  return contents;
}

Result<std::array<u8, hw::PtysReg::kBytes>> query_link(hw::Device& device, u8 port) {
  auto protocol = port_register<hw::PtysReg>(port);
  hw::PtysReg::ProtoMask::set(protocol, kInfiniBandProtocol);
  return read_register(device, hw::RegisterId::kPtys, protocol);
}

bool runs_at_xdr(hw::Device& device, u8 port) {
  if (device.info().has_virtual_ports()) {
    const auto link = query_link(device, port);
    return link && hw::PtysReg::IbProtoOper::get(*link) == kXdrSpeed;
  }
  const auto info = hw::get_attribute(device, port, UMAD_SM_ATTR_PORT_INFO, port);
  return info && ib::PortInfo::ExtendedSpeed2Active::get(*info) == 1;
}

Result<ibv_port_attr> query_virtual_port(hw::Device& device, u8 port) {
  using namespace hw;
  using Vport = HcaVportContext;
  const hw::Reply reply = TRY(port_command<QueryHcaVportContextIn>(device, port).run(device));
  const ConstBytes vport = QueryHcaVportContextOut::HcaVportContext::of(reply);
  const auto link = TRY(query_link(device, port));
  const auto mtu = TRY(read_register(device, RegisterId::kPmtu, port_register<PmtuReg>(port)));
  const auto lanes = TRY(read_register(device, RegisterId::kPvlc, port_register<PvlcReg>(port)));

  ibv_port_attr attr{};
  attr.state = static_cast<ibv_port_state>(
      std::min<u32>(Vport::VportState::get(vport), IBV_PORT_ACTIVE_DEFER));
  attr.max_mtu = verbs_mtu(PmtuReg::MaxMtu::get(mtu));
  attr.active_mtu = verbs_mtu(PmtuReg::OperMtu::get(mtu));
  attr.gid_tbl_len = gid_table_size(device.info());
  attr.port_cap_flags = Vport::CapMask1::get(vport);
  attr.bad_pkey_cntr = Vport::PkeyViolationCounter::get(vport);
  attr.qkey_viol_cntr = Vport::QkeyViolationCounter::get(vport);
  attr.lid = Vport::Lid::get(vport);
  attr.sm_lid = Vport::SmLid::get(vport);
  attr.lmc = Vport::Lmc::get(vport);
  attr.max_vl_num = PvlcReg::VlHwCap::get(lanes);
  attr.sm_sl = Vport::SmSl::get(vport);
  attr.subnet_timeout = Vport::SubnetTimeout::get(vport);
  attr.init_type_reply = Vport::InitTypeReply::get(vport);
  attr.active_width = verbs_width(PtysReg::IbLinkWidthOper::get(link));
  attr.active_speed = std::min<u32>(PtysReg::IbProtoOper::get(link), kNdrSpeed);
  attr.phys_state = Vport::PortPhysicalState::get(vport);
  if ((attr.port_cap_flags & IBV_PORT_CAP_MASK2_SUP) != 0) {
    attr.port_cap_flags2 = Vport::CapMask2::get(vport);
  }
  return attr;
}

}  // namespace

Result<ibv_port_attr> query_port(hw::Device& device, u8 port) {
  TRY(check_port(device, port));
  const hw::DeviceInfo& info = device.info();
  ibv_port_attr attr = TRY(info.is_ethernet()         ? query_ethernet_port(device)
                           : info.has_virtual_ports() ? query_virtual_port(device, port)
                                                      : query_port_by_mad(device, port));
  attr.max_msg_sz = 1U << hw::CmdHcaCap::LogMaxMsg::get(info.general_caps);
  attr.pkey_tbl_len = pkey_table_size(info);
  attr.link_layer = info.is_ethernet() ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  attr.flags = info.requires_grh(port) ? IBV_QPF_GRH_REQUIRED : 0;
  return attr;
}

// This and the next ask for one entry at a time, since Linux never asks for a whole table.
Result<std::vector<ibv_gid>> query_gids(hw::Device& device, u8 port) {
  using In = hw::QueryHcaVportGidIn;
  TRY(check_port(device, port));
  std::vector<ibv_gid> gids;
  if (device.info().is_ethernet()) {
    for (const ib::RoceAddress& entry : device.ethernet().gids())
      gids.push_back(from_bytes<ibv_gid>(entry.gid));
    return gids;
  }
  if (!device.info().has_virtual_ports()) return query_gids_by_mad(device, port);
  while (gids.size() < gid_table_size(device.info())) {
    const hw::Reply reply = TRY(
        port_command<In>(device, port).set<In::GidIndex>(gids.size()).run(device, sizeof(ibv_gid)));
    gids.push_back(from_bytes<ibv_gid>(In::Out::Gid::of(reply)));
  }
  return gids;
}

Result<std::vector<u16>> query_pkeys(hw::Device& device, u8 port) {
  using In = hw::QueryHcaVportPkeyIn;
  TRY(check_port(device, port));
  if (device.info().is_ethernet()) return std::vector{ib::kDefaultPkey};
  const u32 count = pkey_table_size(device.info());
  if (!device.info().has_virtual_ports()) return query_pkeys_by_mad(device, port, count);
  std::vector<u16> pkeys;
  while (pkeys.size() < count) {
    const hw::Reply reply = TRY(
        port_command<In>(device, port).set<In::PkeyIndex>(pkeys.size()).run(device, sizeof(u32)));
    pkeys.push_back(load_be<u32>(In::Out::Pkey::of(reply).data()));
  }
  return pkeys;
}

Result<std::string> query_node_description(hw::Device& device) {
  const hw::SmpData text =
      TRY(device.info().has_virtual_ports() || device.info().is_ethernet()
              ? read_register(device, hw::RegisterId::kNodeDescription, hw::SmpData{})
              : hw::get_attribute(device, 1, UMAD_SM_ATTR_NODE_DESC));
  return std::string(text.begin(), std::ranges::find(text, 0));
}

Result<std::vector<std::pair<std::string_view, u64>>> query_counters(hw::Device& device, u8 port) {
  using namespace hw;
  using Errors = IbPortCntrsGrpDataLayout;
  using Out = QueryVportCounterOut;
  TRY(check_port(device, port));
  const hw::Reply traffic = TRY(port_command<QueryVportCounterIn>(device, port).run(device));
  auto group = port_register<PpcntReg>(port);
  PpcntReg::Grp::set(group, kInfiniBandPortCounters);
  const auto counters = TRY(read_register(device, RegisterId::kPpcnt, group));
  const ConstBytes errors = PpcntReg::CounterSet::of(counters);

  const ConstBytes unicast_in = Out::ReceivedIbUnicast::of(traffic);
  const ConstBytes unicast_out = Out::TransmittedIbUnicast::of(traffic);
  const ConstBytes multicast_in = Out::ReceivedIbMulticast::of(traffic);
  const ConstBytes multicast_out = Out::TransmittedIbMulticast::of(traffic);
  const auto packets = TrafficCounter::Packets::get;
  const auto octets = TrafficCounter::Octets::get;
  return std::vector<std::pair<std::string_view, u64>>{
      {"port_rcv_data", (octets(unicast_in) + octets(multicast_in)) / 4},
      {"port_xmit_data", (octets(unicast_out) + octets(multicast_out)) / 4},
      {"port_rcv_packets", packets(unicast_in) + packets(multicast_in)},
      {"port_xmit_packets", packets(unicast_out) + packets(multicast_out)},
      {"unicast_rcv_packets", packets(unicast_in)},
      {"unicast_xmit_packets", packets(unicast_out)},
      {"multicast_rcv_packets", packets(multicast_in)},
      {"multicast_xmit_packets", packets(multicast_out)},
      {"symbol_error", Errors::SymbolErrorCounter::get(errors)},
      {"link_error_recovery", Errors::LinkErrorRecoveryCounter::get(errors)},
      {"link_downed", Errors::LinkDownedCounter::get(errors)},
      {"port_rcv_errors", Errors::PortRcvErrors::get(errors)},
      {"port_rcv_remote_physical_errors", Errors::PortRcvRemotePhysicalErrors::get(errors)},
      {"port_rcv_switch_relay_errors", Errors::PortRcvSwitchRelayErrors::get(errors)},
      {"port_xmit_discards", Errors::PortXmitDiscards::get(errors)},
      {"port_xmit_constraint_errors", Errors::PortXmitConstraintErrors::get(errors)},
      {"port_rcv_constraint_errors", Errors::PortRcvConstraintErrors::get(errors)},
      {"local_link_integrity_errors", Errors::LinkOverrunErrors::get(errors) >> 4},
      {"excessive_buffer_overrun_errors", Errors::LinkOverrunErrors::get(errors) & 0xf},
      {"VL15_dropped", Errors::Vl15Dropped::get(errors)},
      {"port_xmit_wait", Errors::PortXmitWait::get(errors)},
  };
}

std::string describe_link_rate(hw::Device& device, u8 port, const ibv_port_attr& attr) {
  const bool is_xdr = attr.active_speed == kNdrSpeed &&
                      (attr.port_cap_flags2 & ib::kHasXdr) == ib::kHasXdr &&
                      runs_at_xdr(device, port);
  const LaneSpeed speed = by_bit(kLaneSpeeds, is_xdr ? kXdrSpeed : attr.active_speed);
  const u32 lanes = by_bit(kLaneCounts, attr.active_width);
  // This is in units of 100 Mb/s, as Linux computes it for the port's `rate` file.
  const u32 rate = speed.rate * lanes;
  return fmt::format("{}{} Gb/sec ({}X {})", rate / 10, rate % 10 != 0 ? ".5" : "", lanes,
                     speed.name);
}

}  // namespace uhca::device
