#include "hw/control/ethernet_port.h"

#include "hw/layout/nic_vport.h"
#include "hw/layout/products.h"
#include "hw/register.h"

namespace uhca::hw {
namespace {

using VportChange = Command<ModifyNicVportContextIn>;

// An index has eight bits in a QP's context.
constexpr u32 kMostGids = 256;
constexpr u8 kInlineNothing = 0;
constexpr u8 kInlineEthernetHeader = 1;

Bytes context_in(VportChange& change) {
  return change.section<ModifyNicVportContextIn::NicVportContext>();
}

template <class Selector>
VportChange vport_change(size_t listed_addresses = 0) {
  VportChange change(listed_addresses * MacAddressLayout::kBytes);
  Selector::set(change.section<ModifyNicVportContextIn::FieldSelect>(), true);
  return change;
}

void put_mac(Bytes layout, const ib::Mac& mac) {
  MacAddressLayout::MacAddr4732::set(layout, ib::number_of(mac) >> 32);
  MacAddressLayout::MacAddr310::set(layout, ib::number_of(mac));
}

}  // namespace

Result<> read_nic_vport(CommandChannel& commands, DeviceInfo& info) {
  const Reply reply = TRY(Command<QueryNicVportContextIn>().run(commands));
  const ConstBytes vport = QueryNicVportContextOut::NicVportContext::of(reply);
  const ConstBytes mac = NicVportContext::PermanentAddress::of(vport);
  info.node_guid = Guid{NicVportContext::NodeGuid::get(vport)};
  info.system_image_guid = Guid{NicVportContext::SystemImageGuid::get(vport)};
  info.ports_needing_grh = 1 << 1;
  info.mac = ib::mac_numbered(u64{MacAddressLayout::MacAddr4732::get(mac)} << 32 |
                              MacAddressLayout::MacAddr310::get(mac));
  // A virtual function whose host has given it no MAC makes one up, as under Linux.
  if (info.mac == ib::Mac{}) {
    arc4random_buf(info.mac.data(), info.mac.size());
    info.mac[0] = (info.mac[0] & 0xfc) | 2;
  }
  const auto rule = static_cast<InlineModeRule>(
      PerProtocolNetworkingOffloadCaps::WqeInlineMode::get(info.offload_caps));
  info.inline_mode = rule == InlineModeRule::kVportContext
                         ? NicVportContext::MinWqeInlineMode::get(vport)
                     : rule == InlineModeRule::kNotRequired ? kInlineNothing
                                                            : kInlineEthernetHeader;
  return {};
}

bool EthernetPort::is_virtual_function() const {
  return hw::is_virtual_function(kMellanoxPciVendor, info_.pci_device);
}

Result<> EthernetPort::start() {
  std::array<u8, PmtuReg::kBytes> limits{};
  PmtuReg::LocalPort::set(limits, 1);
  TRY(access_register(commands_, RegisterAccess::kRead, RegisterId::kPmtu, limits));
  most_mtu_ = PmtuReg::MaxMtu::get(limits) - ib::kFrameOverheadBytes;
  TRY(set_mtu(ib::kUsualEthernetMtu));
  TRY(take_frames());
  TRY(enable_roce(true));
  gids_.resize(std::min(RoceCap::RoceAddressTableSize::get(info_.roce_caps), kMostGids));
  TRY(set_addresses({}, std::nullopt));

  std::array<u8, PaosReg::kBytes> status{};
  PaosReg::LocalPort::set(status, 1);
  PaosReg::AdminStatus::set(status, PortStatus::kUp);
  PaosReg::Ase::set(status, true);
  const Result<> raised =
      access_register(commands_, RegisterAccess::kWrite, RegisterId::kPaos, status);
  // The link is not a virtual function's to change, and Linux ignores a refusal too.
  return is_virtual_function() ? Result<>() : raised;
}

// The manager of the card's own switch has the port's table of MACs to fill too.
Result<> EthernetPort::take_frames() {
  if (CmdHcaCap::EswitchManager::get(info_.general_caps) != 0) {
    Command<SetL2TableEntryIn> entry;
    put_mac(entry.section<SetL2TableEntryIn::MacAddress>(), info_.mac);
    TRY(entry.perform(commands_));
  }
  VportChange list = vport_change<ModifyNicVportFieldSelect::AddressesList>(1);
  NicVportContext::AllowedListType::set(context_in(list), AddressList::kUnicast);
  NicVportContext::AllowedListSize::set(context_in(list), 1);
  put_mac(list.tail(), info_.mac);
  TRY(list.perform(commands_));

  VportChange groups = vport_change<ModifyNicVportFieldSelect::Promisc>();
  NicVportContext::PromiscMc::set(context_in(groups), true);
  return groups.perform(commands_);
}

Result<> EthernetPort::enable_roce(bool enabled) {
  VportChange change = vport_change<ModifyNicVportFieldSelect::RoceEn>();
  NicVportContext::RoceEn::set(context_in(change), enabled);
  return change.perform(commands_);
}

Result<> EthernetPort::stop() {
  for (size_t index = 0; index < gids_.size(); ++index) {
    if (!gids_[index].is_empty()) TRY(write_gid(index, {}));
  }
  TRY(enable_roce(false));
  if (CmdHcaCap::EswitchManager::get(info_.general_caps) == 0) return {};
  return Command<DeleteL2TableEntryIn>().perform(commands_);
}

Result<> EthernetPort::set_mtu(u32 bytes) {
  if (bytes == mtu_) return {};
  if (bytes > most_mtu_)
    return fail(EINVAL, "the port's MTU is at most {}, not {}", most_mtu_, bytes);
  std::array<u8, PmtuReg::kBytes> limit{};
  PmtuReg::LocalPort::set(limit, 1);
  PmtuReg::AdminMtu::set(limit, bytes + ib::kFrameOverheadBytes);
  TRY(access_register(commands_, RegisterAccess::kWrite, RegisterId::kPmtu, limit));
  VportChange change = vport_change<ModifyNicVportFieldSelect::Mtu>();
  NicVportContext::Mtu::set(context_in(change), bytes + ib::kFrameOverheadBytes);
  // As under Linux, a refusal is ignored, and what counts is the MTU that the function then has.
  (void)change.perform(commands_);
  const Reply reply = TRY(Command<QueryNicVportContextIn>().run(commands_));
  const u32 taken = NicVportContext::Mtu::get(QueryNicVportContextOut::NicVportContext::of(reply));
  mtu_ = taken > ib::kFrameOverheadBytes ? std::min(bytes, taken - ib::kFrameOverheadBytes) : bytes;
  if (mtu_ != bytes) return fail(EINVAL, "the function's MTU is at most {}, not {}", mtu_, bytes);
  return {};
}

Result<> EthernetPort::set_addresses(std::span<const ib::Gid> addresses, std::optional<u16> vlan) {
  std::vector<ib::RoceAddress> wanted;
  const auto want = [&](const ib::Gid& gid) {
    for (const auto& [version, bit] : {std::pair{ib::RoceVersion::kV1, kHasRoceV1},
                                       std::pair{ib::RoceVersion::kV2, kHasRoceV2}}) {
      if ((RoceCap::RoceVersion::get(info_.roce_caps) & bit) != 0)
        wanted.push_back({gid, info_.mac, version, vlan.has_value(), vlan.value_or(0)});
    }
  };
  want(ib::link_local_gid(info_.mac));
  std::ranges::for_each(addresses, want);

  for (size_t index = 0; index < gids_.size(); ++index) {
    if (!gids_[index].is_empty() && std::ranges::count(wanted, gids_[index]) == 0)
      TRY(write_gid(index, {}));
  }
  for (const ib::RoceAddress& address : wanted) {
    if (std::ranges::count(gids_, address) != 0) continue;
    const auto free = std::ranges::find_if(gids_, &ib::RoceAddress::is_empty);
    if (free == gids_.end()) {
      return fail(ENOSPC,
                  "the port's table of {} GIDs is full, so RoCE cannot use all its addresses",
                  gids_.size());
    }
    TRY(write_gid(free - gids_.begin(), address));
  }
  return {};
}

// An entry that is emptied keeps its version, as under Linux.
Result<> EthernetPort::write_gid(size_t index, const ib::RoceAddress& address) {
  Command<SetRoceAddressIn> command;
  command.set<SetRoceAddressIn::RoceAddressIndex>(index);
  if (CmdHcaCap::NumVhcaPorts::get(info_.general_caps) != 0)
    command.set<SetRoceAddressIn::VhcaPortNum>(1);
  const Bytes entry = command.section<SetRoceAddressIn::RoceAddress>();
  RoceAddrLayout::SourceL3Address::set(entry, address.gid);
  RoceAddrLayout::VlanValid::set(entry, address.is_tagged);
  RoceAddrLayout::VlanId::set(entry, address.vlan);
  RoceAddrLayout::SourceMac4732::set(entry, ib::number_of(address.mac) >> 32);
  RoceAddrLayout::SourceMac310::set(entry, ib::number_of(address.mac));
  if ((address.is_empty() ? gids_[index] : address).version == ib::RoceVersion::kV2) {
    RoceAddrLayout::RoceVersion::set(entry, RoceVersionCode::kV2);
    RoceAddrLayout::RoceL3Type::set(
        entry, ib::is_ipv4(address.gid) ? RoceL3Type::kIpv4 : RoceL3Type::kIpv6);
  }
  TRY(command.perform(commands_));
  gids_[index] = address;
  return {};
}

}  // namespace uhca::hw
