#include "model/backend/describe.h"

#include <algorithm>

#include "model/backend/baseboard_settings.h"

namespace uhca::model {
namespace {

// Both lists begin with the error counters, in the order of InfiniBand's PortCounters.
static_assert(status::kErrorCounters.size() == raw(Counter::kVl15Dropped) + 1);

status::Port describe_port(const Fabric& fabric, PortId id) {
  const PortStatus now = fabric.status(id);
  auto port = status::Port::in_state(id.number, raw(now.state), raw(now.physical_state));
  port.lid = raw(now.lid);
  port.lmc = now.lmc;
  port.sm_lid = raw(now.sm_lid);
  port.is_sm = now.is_sm;
  if (now.state != ib::PortState::kDown) port.rate = to_string(now.rate);
  if (now.fault) port.fault = to_string(*now.fault);
  port.sent_bytes = now.counters[Counter::kXmitBytes];
  port.sent_packets = now.counters[Counter::kXmitPackets];
  port.received_bytes = now.counters[Counter::kRcvBytes];
  port.received_packets = now.counters[Counter::kRcvPackets];
  const auto shown = [&](Counter counter) {
    return std::min(now.counters[counter], kCounterKinds[raw(counter)].largest());
  };
  for (u8 index = 0; const char* name : status::kErrorCounters) {
    if (const u64 count = shown(Counter{index++})) port.errors.emplace(name, count);
  }
  port.xmit_wait = shown(Counter::kXmitWait);

  const Port& near = fabric.subnet()[id];
  port.pulled = !near.plugged;
  if (const auto best = near.peer ? negotiate(near.supported, fabric.subnet()[*near.peer].supported)
                                  : std::nullopt) {
    port.best_rate = to_string(*best);
  }
  return port;
}

void describe_baseboard(const Baseboard& board, status::Node& node) {
  node.celsius = ib::in_celsius(board.temperatures[0]);
  node.led = board.is_lit();
  node.alarms = describe_alarms(board);
  if (board.shut_down_by)
    node.shut_down_by = board.shut_down_by == Outage::kHeat ? "heat" : "power_supply";
}

}  // namespace

status::Node describe_node(const Fabric& fabric, NodeId id) {
  static constexpr std::array kKinds{"", "host", "switch", "router"};
  const TopologyNode& shape = fabric.topology()[id];
  status::Node node{.name = shape.name,
                    .kind = kKinds[raw(shape.kind)],
                    .guid = fmt::format("{:#018x}", raw(shape.guid)),
                    .elsewhere = shape.elsewhere,
                    .description = fabric.subnet()[id].description,
                    .powered = fabric.subnet()[id].powered,
                    .aggregates = shape.aggregates,
                    .label = shape.label};
  if (!shape.elsewhere) describe_baseboard(fabric.subnet()[id].baseboard(), node);
  for (u8 number = 1; number <= shape.port_count(); ++number) {
    node.ports.push_back(shape.elsewhere ? status::Port{number}
                                         : describe_port(fabric, {id, number}));
    if (const auto& peer = shape.ports[number].peer) {
      node.ports.back().peer = {raw(peer->node), peer->number};
    }
  }
  return node;
}

}  // namespace uhca::model
