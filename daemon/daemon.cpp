#include "daemon/daemon.h"

#include <algorithm>

#include "hw/vfio/vfio.h"

namespace uhca::daemon {
namespace {

// With real cards there is one node, this machine.
std::string machine_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Failure no_software_fabric() {
  return fail(EOPNOTSUPP, "this daemon drives real cards, and has no software fabric");
}

}  // namespace

Result<std::unique_ptr<Daemon>> Daemon::start(EventLoop& loop, Options options,
                                              std::string directory) {
  std::unique_ptr<Daemon> daemon(new Daemon(loop, std::move(options), std::move(directory)));
  TRY(daemon->options_.cards.empty() ? daemon->start_fabric() : daemon->open_cards());
  daemon->server_ = TRY(
      Server::listen(loop, daemon->directory_ + "/" + ipc::kSocketName, daemon->options_.group,
                     [self = daemon.get()](Request& request) { return dispatch(*self, request); }));
  return daemon;
}

Daemon::~Daemon() {
  // A client whose socket has closed must find its device failed, or it could not release objects.
  for (const auto& [index, node] : nodes_) {
    for (const auto& hca : node->hcas()) hca->raise_failure_flag();
  }
  if (fabric_) fabric_->on_unattended_host([](model::NodeId) {});
}

Result<> Daemon::start_fabric() {
  fabric_ = model::Fabric::create(loop_, std::move(options_.topology));
  machine_ = TRY(model::Machine::create(loop_, *fabric_));
  addresses_.emplace(fabric_.get(), options_.addresses);
  static_administrator_ = std::make_unique<StaticAdministrator>(loop_, *fabric_);
  machine_->on_explanation([this](model::NodeId node, std::string_view cause) {
    explanations_.record(fabric_->name(node), 0, cause);
  });
  // A host with no program still has a kernel, which would refuse a connection.
  fabric_->on_unattended_host([this](model::NodeId host) {
    if (is_lent(raw(host))) return;
    if (const auto up = node(raw(host)); !up) {
      explanations_.record(fabric_->name(host), 0, up.error().message);
    }
  });
  if (!options_.ethdev.device.empty()) {
    tunnel_ = std::make_unique<model::Tunnel>(
        loop_, *fabric_, TRY(open_ethdev(options_.ethdev)),
        [this](std::string_view cause) { explanations_.record(machine_name(), 0, cause); });
  }
  if (options_.manager == SubnetManager::kStatic) TRY(fabric_->manage_statically());
  return {};
}

Result<> Daemon::open_cards() {
  addresses_.emplace(nullptr, options_.addresses);
  std::vector<std::unique_ptr<hw::OwnerBus>> buses;
  buses.reserve(options_.cards.size());
  for (const std::string& address : options_.cards) buses.push_back(TRY(hw::open_vfio(address)));
  TRY(add_node(0, machine_name(), nullptr, std::move(buses)));
  return {};
}

Result<model::Fabric*> Daemon::fabric() {
  if (!fabric_) return no_software_fabric();
  return fabric_.get();
}

Result<model::Machine*> Daemon::machine() {
  if (!machine_) return no_software_fabric();
  return machine_.get();
}

bool Daemon::is_host(u32 index) const {
  return fabric_ && index < fabric_->topology().nodes.size() &&
         fabric_->topology().nodes[index].kind == model::NodeKind::kHost &&
         !fabric_->topology().nodes[index].elsewhere;
}

bool Daemon::is_lent(u32 index) const {
  return lent_.contains(index) && !lent_.at(index).expired();
}

Result<u32> Daemon::find_node(std::string_view name) const {
  if (!fabric_) {
    if (name.empty() || name == nodes_.at(0)->name()) return 0;
    return fail(ENODEV, "no node {}: real cards belong to this machine, {}", name, machine_name());
  }
  if (name.empty()) return raw(fabric_->topology().first_host());
  const u32 index = raw(TRY(fabric_->topology().find_node(name)));
  if (!is_host(index)) return fail(EINVAL, "{} is not a host, so no program can run on it", name);
  return index;
}

Result<Node*> Daemon::node(u32 index) {
  if (const auto found = nodes_.find(index); found != nodes_.end()) return found->second.get();
  if (!is_host(index)) return fail(ENODEV, "the fabric has no host with index {}", index);
  const model::NodeId id{index};
  if (is_lent(index)) {
    return fail(EBUSY, "the card of {} is in a virtual machine: choose another --node",
                fabric_->name(id));
  }
  auto card = TRY(model::Card::create(loop_, *machine_, *fabric_, id, options_.quirks));
  card->on_refusal(
      [this, id](std::string_view cause) { explanations_.record(fabric_->name(id), 0, cause); });
  std::vector<std::unique_ptr<hw::OwnerBus>> buses;
  buses.push_back(TRY(card->open_bus()));
  return add_node(index, fabric_->name(id), std::move(card), std::move(buses));
}

Result<Node*> Daemon::add_node(u32 index, std::string name, std::unique_ptr<model::Card> card,
                               std::vector<std::unique_ptr<hw::OwnerBus>> buses) {
  auto node = TRY(Node::open({loop_, explanations_, *addresses_, static_administrator_.get(),
                              directory_, options_.device_name},
                             index, std::move(name), std::move(card), std::move(buses)));
  return nodes_.emplace(index, std::move(node)).first->second.get();
}

Result<ObserverToken> Daemon::lend(u32 index) {
  if (!is_host(index)) return fail(ENODEV, "the fabric has no host with index {}", index);
  if (is_lent(index)) {
    return fail(EBUSY, "the card of {} is in another virtual machine: choose another --node",
                fabric_->name(model::NodeId{index}));
  }
  ObserverToken token = std::make_shared<u32>(index);
  lent_[index] = token;
  if (nodes_.contains(index)) TRY(take_down(index));
  return token;
}

Result<> Daemon::take_down(u32 index) {
  const bool has_opensm = opensm_ && opensm_->node() == index;
  std::set<pid_t> clients = server_->clients_of(index);
  if (has_opensm) clients.erase(opensm_->pid());
  if (!clients.empty()) {
    return fail(EBUSY, "process {} is using the card of {}: choose another --node",
                *clients.begin(), nodes_.at(index)->name());
  }
  if (has_opensm) {
    TRY(opensm_host());
    opensm_.reset();
  }
  server_->disconnect(index);
  nodes_.erase(index);
  return has_opensm ? start_opensm() : Result<>();
}

Result<u32> Daemon::opensm_host() const {
  if (!fabric_) return 0;
  const auto& nodes = fabric_->topology().nodes;
  for (u32 index = 0; index < nodes.size(); ++index) {
    const auto cabled = [](const model::TopologyPort& port) { return port.peer.has_value(); };
    if (is_host(index) && !is_lent(index) && std::ranges::any_of(nodes[index].ports, cabled)) {
      return index;
    }
  }
  return fail(ENODEV, "no cabled host is free to run OpenSM: use --sm static");
}

Result<> Daemon::start_opensm() {
  const Node* host = TRY(node(TRY(opensm_host())));
  const auto explain = [this, name = host->name()](std::string_view cause) {
    explanations_.record(name, 0, cause);
  };
  opensm_ = TRY(OpenSm::start(loop_, directory_, host->index(), explain));
  return {};
}

Result<ipc::Progress> Daemon::await_subnet() {
  if (options_.manager != SubnetManager::kOpenSm) return ipc::Progress{};
  if (!opensm_) TRY(start_opensm());
  TRY(opensm_->health());
  if (fabric_) {
    const model::BringUp state = fabric_->bring_up(model::NodeId{opensm_->node()});
    return ipc::Progress{static_cast<u32>(state.active), static_cast<u32>(state.total),
                         static_cast<u32>(state.nodes_seen)};
  }
  // OpenSM takes the first port that has a link.
  ipc::Progress progress{.expected_ports = 1};
  for (const auto [hca, port] : nodes_.at(0)->ports()) {
    if (TRY(device::query_port(hca->device(), port)).state == IBV_PORT_ACTIVE)
      progress.active_ports = 1;
  }
  return progress;
}

}  // namespace uhca::daemon
