#include "daemon/status/describe.h"

#include <algorithm>

namespace uhca::status {
namespace {

// A card that has failed answers nothing, and its ports' states are unknown.
Port describe_card_port(const device::HcaPort& place, u32 number) {
  hw::Device& device = place.hca->device();
  const ibv_port_attr attr = device::query_port(device, place.number).value_or(ibv_port_attr{});
  Port port = Port::in_state(number, attr.state, attr.phys_state);
  port.lid = attr.lid;
  port.lmc = attr.lmc;
  port.sm_lid = attr.sm_lid;
  port.is_sm = (attr.port_cap_flags & IBV_PORT_SM) != 0;
  if (device.info().is_ethernet()) port.mac = ib::to_string(device.info().mac);
  if (attr.state > IBV_PORT_DOWN)
    port.rate = device::describe_link_rate(device, place.number, attr);

  const auto listed = device::query_counters(device, place.number);
  if (!listed) return port;
  std::map<std::string_view, u64> counters(listed->begin(), listed->end());
  port.sent_bytes = counters["port_xmit_data"] * 4;
  port.sent_packets = counters["port_xmit_packets"];
  port.received_bytes = counters["port_rcv_data"] * 4;
  port.received_packets = counters["port_rcv_packets"];
  for (const char* name : kErrorCounters) {
    if (counters[name] != 0) port.errors.emplace(name, counters[name]);
  }
  return port;
}

Device describe_device(device::Hca& hca, const software::Card* software) {
  hw::Device& card = hca.device();
  const hw::DeviceInfo& info = card.info();
  Device device{.name = hca.name(),
                .pci_address = card.bus().identity().address,
                .firmware = info.firmware_version(),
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

std::vector<std::string> as_text(std::span<const daemon::InterfaceAddress> addresses) {
  std::vector<std::string> texts;
  for (const auto& [address, prefix_length] : addresses) {
    if (!address.is_link_local()) texts.push_back(address.to_string());
  }
  return texts;
}

Node describe_this_machine(daemon::Fabric& fabric) {
  const daemon::Node& machine = *fabric.nodes_up().at(0);
  Node node{.name = machine.name(),
            .kind = "host",
            .guid = fmt::format("{:#018x}", raw(machine.hcas().at(0)->device().info().node_guid))};
  node.description = device::query_node_description(machine.hcas().at(0)->device()).value_or("");
  for (const auto& interface : machine.ip().interfaces()) {
    const device::HcaPort place{&interface->port().hca(), interface->port().number()};
    Port& port = node.ports.emplace_back(describe_card_port(place, node.ports.size() + 1));
    port.addresses = as_text(interface->addresses());
    std::ranges::copy(port.addresses, std::back_inserter(node.addresses));
  }
  return node;
}

}  // namespace

Node describe_node(daemon::Fabric& fabric, u32 index) {
  const auto backend = fabric.backend();
  Node node = backend ? (*backend)->describe(index) : describe_this_machine(fabric);
  if (const software::Host* host = fabric.addresses().host(index)) {
    node.addresses = as_text(fabric.addresses().host_addresses(index, 0));
    for (u8 interface = 0; const u8 port : host->addressed_ports())
      node.ports.at(port - 1).addresses =
          as_text(fabric.addresses().host_addresses(index, interface++));
    for (Port& port : node.ports) {
      if (fabric.is_ethernet())
        port.mac = ib::to_string(ib::mac_in((*backend)->gid_of(index, port.number)));
    }
  }
  if (const auto up = fabric.nodes_up().find(index); up != fabric.nodes_up().end()) {
    for (const auto& hca : up->second->hcas()) {
      node.devices.push_back(describe_device(*hca, up->second->software_card(node.devices.size())));
    }
    if (const auto* unit = up->second->io_unit()) node.disks = unit->describe_disks();
  }
  return node;
}

}  // namespace uhca::status
