#include "daemon/status/nodes.h"

#include <algorithm>

namespace uhca::status {
namespace {

using model::Counter;

// By Linux's names for them in sysfs.
constexpr std::pair<std::string_view, Counter> kErrorCounters[] = {
    {"symbol_error", Counter::kSymbolErrors},
    {"link_error_recovery", Counter::kLinkErrorRecoveries},
    {"link_downed", Counter::kLinkDowned},
    {"port_rcv_errors", Counter::kRcvErrors},
    {"port_rcv_remote_physical_errors", Counter::kRcvRemotePhysicalErrors},
    {"port_rcv_switch_relay_errors", Counter::kRcvSwitchRelayErrors},
    {"port_xmit_discards", Counter::kXmitDiscards},
    {"port_xmit_constraint_errors", Counter::kXmitConstraintErrors},
    {"port_rcv_constraint_errors", Counter::kRcvConstraintErrors},
    {"local_link_integrity_errors", Counter::kLocalLinkIntegrityErrors},
    {"excessive_buffer_overrun_errors", Counter::kBufferOverruns},
    {"VL15_dropped", Counter::kVl15Dropped},
};

// Both states are numbered as in PortInfo.
Port port_in_state(u32 number, u32 logical, u32 physical) {
  static constexpr std::array kLogical{"unknown", "down", "init", "armed", "active"};
  static constexpr std::array kPhysical{"unknown",  "sleep",   "polling",   "disabled",
                                        "training", "link-up", "recovering"};
  return {.number = number,
          .state = kLogical[logical < kLogical.size() ? logical : 0],
          .physical_state = kPhysical[physical < kPhysical.size() ? physical : 0]};
}

Port describe_software_port(const model::Fabric& fabric, model::PortId id) {
  const model::TopologyNode& node = fabric.topology()[id.node];
  std::optional<Peer> peer;
  if (const auto& other = node.ports[id.number].peer) peer = Peer{raw(other->node), other->number};
  if (node.elsewhere) {
    return {.number = id.number, .state = "unknown", .physical_state = "unknown", .peer = peer};
  }
  const model::PortStatus status = fabric.status(id);
  Port port = port_in_state(id.number, raw(status.state), raw(status.physical_state));
  port.lid = raw(status.lid);
  port.lmc = status.lmc;
  port.sm_lid = raw(status.sm_lid);
  port.is_sm = status.is_sm;
  if (status.state != ib::PortState::kDown) port.rate = to_string(status.rate);
  port.peer = peer;
  if (status.fault) port.fault = to_string(*status.fault);
  port.sent_bytes = status.counters[Counter::kXmitBytes];
  port.sent_packets = status.counters[Counter::kXmitPackets];
  port.received_bytes = status.counters[Counter::kRcvBytes];
  port.received_packets = status.counters[Counter::kRcvPackets];
  for (const auto& [name, counter] : kErrorCounters) {
    if (status.counters[counter] != 0) port.errors.emplace(name, status.counters[counter]);
  }
  return port;
}

// A card that has failed answers nothing, and its ports' states are unknown.
Port describe_card_port(const daemon::HcaPort& place, u32 number) {
  hw::Device& device = place.hca->device();
  const ibv_port_attr attr = device::query_port(device, place.number).value_or(ibv_port_attr{});
  Port port = port_in_state(number, attr.state, attr.phys_state);
  port.lid = attr.lid;
  port.lmc = attr.lmc;
  port.sm_lid = attr.sm_lid;
  port.is_sm = (attr.port_cap_flags & IBV_PORT_SM) != 0;
  if (attr.state > IBV_PORT_DOWN) port.rate = device::describe_link_rate(attr);

  const auto listed = device::query_counters(device, place.number);
  if (!listed) return port;
  std::map<std::string_view, u64> counters(listed->begin(), listed->end());
  port.sent_bytes = counters["port_xmit_data"] * 4;
  port.sent_packets = counters["port_xmit_packets"];
  port.received_bytes = counters["port_rcv_data"] * 4;
  port.received_packets = counters["port_rcv_packets"];
  for (const auto& [name, counter] : kErrorCounters) {
    if (counters[name] != 0) port.errors.emplace(name, counters[name]);
  }
  return port;
}

Device describe_device(device::Hca& hca, const model::Card* software) {
  hw::Device& card = hca.device();
  const hw::DeviceInfo& info = card.info();
  Device device{.name = hca.name(),
                .pci_address = card.bus().identity().address,
                .firmware = fmt::format("{}.{}.{:04}", info.firmware_major, info.firmware_minor,
                                        info.firmware_patch),
                .firmware_pages = card.firmware_pages(),
                .objects = hca.registry().objects().size()};
  if (software != nullptr) device.firmware_objects = software->count_objects();
  if (const auto celsius = card.temperature()) device.celsius = *celsius;
  if (const auto health = card.health(); !health) {
    device.healthy = false;
    device.failure = health.error().message;
  }
  return device;
}

std::string guid_text(Guid guid) { return fmt::format("{:#018x}", raw(guid)); }

Node describe_software_node(daemon::Daemon& daemon, const model::Fabric& fabric, model::NodeId id) {
  static constexpr std::array kKinds{"", "host", "switch", "router"};
  const model::TopologyNode& shape = fabric.topology()[id];
  Node node{.name = shape.name,
            .kind = kKinds[raw(shape.kind)],
            .guid = guid_text(shape.guid),
            .elsewhere = shape.elsewhere};
  for (const sa_family_t family : {AF_INET, AF_INET6}) {
    const auto address = daemon.addresses().host_address(raw(id), family);
    if (address) node.addresses.push_back(address->to_string());
  }
  for (u8 number = 1; number <= shape.port_count(); ++number) {
    node.ports.push_back(describe_software_port(fabric, {id, number}));
  }
  return node;
}

Node describe_this_machine(daemon::Daemon& daemon) {
  const daemon::Node& machine = *daemon.nodes_up().at(0);
  Node node{.name = machine.name(),
            .kind = "host",
            .guid = guid_text(machine.hcas().at(0)->device().info().node_guid)};
  for (const daemon::HcaPort& place : machine.ports()) {
    node.ports.push_back(describe_card_port(place, node.ports.size() + 1));
    const auto gids = device::query_gids(place.hca->device(), place.number);
    for (const daemon::AddressEntry& entry : daemon.options().addresses) {
      if (gids && std::ranges::equal(entry.gid, gids->front().raw)) {
        node.addresses.push_back(entry.address.to_string());
      }
    }
  }
  return node;
}

}  // namespace

u32 count_nodes(daemon::Daemon& daemon) {
  const auto fabric = daemon.fabric();
  return fabric ? (*fabric)->topology().nodes.size() : 1;
}

Node describe_node(daemon::Daemon& daemon, u32 index) {
  const auto fabric = daemon.fabric();
  Node node = fabric ? describe_software_node(daemon, **fabric, model::NodeId{index})
                     : describe_this_machine(daemon);
  if (const auto up = daemon.nodes_up().find(index); up != daemon.nodes_up().end()) {
    for (const auto& hca : up->second->hcas()) {
      node.devices.push_back(describe_device(*hca, up->second->card()));
    }
  }
  return node;
}

void collect_traffic(daemon::Daemon& daemon) {
  if (const auto fabric = daemon.fabric()) {
    (*fabric)->counters({(*fabric)->topology().first_host(), 1});
  }
}

SubnetManager find_subnet_manager(daemon::Daemon& daemon) {
  const char* kind =
      daemon.options().manager == daemon::SubnetManager::kOpenSm ? "opensm" : "external";
  if (!daemon.fabric()) {
    for (const Port& port : describe_this_machine(daemon).ports) {
      if (port.sm_lid == 0) continue;
      if (port.sm_lid == port.lid) return {kind, port.lid, 0};
      return {"external", port.sm_lid};
    }
    return {"none"};
  }
  const model::Fabric& fabric = **daemon.fabric();
  if (fabric.managed_statically()) return {"static"};
  // A standby has IsSM too, but names another port as its master.
  for (u32 index = 0; const model::TopologyNode& node : fabric.topology().nodes) {
    for (u8 number = 1; node.kind == model::NodeKind::kHost && number <= node.port_count();
         ++number) {
      const model::PortStatus port = fabric.status({model::NodeId{index}, number});
      if (port.is_sm && port.lid != Lid{} && port.sm_lid == port.lid) {
        return {kind, raw(port.lid), index};
      }
    }
    ++index;
  }
  const Lid master = fabric.status({fabric.topology().first_host(), 1}).sm_lid;
  if (master != Lid{} &&
      std::ranges::any_of(fabric.topology().nodes, &model::TopologyNode::elsewhere)) {
    return {"external", raw(master)};
  }
  return {"none"};
}

}  // namespace uhca::status
