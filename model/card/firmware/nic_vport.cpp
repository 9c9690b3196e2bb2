// An Ethernet function's virtual port, and its table of RoCE addresses.
#include "hw/layout/nic_vport.h"

#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::AddressList;
using hw::NicVportContext;
using ListedMac = Field<hw::MacAddressLayout::MacAddr4732::kBit, 48>;

// The three commands about a virtual port name it at the same place.
Checked<> check_own_vport(ConstBytes in) {
  TRY(must_be_zero("other_vport", hw::QueryVportStateIn::OtherVport::get(in)));
  return must_be_zero("vport_number", hw::QueryVportStateIn::VportNumber::get(in));
}

// The list of VLANs is for an e-switch manager to read, and filters nothing.
Checked<> take_address_list(const Firmware& firmware, VirtualPort& vport, ConstBytes in) {
  using Cap = hw::CmdHcaCap;
  const ConstBytes context = hw::ModifyNicVportContextIn::NicVportContext::of(in);
  const u32 type = NicVportContext::AllowedListType::get(context);
  const size_t size = NicVportContext::AllowedListSize::get(context);
  TRY(at_most("allowed_list_type", type, raw(AddressList::kVlans)));
  const std::array log_most{firmware.cap<Cap::LogMaxCurrentUcList>(),
                            firmware.cap<Cap::LogMaxCurrentMcList>(),
                            firmware.cap<Cap::LogMaxVlanList>()};
  TRY(at_most("allowed_list_size", size, 1U << log_most[type]));
  if (type == raw(AddressList::kVlans)) return {};
  const ConstBytes list = in.subspan(hw::ModifyNicVportContextIn::kBytes);
  if (list.size() < size * hw::MacAddressLayout::kBytes)
    return refuse(hw::Status::kBadInputLength, "the command is too short for {} MACs", size);
  std::set<Mac>& macs = type == raw(AddressList::kUnicast) ? vport.unicast : vport.multicast;
  macs.clear();
  for (size_t index = 0; index < size; ++index)
    macs.insert(mac_numbered(ListedMac::get(list.subspan(index * hw::MacAddressLayout::kBytes))));
  return {};
}

void report_address_list(const std::set<Mac>& macs, Bytes out) {
  NicVportContext::AllowedListSize::set(hw::QueryNicVportContextOut::NicVportContext::of(out),
                                        macs.size());
  Bytes room = out.subspan(hw::QueryNicVportContextOut::kBytes);
  for (const Mac& mac : macs) {
    if (room.size() < hw::MacAddressLayout::kBytes) break;
    ListedMac::set(room, number_of(mac));
    room = room.subspan(hw::MacAddressLayout::kBytes);
  }
}

// Both commands about the port's table of MACs have the index at the same place.
Checked<u32> l2_table_index(const Firmware& firmware, ConstBytes in) {
  if (!firmware.quirks.eswitch)
    return refuse(hw::Status::kBadOpcode, "this is for the manager of an e-switch");
  const u32 index = hw::SetL2TableEntryIn::TableIndex::get(in);
  TRY(at_most("table_index", index, (1U << firmware.cap<hw::CmdHcaCap::LogMaxL2Table>()) - 1));
  return index;
}

Checked<RoceAddress> decode_roce_address(ConstBytes entry) {
  using Layout = hw::RoceAddrLayout;
  RoceAddress address{
      .gid = from_bytes<Gid>(Layout::SourceL3Address::of(entry)),
      .mac = mac_numbered(Field<Layout::SourceMac4732::kBit, 48>::get(entry)),
      .is_tagged = Layout::VlanValid::get(entry) != 0,
      .vlan = static_cast<u16>(Layout::VlanId::get(entry)),
  };
  if (address.gid == Gid{}) return RoceAddress{};
  if (is_group(address.mac) || address.mac == Mac{}) {
    return refuse(hw::Status::kBadParameter, "a packet cannot come from the MAC {}",
                  ib::to_string(address.mac));
  }
  const u32 version = Layout::RoceVersion::get(entry);
  address.version = RoceVersion::kV1;
  if (version == raw(hw::RoceVersionCode::kV1)) return address;
  TRY(must_be("roce_version", version, raw(hw::RoceVersionCode::kV2)));
  TRY(must_be("roce_l3_type", Layout::RoceL3Type::get(entry),
              raw(is_ipv4(address.gid) ? hw::RoceL3Type::kIpv4 : hw::RoceL3Type::kIpv6)));
  address.version = RoceVersion::kV2;
  return address;
}

}  // namespace

void Firmware::restore_port() {
  if (!network.is_ethernet()) return;
  const PortId port = ethernet_port();
  nic().vport = {.permanent = network.topology()[port.node].ports[port.number].mac,
                 .filters = quirks.virtual_function};
  if (quirks.eswitch) nic().vport.l2_table.emplace();
  network.set_frame_limit(port, kUsualFrameLimit);
  network.set_enabled(port, true);
}

