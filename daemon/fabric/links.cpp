// The daemon's side of `uhca link`.
#include "daemon/umad/requests.h"
#include "ipc/management_messages.h"

namespace uhca::daemon {
namespace {

Result<> change_link(model::Fabric& fabric, model::PortId port, const ipc::LinkRequest& change) {
  switch (change.action) {
    case ipc::LinkAction::kDown:
      return fabric.plug(port, false);
    case ipc::LinkAction::kUp:
      return fabric.plug(port, true);
    case ipc::LinkAction::kClear:
      return fabric.set_fault(port, std::nullopt);
    case ipc::LinkAction::kFault:
      return fabric.set_fault(
          port, model::CableFault{change.drop, change.corrupt, change.duplicate, change.reorder,
                                  Duration(change.delay_ns), change.seed});
  }
  return fail(EINVAL, "unknown change {} to a link", raw(change.action));
}

}  // namespace

Result<> change_links(Daemon& daemon, Request& request) {
  model::Fabric& fabric = *TRY(daemon.fabric());
  const auto change = TRY(request.read<ipc::LinkRequest>());

  // One bad name changes no cable.
  std::vector<model::PortId> ports;
  for (std::string_view rest = request.text(); !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find('\0'));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    const model::PortId port = TRY(fabric.topology().find_port(name));
    if (!fabric.topology()[port.node].ports[port.number].peer) {
      return fail(ENOLINK, "{} has no cable", name);
    }
    ports.push_back(port);
  }
  for (const model::PortId port : ports) TRY(change_link(fabric, port, change));
  return {};
}

}  // namespace uhca::daemon
