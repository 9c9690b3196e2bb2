// Any text: a topology that loads has whole cables, and can be brought up.
#include "model/network/fabric.h"
#include "model/network/reach.h"
#include "tests/fuzz/target.h"

namespace uhca::fuzz {

void run(ConstBytes input) {
  const std::string_view text(reinterpret_cast<const char*>(input.data()), input.size());
  const auto topology = model::parse_topology(text, "file");
  if (const auto kept = model::parse_topology(text, "file", {.keep_lids = true}))
    require(topology && kept->nodes.size() == topology->nodes.size(), "LIDs change no node");
  if (!topology) return require(topology.error().message.starts_with("file:"), "it names the file");
  for (const model::TopologyNode& node : topology->nodes) {
    for (const model::TopologyPort& port : node.ports) {
      if (!port.peer) continue;
      const auto back = (*topology)[port.peer->node].ports.at(port.peer->number).peer.value();
      require(&(*topology)[back.node].ports[back.number] == &port, "a cable has two ends");
    }
  }
  static_cast<void>(topology->find_port(text.substr(0, 12)));

  static const auto loop = EventLoop::create().value();
  const auto fabric = std::make_unique<model::Fabric>(*loop, *topology);
  require(fabric->manage_statically().has_value(), "the LIDs suffice");
  require(bring_up(fabric->subnet(), topology->first_host()).done(), "every port becomes active");
}

}  // namespace uhca::fuzz
