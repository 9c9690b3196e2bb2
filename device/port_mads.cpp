#include "device/port_mads.h"

#include "base/byte_order.h"
#include "hw/local_smp.h"
#include "ib/subnet.h"

namespace uhca::device {
namespace {

using ib::PortInfo;

// These are values of ibv_port_attr::active_speed.
constexpr u8 kQdr = 4;
constexpr u8 kFdr10 = 8;
constexpr u8 kFdr = 16;

Result<hw::SmpData> query_port_info(hw::Device& device, u8 port) {
  return hw::get_attribute(device, port, UMAD_SM_ATTR_PORT_INFO, port);
}

// An extended speed counts only if the port's capabilities announce it.
bool announces_speed(const ibv_port_attr& port, u32 extended) {
  constexpr u32 kExtendedHdr = 4;
  constexpr u32 kExtendedNdr = 8;
  if ((port.port_cap_flags & IBV_PORT_EXTENDED_SPEEDS_SUP) == 0) return false;
  if (extended == kExtendedHdr) return (port.port_cap_flags2 & IBV_PORT_LINK_SPEED_HDR_SUP) != 0;
  if (extended == kExtendedNdr) return (port.port_cap_flags2 & IBV_PORT_LINK_SPEED_NDR_SUP) != 0;
  return std::has_single_bit(extended);
}

u8 active_speed(hw::Device& device, u8 number, const ibv_port_attr& port, ConstBytes info) {
  const u32 extended = PortInfo::ExtendedSpeedActive::get(info);
  if (announces_speed(port, extended)) return extended * kFdr;
  if (PortInfo::SpeedActive::get(info) != kQdr) return PortInfo::SpeedActive::get(info);
  // FDR10 poses as QDR, except in an attribute of Mellanox's that an agent need not have.
  const auto own = hw::get_attribute(device, number, UMAD_SM_ATTR_MLNX_EXT_PORT_INFO, number);
  return own && (ib::MellanoxPortInfo::SpeedActive::get(*own) & 1) != 0 ? kFdr10 : kQdr;
}

}  // namespace

Result<ibv_port_attr> query_port_by_mad(hw::Device& device, u8 port) {
  const hw::SmpData info = TRY(query_port_info(device, port));
  ibv_port_attr attr{};
  attr.state =
      static_cast<ibv_port_state>(std::min<u32>(PortInfo::State::get(info), IBV_PORT_ACTIVE_DEFER));
  attr.max_mtu = static_cast<ibv_mtu>(std::min<u32>(PortInfo::MtuCap::get(info), IBV_MTU_4096));
  attr.active_mtu =
      static_cast<ibv_mtu>(std::min<u32>(PortInfo::NeighborMtu::get(info), IBV_MTU_4096));
  attr.gid_tbl_len = PortInfo::GuidCap::get(info);
  attr.port_cap_flags = PortInfo::CapabilityMask::get(info);
  attr.bad_pkey_cntr = PortInfo::PkeyViolations::get(info);
  attr.qkey_viol_cntr = PortInfo::QkeyViolations::get(info);
  attr.lid = PortInfo::Lid::get(info);
  attr.sm_lid = PortInfo::SmLid::get(info);
  attr.lmc = PortInfo::Lmc::get(info);
  attr.max_vl_num = PortInfo::VlCap::get(info);
  attr.sm_sl = PortInfo::SmSl::get(info);
  attr.subnet_timeout = PortInfo::SubnetTimeout::get(info);
  attr.init_type_reply = PortInfo::InitTypeReply::get(info);
  attr.phys_state = PortInfo::PhysicalState::get(info);
  if ((attr.port_cap_flags & IBV_PORT_CAP_MASK2_SUP) != 0) {
    attr.port_cap_flags2 = PortInfo::CapabilityMask2::get(info);
  }
  const bool has_two_lanes = (attr.port_cap_flags2 & IBV_PORT_LINK_WIDTH_2X_SUP) != 0;
  attr.active_width = PortInfo::WidthActive::get(info) & (has_two_lanes ? 0x1f : 0xf);
  attr.active_speed = active_speed(device, port, attr, info);
  return attr;
}

Result<std::vector<ibv_gid>> query_gids_by_mad(hw::Device& device, u8 port) {
  const hw::SmpData info = TRY(query_port_info(device, port));
  std::vector<ibv_gid> gids(PortInfo::GuidCap::get(info));
  hw::SmpData block{};
  for (size_t i = 0; i < gids.size(); ++i) {
    const size_t place = i % ib::kGuidsPerBlock;
    if (place == 0) {
      block = TRY(hw::get_attribute(device, port, UMAD_SM_ATTR_GUID_INFO, i / ib::kGuidsPerBlock));
    }
    const u64 guid = load_be<u64>(&block[place * sizeof(u64)]);
    // An entry with no GUID is empty, and so has no prefix either.
    if (guid == 0) continue;
    store_be<u64>(&gids[i].raw[0], PortInfo::GidPrefix::get(info));
    store_be<u64>(&gids[i].raw[sizeof(u64)], guid);
  }
  return gids;
}

Result<std::vector<u16>> query_pkeys_by_mad(hw::Device& device, u8 port, u32 count) {
  std::vector<u16> pkeys;
  for (u32 number = 0; pkeys.size() < count; ++number) {
    const hw::SmpData block = TRY(hw::get_attribute(device, port, UMAD_SM_ATTR_PKEY_TABLE, number));
    for (size_t i = 0; i < ib::kPkeysPerBlock; ++i) {
      pkeys.push_back(load_be<u16>(&block[i * sizeof(u16)]));
    }
  }
  return pkeys;
}

}  // namespace uhca::device
