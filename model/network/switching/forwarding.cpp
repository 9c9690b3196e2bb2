#include "model/network/switching/forwarding.h"

#include <algorithm>
#include <set>

namespace uhca::model {
namespace {

u32 data_vls(const Port& port) { return std::min(1U << (port.operational_vls - 1), 15U); }

// A switch lets a neighbour use the keys in its table, but not pose as a full member.
bool may_send_as(const Port& port, u16 pkey) {
  return std::ranges::any_of(port.pkeys, [pkey](u16 entry) {
    return (pkey & 0x7fff) != 0 && (entry == pkey || entry == (pkey | 0x8000));
  });
}

bool fits(const Port& port, const Packet& frame) {
  return wire_bytes(frame) + kFcsBytes <= port.frame_limit;
}

}  // namespace

bool in_partition(const Port& port, u16 pkey) {
  return std::ranges::any_of(port.pkeys, [pkey](u16 entry) { return pkeys_match(entry, pkey); });
}

const Drop* check_arrival(const Node& node, u8 entry, const Packet& packet) {
  const Port& port = node.ports[entry];
  const bool management = packet.vl == kManagementVl;
  if (!port.link_up()) return &drops::kLinkDown;
  if (packet.ethernet) return fits(port, packet) ? nullptr : &drops::kOversized;
  if (!management && port.state == ib::PortState::kInit) return &drops::kNotActive;
  if (node.is_switch) {
    const bool barred = !management && port.enforce_inbound && !may_send_as(port, packet.pkey);
    return barred ? &drops::kInboundPartition : nullptr;
  }
  const bool for_anyone = management ? packet.dlid == kPermissiveLid : is_multicast(packet.dlid);
  return for_anyone || port.end->owns(packet.dlid) ? nullptr : &drops::kWrongLid;
}

u8 vl_for(const Port& exit, u8 entry, const Packet& packet) {
  if (packet.vl == kManagementVl) return kManagementVl;
  if (entry >= exit.sl_to_vl.size()) return 0;
  return exit.sl_to_vl[entry] >> (60 - 4 * (packet.sl & 0xf)) & 0xf;
}

const Drop* check_departure(const Node& node, u8 entry, u8 exit, const Packet& packet) {
  const Port& port = node.ports[exit];
  if (!port.link_up()) return &drops::kLinkDown;
  if (packet.ethernet) return fits(port, packet) ? nullptr : &drops::kTooLong;
  if (packet.vl == kManagementVl) return nullptr;
  if (port.state != ib::PortState::kActive) return &drops::kNotActive;
  if (vl_for(port, entry, packet) >= data_vls(port)) return &drops::kNoVl;
  if (packet.payload.size() > ib::mtu_bytes(port.neighbor_mtu)) return &drops::kTooLong;
  if (port.enforce_outbound && !in_partition(port, packet.pkey)) return &drops::kOutboundPartition;
  return nullptr;
}

u8 unicast_exit(const Node& a_switch, u8 entry, Lid dlid) {
  if (dlid == kPermissiveLid || a_switch.end(0).owns(dlid)) return 0;
  if (raw(dlid) > a_switch.linear_top || raw(dlid) >= a_switch.linear.size()) return kNoRoute;
  const u8 exit = a_switch.linear[raw(dlid)];
  return exit == 0 || exit == entry || exit > a_switch.port_count() ? kNoRoute : exit;
}

const Drop& routing_failure(const Node& a_switch, u8 entry, Lid dlid) {
  const bool leads_back = entry != 0 && raw(dlid) <= a_switch.linear_top &&
                          raw(dlid) < a_switch.linear.size() && a_switch.linear[raw(dlid)] == entry;
  return leads_back ? drops::kLoop : drops::kUnrouted;
}

bool is_multicast_exit(const Node& a_switch, u8 exit, Lid dlid) {
  if (a_switch.ports[exit].floods) return true;
  const size_t index = (raw(dlid) - ib::kUnicastLids) * a_switch.masks_per_group() + exit / 16;
  return index < a_switch.multicast.size() && (a_switch.multicast[index] >> exit % 16 & 1) != 0;
}

Path trace_path(const Subnet& subnet, const Flow& flow) {
  Path path{.clean = true, .destination = flow.source, .sl = flow.sl};
  if (subnet.end(flow.source).owns(flow.dlid)) return path;

  const auto blocked = [&](PortId where, const char* cause) {
    path.clean = false;
    path.obstacle = fmt::format("packets for LID {} die at {}: {}", raw(flow.dlid),
                                subnet.describe(where), cause);
    return std::move(path);
  };
  const Packet probe{.sl = flow.sl, .dlid = flow.dlid, .slid = flow.slid, .pkey = flow.pkey};
  PortId exit = flow.source;
  for (u8 entry = 0; path.exits.size() < kMostHops;) {
    const Port& port = subnet[exit];
    const Drop* drop = check_departure(subnet[exit.node], entry, exit.number, probe);
    if (drop != nullptr) return blocked(exit, drop->cause);
    path.exits.push_back(exit);
    path.mtu = std::min(path.mtu, port.neighbor_mtu);
    if (port.impairment != nullptr || port.remote != nullptr) path.clean = false;
    path.destination = *port.peer;
    if (port.remote != nullptr) return path;  // Only the other machine knows the rest of the way.

    const Node& next = subnet[path.destination.node];
    entry = path.destination.number;
    drop = check_arrival(next, entry, probe);
    if (drop != nullptr) return blocked(path.destination, drop->cause);
    if (!next.is_switch) return path;
    exit = {path.destination.node, unicast_exit(next, entry, flow.dlid)};
    if (exit.number == 0) return blocked(exit, "that LID is the switch's own");
    if (exit.number == kNoRoute)
      return blocked(path.destination, routing_failure(next, entry, flow.dlid).cause);
  }
  return blocked(path.destination, drops::kLoop.cause);
}

Tree trace_tree(const Subnet& subnet, const Flow& flow) {
  Tree tree{{.sl = flow.sl, .is_multicast = true}, {flow.source}};
  const Packet probe{.sl = flow.sl, .dlid = flow.dlid, .slid = flow.slid, .pkey = flow.pkey};
  std::set<NodeId> switches;
  for (std::vector<std::pair<PortId, u8>> ahead{{flow.source, 0}}; !ahead.empty();) {
    const auto [exit, entry] = ahead.back();
    ahead.pop_back();
    const Port& port = subnet[exit];
    if (check_departure(subnet[exit.node], entry, exit.number, probe) != nullptr ||
        port.impairment != nullptr || port.remote != nullptr) {
      return {};
    }
    const PortId far = *port.peer;
    const Node& next = subnet[far.node];
    if (check_arrival(next, far.number, probe) != nullptr) return {};
    tree.exits.push_back(exit);
    tree.mtu = std::min(tree.mtu, port.neighbor_mtu);
    if (!next.is_switch) {
      tree.hosts.push_back(far);
      continue;
    }
    if (!switches.insert(far.node).second) return {};
    for (u8 number = 1; number <= next.port_count(); ++number) {
      if (number != far.number && is_multicast_exit(next, number, flow.dlid))
        ahead.push_back({{far.node, number}, far.number});
    }
  }
  tree.clean = std::ranges::none_of(tree.hosts, [&](PortId host) {
    return subnet.topology()[host.node].kind == NodeKind::kRouter;
  });
  return tree;
}

void count_sent(Port& port, Traffic traffic, TrafficKind kind) {
  using enum Counter;
  port.counters.add(kXmitBytes, traffic.bytes);
  port.counters.add(kXmitPackets, traffic.packets);
  port.counters.add(kind.multicast ? kMulticastXmitPackets : kUnicastXmitPackets, traffic.packets);
  if (kind.sl) port.counters.add(xmit_bytes_on(*kind.sl & 0xf), traffic.bytes);
}

void count_received(Port& port, Traffic traffic, TrafficKind kind) {
  using enum Counter;
  port.counters.add(kRcvBytes, traffic.bytes);
  port.counters.add(kRcvPackets, traffic.packets);
  port.counters.add(kind.multicast ? kMulticastRcvPackets : kUnicastRcvPackets, traffic.packets);
  if (kind.sl) port.counters.add(rcv_bytes_on(*kind.sl & 0xf), traffic.bytes);
}

void count_drop(Port& port, const Drop& reason) {
  port.counters.add(reason.counter);
  if (reason.detail) port.counters.add(*reason.detail);
}

}  // namespace uhca::model
