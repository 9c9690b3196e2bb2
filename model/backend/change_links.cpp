#include "model/backend/changes.h"
#include "model/network/remote/outside.h"

namespace uhca::model {
namespace {

// Of all the nodes that this machine does not run, only the outside can name its cable.
Result<PortId> find_cable_end(const Topology& topology, std::string_view name) {
  const std::optional<PortId> uplink = find_uplink(topology);
  const std::string& outside = topology.nodes.back().name;
  if (uplink && (name == outside || name == outside + ":1")) return *uplink;
  return topology.find_port(name);
}

// Reads --rate for a cable between two ports. What it leaves out is the best that they can do.
Result<std::optional<LinkRate>> read_limit(const Subnet& subnet, PortId a, PortId b,
                                           const ipc::LinkRequest& change) {
  const std::string text(change.rate.data(), strnlen(change.rate.data(), change.rate.size()));
  if (text.empty()) return std::nullopt;
  // Every port has 1xSDR, so any two have a rate in common.
  const std::string best = to_string(*negotiate(subnet[a].supported, subnet[b].supported));
  const size_t width_length = best.find('x') + 1;
  for (const std::string& whole :
       {text, text + best.substr(width_length), best.substr(0, width_length) + text}) {
    if (const auto limit = parse_link_rate(whole)) return limit;
  }
  return fail(EINVAL, "--rate {}: give a width, a speed or both, such as 1x, QDR or 1xQDR",
              printable(text));
}

Result<> add_link(Fabric& fabric, const ipc::LinkRequest& change, std::span<const PortId> ports) {
  const Subnet& subnet = fabric.subnet();
  if (ports.size() != 2 || ports[0] == ports[1]) {
    return fail(EINVAL, "a cable joins two ports, as in: uhca link add leaf0:7 spine1:2");
  }
  for (const PortId port : ports) {
    if (!subnet[port].peer) continue;
    return fail(EBUSY, "{} has a cable to {} already: take it away with `uhca link remove`",
                subnet.describe(port), subnet.describe(*subnet[port].peer));
  }
  fabric.add_cable(ports[0], ports[1], TRY(read_limit(subnet, ports[0], ports[1], change)));
  return {};
}

// Returns the limit of the cable's rate, if the change can be made to the cable.
Result<std::optional<LinkRate>> check_link(const Subnet& subnet, PortId port,
                                           const ipc::LinkRequest& change) {
  const std::optional<PortId> peer = subnet[port].peer;
  if (!peer) return fail(ENOLINK, "{} has no cable", subnet.describe(port));
  const bool needs_both_ends = change.action == ipc::LinkAction::kRemove || change.rate[0] != 0;
  if (needs_both_ends && subnet.topology()[peer->node].elsewhere) {
    return fail(EREMOTE,
                "the cable at {} leads to another machine, so it can be neither removed nor slowed",
                subnet.describe(port));
  }
  return read_limit(subnet, port, *peer, change);
}

Result<> change_link(Fabric& fabric, PortId port, const ipc::LinkRequest& change,
                     std::optional<LinkRate> limit) {
  using enum ipc::LinkAction;
  switch (change.action) {
    case kDown:
    case kUp:
      return fabric.plug(port, change.action == kUp, limit);
    case kRemove:
      // The user may have named the cable's other end too.
      return fabric.subnet()[port].peer ? fabric.remove_cable(port) : Result<>();
    case kClear:
      return fabric.set_fault(port, std::nullopt);
    case kFault:
      return fabric.set_fault(
          port, CableFault{change.drop, change.corrupt, change.duplicate, change.reorder,
                           Duration(change.delay_ns), change.seed});
    default:
      return fail(EINVAL, "unknown change {} to a link", raw(change.action));
  }
}

}  // namespace

Result<> change_links(Fabric& fabric, const ipc::LinkRequest& change, std::string_view names) {
  std::vector<PortId> ports;
  for (const std::string_view name : split_names(names))
    ports.push_back(TRY(find_cable_end(fabric.topology(), name)));
  if (change.action == ipc::LinkAction::kAdd) return add_link(fabric, change, ports);

  std::vector<std::optional<LinkRate>> limits;
  limits.reserve(ports.size());
  for (const PortId port : ports) limits.push_back(TRY(check_link(fabric.subnet(), port, change)));
  for (size_t i = 0; i < ports.size(); ++i) TRY(change_link(fabric, ports[i], change, limits[i]));
  return {};
}

}  // namespace uhca::model
