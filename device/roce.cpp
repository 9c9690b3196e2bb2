#include "device/roce.h"

#include "hw/layout/nic_vport.h"
#include "hw/register.h"
#include "ib/gid.h"
#include "ib/subnet.h"

namespace uhca::device {
namespace {

constexpr u32 kEthernetProtocol = 4;  // PtysReg::ProtoMask

// Linux shows an Ethernet link as the InfiniBand lanes that come nearest to it.
struct LinkMode {
  u32 bits;
  u8 width;  // These two are as ibv_port_attr has them.
  u8 speed;
};
enum : u8 { k1x = 1, k4x = 2, k8x = 4, k2x = 16 };
enum : u8 {
  kAsSdr = 1,
  kAsDdr = 2,
  kAsQdr = 4,
  kAsFdr = 16,
  kAsEdr = 32,
  kAsHdr = 64,
  kAsNdr = 128
};

// The bits are those of PtysReg::EthProtoOper, and then of its ExtEthProtoOper.
constexpr std::array<LinkMode, 7> kOlderModes{{{0x0300'0003, k1x, kAsSdr},
                                               {0x0400'701c, k1x, kAsQdr},
                                               {0x3800'0000, k1x, kAsEdr},
                                               {0x0001'80c0, k4x, kAsQdr},
                                               {0xc004'0000, k1x, kAsHdr},
                                               {0x0000'0100, k4x, kAsFdr},
                                               {0x00f0'0000, k4x, kAsEdr}}};
constexpr std::array<LinkMode, 14> kExtendedModes{{{1 << 0 | 1 << 1, k1x, kAsSdr},
                                                   {1 << 3, k1x, kAsDdr},
                                                   {1 << 4, k1x, kAsQdr},
                                                   {1 << 5, k4x, kAsQdr},
                                                   {1 << 6, k1x, kAsEdr},
                                                   {1 << 7, k2x, kAsEdr},
                                                   {1 << 8, k1x, kAsHdr},
                                                   {1 << 9, k4x, kAsEdr},
                                                   {1 << 10, k2x, kAsHdr},
                                                   {1 << 11, k1x, kAsNdr},
                                                   {1 << 12, k4x, kAsHdr},
                                                   {1 << 13, k2x, kAsNdr},
                                                   {1 << 15, k8x, kAsHdr},
                                                   {1 << 16, k4x, kAsNdr}}};

Result<LinkMode> query_link_mode(hw::Device& device) {
  using hw::PtysReg;
  std::array<u8, PtysReg::kBytes> link{};
  PtysReg::LocalPort::set(link, 1);
  PtysReg::ProtoMask::set(link, kEthernetProtocol);
  TRY(hw::access_register(device, hw::RegisterAccess::kRead, hw::RegisterId::kPtys, link));
  const bool is_extended = PtysReg::ExtEthProtoCapability::get(link) != 0;
  const u32 active =
      is_extended ? PtysReg::ExtEthProtoOper::get(link) : PtysReg::EthProtoOper::get(link);
  using Modes = std::span<const LinkMode>;
  for (const LinkMode& mode : is_extended ? Modes(kExtendedModes) : Modes(kOlderModes)) {
    if ((mode.bits & active) != 0) return mode;
  }
  return LinkMode{0, k4x, kAsQdr};  // Linux says this of a link that is down.
}

std::string describe_gids(const std::vector<ib::RoceAddress>& table) {
  std::string text;
  for (size_t index = 0; index < table.size(); ++index) {
    if (table[index].version != ib::RoceVersion::kV2) continue;
    text += fmt::format("{}{} for {}", text.empty() ? "" : ", ", index,
                        ib::to_string(table[index].gid));
  }
  return text;
}

}  // namespace

Result<ibv_port_attr> query_ethernet_port(hw::Device& device) {
  const hw::EthernetPort& port = device.ethernet();
  const bool is_up = hw::QueryVportStateOut::State::get(
                         TRY(hw::Command<hw::QueryVportStateIn>().run(device))) != 0;
  const hw::Reply vport = TRY(hw::Command<hw::QueryNicVportContextIn>().run(device));
  const LinkMode mode = TRY(query_link_mode(device));

  ibv_port_attr attr{};
  attr.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  attr.phys_state = raw(is_up ? ib::PhysicalState::kLinkUp : ib::PhysicalState::kDisabled);
  attr.max_mtu = IBV_MTU_4096;
  attr.active_mtu = static_cast<ibv_mtu>(ib::path_mtu_within(port.mtu()));
  attr.gid_tbl_len = std::ssize(port.gids());
  attr.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
  attr.qkey_viol_cntr = hw::NicVportContext::QkeyViolationCounter::get(
      hw::QueryNicVportContextOut::NicVportContext::of(vport));
  attr.active_width = mode.width;
  attr.active_speed = mode.speed;
  return attr;
}

Result<std::optional<verbs::RocePeer>> find_evident_peer(hw::Device& device,
                                                         const ibv_ah_attr& address) {
  const std::vector<ib::RoceAddress>& table = device.ethernet().gids();
  const u32 index = address.grh.sgid_index;
  if (index >= table.size())
    return fail(EINVAL, "GID index {} is past the port's table of {}", index, table.size());
  const ib::RoceAddress& own = table[index];
  if (own.is_empty()) {
    return fail(ENODATA, "GID index {} is empty; for RoCE v2 the port has index {}", index,
                describe_gids(table));
  }
  const ib::Gid peer = std::to_array(address.grh.dgid.raw);
  if (peer == ib::Gid{})
    return fail(EINVAL, "the peer's GID is all zeros, and Ethernet has no LID to go by instead");
  const auto found = [&](const ib::Mac& mac, u8 hop_limit) {
    return std::optional(verbs::RocePeer{mac, own.version, hop_limit});
  };
  if (ib::is_group(peer)) return found(ib::mac_of_group(peer), address.grh.hop_limit);
  if (own.version == ib::RoceVersion::kV1 && ib::is_link_local(ib::prefix_of(peer)))
    return found(ib::mac_in(peer), address.grh.hop_limit);
  if (ib::is_ipv4(own.gid) != ib::is_ipv4(peer)) {
    return fail(EINVAL,
                "GID index {} has {} and the peer has {}, of which only one is IPv4; for RoCE v2 "
                "the port has index {}",
                index, ib::to_string(own.gid), ib::to_string(peer), describe_gids(table));
  }
  if (std::ranges::count(table, peer, &ib::RoceAddress::gid) != 0)
    return found(own.mac, ib::kUsualHopLimit);
  return std::nullopt;
}

}  // namespace uhca::device