Checked<> Firmware::query_nic_vport_context(Exchange command) {
  TRY(check_own_vport(command.in));
  const u32 list = hw::QueryNicVportContextIn::AllowedListType::get(command.in);
  TRY(at_most("allowed_list_type", list, raw(AddressList::kMulticast)));
  const PortId port = ethernet_port();
  const TopologyNode& node = network.topology()[port.node];
  const VirtualPort& vport = nic().vport;
  const Bytes context = hw::QueryNicVportContextOut::NicVportContext::of(command.out);
  // Each function is a node to RDMA. The system image tells that two are one card.
  NicVportContext::SystemImageGuid::set(context, node.system_image_guid);
  NicVportContext::NodeGuid::set(context, node.ports[port.number].guid);
  NicVportContext::PortGuid::set(context, node.ports[port.number].guid);
  NicVportContext::QkeyViolationCounter::set(context, network.subnet().end(port).qkey_violations);
  NicVportContext::RoceEn::set(context, adapter.has_roce());
  NicVportContext::Mtu::set(context, vport.frame_limit);
  NicVportContext::DisableUcLocalLb::set(context, !vport.loops_unicast);
  NicVportContext::DisableMcLocalLb::set(context, !vport.loops_multicast);
  NicVportContext::PromiscUc::set(context, vport.all_unicast);
  NicVportContext::PromiscMc::set(context, vport.all_multicast);
  NicVportContext::PromiscAll::set(context, vport.all_frames);
  ListedMac::set(NicVportContext::PermanentAddress::of(context), number_of(vport.permanent));
  NicVportContext::AllowedListType::set(context, list);
  report_address_list(list == raw(AddressList::kUnicast) ? vport.unicast : vport.multicast,
                      command.out);
  return {};
}

Checked<> Firmware::modify_nic_vport_context(Exchange command) {
  using In = hw::ModifyNicVportContextIn;
  using Select = hw::ModifyNicVportFieldSelect;
  TRY(check_own_vport(command.in));
  const ConstBytes context = In::NicVportContext::of(command.in);
  auto select = from_bytes<Context<Select>>(In::FieldSelect::of(command.in));
  const auto takes = [&]<class Flag>(Flag) {
    const bool is_selected = Flag::get(select) != 0;
    Flag::set(select, false);
    return is_selected;
  };
  VirtualPort vport = nic().vport;
  if (takes(Select::AddressesList())) TRY(take_address_list(*this, vport, command.in));
  if (takes(Select::Mtu())) {
    vport.frame_limit = NicVportContext::Mtu::get(context);
    TRY(in_range("mtu", vport.frame_limit, kLeastFrameLimit, kLongestFrame));
  }
  if (takes(Select::Promisc())) {
    vport.all_unicast = NicVportContext::PromiscUc::get(context) != 0;
    vport.all_multicast = NicVportContext::PromiscMc::get(context) != 0;
    vport.all_frames = NicVportContext::PromiscAll::get(context) != 0;
  }
  if (takes(Select::DisableUcLocalLb()))
    vport.loops_unicast = NicVportContext::DisableUcLocalLb::get(context) == 0;
  if (takes(Select::DisableMcLocalLb()))
    vport.loops_multicast = NicVportContext::DisableMcLocalLb::get(context) == 0;
  const bool sets_roce = takes(Select::RoceEn());
  TRY(only_bits("field_select", Field<0, 32>::get(select), 0));
  if (sets_roce) adapter.enable_roce(NicVportContext::RoceEn::get(context) != 0);
  nic().vport = std::move(vport);
  return {};
}

Checked<> Firmware::query_vport_state(Exchange command) {
  TRY(check_own_vport(command.in));
  TRY(must_be_zero("op_mod", hw::QueryVportStateIn::OpMod::get(command.in)));
  hw::QueryVportStateOut::AdminState::set(command.out, 1);
  hw::QueryVportStateOut::State::set(command.out, network.subnet()[ethernet_port()].link_up());
  return {};
}

Checked<> Firmware::set_l2_table_entry(Exchange command) {
  const u32 index = TRY(l2_table_index(*this, command.in));
  const Mac mac = mac_numbered(ListedMac::get(hw::SetL2TableEntryIn::MacAddress::of(command.in)));
  if (is_group(mac))
    return refuse(hw::Status::kBadParameter, "{} is not a unicast MAC", ib::to_string(mac));
  (*nic().vport.l2_table)[index] = mac;
  return {};
}

Checked<> Firmware::delete_l2_table_entry(Exchange command) {
  const u32 index = TRY(l2_table_index(*this, command.in));
  if (nic().vport.l2_table->erase(index) != 0) return {};
  return refuse(hw::Status::kBadResource, "entry {} of the table of MACs is empty", index);
}

Checked<> Firmware::set_roce_address(Exchange command) {
  using In = hw::SetRoceAddressIn;
  const u32 index = In::RoceAddressIndex::get(command.in);
  TRY(at_most("roce_address_index", index, kRoceAddresses - 1));
  TRY(at_most("vhca_port_num", In::VhcaPortNum::get(command.in), 1));
  adapter.set_roce_address(index, TRY(decode_roce_address(In::RoceAddress::of(command.in))));
  return {};
}

}  // namespace uhca::model
