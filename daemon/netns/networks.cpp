#include "daemon/netns/networks.h"

#include "daemon/ip/host_names.h"
#include "daemon/netns/entry.h"

namespace uhca::daemon {

const HostNetwork* Networks::find(u32 node) const {
  const auto found = hosts_.find(node);
  return found != hosts_.end() ? &found->second : nullptr;
}

Result<> Networks::make_namespaces(u32 node, const std::string& own_name, Interfaces interfaces) {
  if (hosts_.contains(node)) return {};
  if (!host_names_) {
    auto names = choose_host_names(addresses_.hosts());
    TRY(write_resolver_files(runtime_directory_, hosts_file(addresses_, names)));
    host_names_ = std::move(names);
  }
  const software::Host* host = addresses_.host(node);
  const size_t index = host != nullptr ? host - addresses_.hosts().data() : 0;
  auto made = make(host != nullptr ? host_names_->at(index) : own_name, interfaces,
                   plan_host_routes(addresses_.hosts(), index));
  if (!made) {
    if (made.error().code == EMFILE) return out_of_descriptors();
    return fail(made.error().code, "--netns: {}", made.error().message);
  }
  hosts_.emplace(node, std::move(*made));
  return {};
}

Result<HostNetwork> Networks::make(const std::string& host_name, Interfaces interfaces,
                                   const HostRoutes& plan) {
  NamespaceMaker::Made made = TRY(maker_.make(host_name, interfaces.size(), plan.forwards));
  HostNetwork network{.namespaces = std::move(made.namespaces), .forwards = plan.forwards};
  for (size_t number = 0; number < interfaces.size(); ++number) {
    network.tuns.push_back(TRY(Tun::create(loop_, std::move(made.interfaces[number]),
                                           Tun::Home::kOwnNamespace, interfaces[number])));
    if (number >= plan.by_interface.size()) continue;
    for (const IpRoute& route : plan.by_interface[number]) network.tuns.back()->keep_route(route);
  }
  return network;
}

Result<> Networks::use_machine(u32 node, Interfaces interfaces) {
  HostNetwork network;
  for (const std::optional<ib::Mac>& mac : interfaces)
    network.tuns.push_back(
        TRY(Tun::create(loop_, TRY(TunFiles::open()), Tun::Home::kMachine, mac)));
  hosts_.emplace(node, std::move(network));
  return {};
}

}  // namespace uhca::daemon
