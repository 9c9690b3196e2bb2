// Every attribute of subnet management but PortInfo.
#include <algorithm>

#include "base/byte_order.h"
#include "model/network/agents/attributes.h"

namespace uhca::model {
namespace {

constexpr size_t kArbitrationBytes = 16;  // Each priority has eight entries.

// Serves one block of a table that is stored only as far as it has been written. Says whether the
// block changed.
template <class T>
bool exchange_block(const AttributeRequest& request, std::vector<T>& table, size_t first,
                    size_t count, T unwritten, size_t stride = 1) {
  bool changed = false;
  for (size_t i = 0; i < count; ++i) {
    const size_t index = first + i * stride;
    T value = index < table.size() ? table[index] : unwritten;
    if (const T wanted = load_be<T>(&request.in[i * sizeof(T)]); request.set && wanted != value) {
      if (index >= table.size()) table.resize(index + 1, unwritten);
      table[index] = value = wanted;
      changed = true;
    }
    store_be<T>(&request.out[i * sizeof(T)], value);
  }
  return changed;
}

// A switch takes the port from the modifier; a host serves the port that the request came in by.
std::optional<PortId> table_owner(const AttributeRequest& request, u32 switch_port) {
  if (!request.node().is_switch) return request.entry;
  if (switch_port > request.node().port_count()) return std::nullopt;
  return PortId{request.entry.node, static_cast<u8>(switch_port)};
}

size_t pkey_capacity(const Node& node) { return node.is_switch ? kSwitchPkeys : kHostPkeys; }

MadStatus serve_description(const AttributeRequest& request) {
  const std::string& name = request.node().description;
  size_t length = std::min(name.size(), request.out.size());
  // A name that is too long is cut between characters.
  while (length > 0 && length < name.size() && (name[length] & 0xc0) == 0x80) --length;
  std::copy_n(name.begin(), length, request.out.begin());
  return MadStatus::kOk;
}

MadStatus serve_node_info(const AttributeRequest& request) {
  using Info = ib::NodeInfo;
  const TopologyNode& plan = request.subnet.topology()[request.entry.node];
  const Bytes out = request.out;
  Info::BaseVersion::set(out, 1);
  Info::ClassVersion::set(out, 1);
  Info::NodeType::set(out, plan.kind);
  Info::PortCount::set(out, plan.port_count());
  Info::SystemImageGuid::set(out, plan.system_image_guid);
  Info::NodeGuid::set(out, plan.guid);
  Info::PortGuid::set(out, request.subnet.end(request.entry).guids[0]);
  Info::PartitionCap::set(out, pkey_capacity(request.node()));
  Info::DeviceId::set(out, plan.device_id);
  Info::LocalPort::set(out, request.entry.number);
  Info::VendorId::set(out, plan.vendor_id);
  request.node().discovered = true;
  return MadStatus::kOk;
}

MadStatus serve_switch_info(const AttributeRequest& request) {
  using Info = ib::SwitchInfo;
  Node& node = request.node();
  const u32 top = Info::LinearTop::get(request.in);
  const bool valid = !request.set || top < ib::kUnicastLids;
  if (request.set && valid) {
    if (std::exchange(node.linear_top, top) != top) request.subnet.paths_changed();
    node.life_time = Info::LifeTime::get(request.in);
    if (Info::PortStateChange::get(request.in) != 0) node.port_state_change = false;
  }
  const Bytes out = request.out;
  Info::LinearCap::set(out, ib::kUnicastLids);
  Info::MulticastCap::set(out, kMulticastLids);
  Info::LinearTop::set(out, node.linear_top);
  Info::LifeTime::set(out, node.life_time);
  Info::PortStateChange::set(out, node.port_state_change);
  Info::PartitionEnforcementCap::set(out, kSwitchPkeys);
  Info::CanEnforceInbound::set(out, true);
  Info::CanEnforceOutbound::set(out, true);
  Info::EnhancedPort0::set(out, node.has_enhanced_port0);
  return valid ? MadStatus::kOk : MadStatus::kInvalid;
}

MadStatus serve_guids(const AttributeRequest& request) {
  static_assert(kHostGids == ib::kGuidsPerBlock);
  if (request.modifier != 0) return MadStatus::kInvalid;
  auto& guids = request.subnet.end(request.entry).guids;
  const auto before = guids;
  for (size_t i = 0; i < guids.size(); ++i) {
    const bool writable = i > 0 && !request.node().is_switch;
    if (request.set && writable) guids[i] = Guid{load_be<u64>(&request.in[i * sizeof(Guid)])};
    store_be<u64>(&request.out[i * sizeof(Guid)], raw(guids[i]));
  }
  if (guids != before) {
    request.subnet.paths_changed();
    request.subnet.port_updated(request.entry);
    request.subnet.port_event(request.entry, PortEvent::kGuidsChanged);
  }
  return MadStatus::kOk;
}

MadStatus serve_pkeys(const AttributeRequest& request) {
  const auto port = table_owner(request, request.modifier >> 16);
  const size_t first = (request.modifier & 0xffff) * ib::kPkeysPerBlock;
  if (!port || first >= pkey_capacity(request.node())) return MadStatus::kInvalid;
  if (exchange_block<u16>(request, request.subnet[*port].pkeys, first, ib::kPkeysPerBlock, 0)) {
    request.subnet.paths_changed();
    request.subnet.port_updated(*port);
    request.subnet.port_event(*port, PortEvent::kPkeysChanged);
  }
  return MadStatus::kOk;
}

MadStatus serve_sl_to_vl(const AttributeRequest& request) {
  const auto exit = table_owner(request, request.modifier & 0xff);
  const u32 entry = request.node().is_switch ? request.modifier >> 8 : 0;
  if (!exit || entry > request.node().port_count()) return MadStatus::kInvalid;
  if (exchange_block<u64>(request, request.subnet[*exit].sl_to_vl, entry, 1, 0)) {
    request.subnet.paths_changed();
  }
  return MadStatus::kOk;
}

MadStatus serve_vl_arbitration(const AttributeRequest& request) {
  constexpr u32 kLowPriority = 1;
  constexpr u32 kHighPriority = 3;
  const auto port = table_owner(request, request.modifier & 0xffff);
  const u32 block = request.modifier >> 16;
  if (!port || (block != kLowPriority && block != kHighPriority)) return MadStatus::kInvalid;
  exchange_block<u8>(request, request.subnet[*port].vl_arbitration,
                     block == kHighPriority ? kArbitrationBytes : 0, kArbitrationBytes, 0);
  return MadStatus::kOk;
}

MadStatus serve_linear_table(const AttributeRequest& request) {
  constexpr size_t kLidsPerBlock = 64;
  if (request.modifier >= ib::kUnicastLids / kLidsPerBlock) return MadStatus::kInvalid;
  if (exchange_block(request, request.node().linear, request.modifier * kLidsPerBlock,
                     kLidsPerBlock, kNoRoute)) {
    request.subnet.paths_changed();
  }
  return MadStatus::kOk;
}

MadStatus serve_multicast_table(const AttributeRequest& request) {
  constexpr size_t kGroupsPerBlock = 32;
  Node& node = request.node();
  const size_t masks = node.masks_per_group();
  const size_t position = request.modifier >> 28;
  const size_t first_group = (request.modifier & 0x1ff) * kGroupsPerBlock;
  if (position >= masks || first_group >= kMulticastLids) return MadStatus::kInvalid;
  if (exchange_block<u16>(request, node.multicast, first_group * masks + position, kGroupsPerBlock,
                          0, masks)) {
    request.subnet.groups_changed();
  }
  return MadStatus::kOk;
}

enum class Served : u8 { kAlways, kReadOnly, kBySwitches };

struct SubnetAttribute {
  u16 id;
  MadStatus (*serve)(const AttributeRequest&);
  Served served = Served::kAlways;
};

constexpr SubnetAttribute kSubnetAttributes[] = {
    {UMAD_SM_ATTR_LINEAR_FT, serve_linear_table, Served::kBySwitches},
    {UMAD_SM_ATTR_MCAST_FT, serve_multicast_table, Served::kBySwitches},
    {UMAD_SM_ATTR_SWITCH_INFO, serve_switch_info, Served::kBySwitches},
    {UMAD_SM_ATTR_NODE_DESC, serve_description, Served::kReadOnly},
    {UMAD_SM_ATTR_NODE_INFO, serve_node_info, Served::kReadOnly},
    {UMAD_SM_ATTR_PORT_INFO, serve_port_info},
    {UMAD_SM_ATTR_GUID_INFO, serve_guids},
    {UMAD_SM_ATTR_PKEY_TABLE, serve_pkeys},
    {UMAD_SM_ATTR_SLVL_TABLE, serve_sl_to_vl},
    {UMAD_SM_ATTR_VL_ARB_TABLE, serve_vl_arbitration},
    {UMAD_SM_ATTR_MLNX_EXT_PORT_INFO, serve_mellanox_port_info},
};

}  // namespace

MadStatus serve_subnet_attribute(u16 attribute, const AttributeRequest& request) {
  for (const auto& [id, serve, served] : kSubnetAttributes) {
    if (id != attribute) continue;
    if (served == Served::kReadOnly && request.set) break;
    if (served == Served::kBySwitches && !request.node().is_switch) break;
    return serve(request);
  }
  return MadStatus::kUnsupported;
}

}  // namespace uhca::model
