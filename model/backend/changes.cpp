#include "model/backend/changes.h"

#include "base/text.h"

namespace uhca::model {
namespace {

Result<> change_link(Fabric& fabric, PortId port, const ipc::LinkRequest& change) {
  using enum ipc::LinkAction;
  switch (change.action) {
    case kDown:
    case kUp:
      return fabric.plug(port, change.action == kUp);
    case kClear:
      return fabric.set_fault(port, std::nullopt);
    case kFault:
      return fabric.set_fault(
          port, CableFault{change.drop, change.corrupt, change.duplicate, change.reorder,
                           Duration(change.delay_ns), change.seed});
  }
  return fail(EINVAL, "unknown change {} to a link", raw(change.action));
}

}  // namespace

// A node's own name may end in a colon and a number, so the whole is tried first.
Result<PortId> find_part(const Topology& topology, std::string_view name) {
  const Result<NodeId> node = topology.find_node(name);
  if (node) return PortId{*node, 0};
  return node.error().code == ENOENT ? topology.find_port(name) : Failure(node.error());
}

Result<> change_links(Fabric& fabric, const ipc::LinkRequest& change, std::string_view names) {
  std::vector<PortId> ports;
  while (!names.empty()) {
    const std::string_view name = take_until(names, {"\0", 1});
    const PortId port = ports.emplace_back(TRY(fabric.topology().find_port(name)));
    if (!fabric.topology()[port.node].ports[port.number].peer) {
      return fail(ENOLINK, "{} has no cable", name);
    }
  }
  for (const PortId port : ports) TRY(change_link(fabric, port, change));
  return {};
}

Result<> change_nodes(Fabric& /*fabric*/, const ipc::NodeRequest& change,
                      std::string_view /*names*/) {
  return fail(EOPNOTSUPP, "unknown change {} to a node", raw(change.action));
}

}  // namespace uhca::model
