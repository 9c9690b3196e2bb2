#include "daemon/fabric/fabric.h"

#include "hw/vfio/vfio.h"

namespace uhca::daemon {

std::string machine_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Result<std::unique_ptr<Fabric>> Fabric::start(EventLoop& loop, Options options,
                                              std::string directory, Dispatch dispatch) {
  std::unique_ptr<Fabric> fabric(new Fabric(loop, std::move(options), std::move(directory)));
  TRY(fabric->options_.plan ? fabric->start_backend() : fabric->open_cards());
  for (auto& [index, files] : fabric->options_.disks)
    TRY(TRY(fabric->node(index))->serve_disks(loop, files));
  fabric->server_ =
      TRY(Server::listen(loop, fabric->directory_ + "/" + ipc::kSocketName, fabric->options_.group,
                         std::bind_front(dispatch, std::ref(*fabric))));
  return fabric;
}

Fabric::~Fabric() {
  stopping_ = true;
  // A client whose socket has closed must find its device failed, or it could not release objects.
  for (const auto& [index, node] : nodes_) {
    for (const auto& hca : node->hcas()) hca->raise_failure_flag();
  }
}

Result<> Fabric::start_backend() {
  const software::Listeners listeners{
      .refused = [this](auto node, auto cause) { explanations_.record(node, 0, cause); },
      // A real host with no program still has a kernel that refuses connections, so we bring up the
      // host's driver to do that.
      .unattended =
          [this](u32 index) {
            if (stopping_ || is_lent(index)) return;
            if (const auto up = node(index); !up) explainer(index)(up.error().message);
          },
      .cable_failed = [this](auto cause) { explanations_.record(machine_name(), 0, cause); }};
  backend_ = TRY(options_.plan(loop_, listeners));
  addresses_.emplace(backend_.get(), options_.addresses);
  networks_.emplace(loop_, *addresses_, directory_);
  has_strangers_ =
      backend_->has_uplink() || std::ranges::any_of(backend_->hosts(), &software::Host::elsewhere);
  static_administrator_ = std::make_unique<StaticAdministrator>(loop_, *backend_);
  keep_one_listening();
  return options_.manager == SubnetManager::kStatic ? backend_->manage_statically() : Result<>();
}

Result<> Fabric::open_cards() {
  addresses_.emplace(nullptr, options_.addresses);
  networks_.emplace(loop_, *addresses_, directory_);
  Node::Cards cards;
  for (const auto& address : options_.cards) cards.buses.push_back(TRY(hw::open_vfio(address)));
  Node& machine = *TRY(add_node(0, machine_name(), std::move(cards)));
  const auto is_ethernet = [](const auto& hca) { return hca->device().info().is_ethernet(); };
  if (options_.ethernet != EthernetSettings{} && std::ranges::none_of(machine.hcas(), is_ethernet))
    return fail(EINVAL,
                "--gateway, --vlan and --mtu are for Ethernet, and no port is in that mode");
  if (options_.manager == SubnetManager::kOpenSm &&
      std::ranges::all_of(machine.hcas(), is_ethernet))
    return fail(EINVAL, "the ports are Ethernet, which has no subnet manager: leave --sm out");
  // Without the right to make an interface, the daemon still answers ARP and serves rdma_cm.
  const Result<> shown =
      options_.namespaces ? Result<>() : networks_->use_machine(0, machine.ip().macs());
  if (!shown && shown.error().code != EPERM && shown.error().code != EACCES)
    explainer(0)("the machine gets no IP interface: " + shown.error().message);
  has_strangers_ = true;
  return start_ip(machine);
}

bool Fabric::is_ethernet() const {
  if (backend_) return backend_->is_ethernet();
  return std::ranges::all_of(nodes_.at(0)->hcas(),
                             [](const auto& hca) { return hca->device().info().is_ethernet(); });
}

Result<software::Backend*> Fabric::backend() {
  if (backend_) return backend_.get();
  return fail(EOPNOTSUPP, "this daemon drives real cards, and has no software fabric");
}

software::Explain Fabric::explainer(u32 index) {
  const std::string name = backend_ ? addresses_->host(index)->name : machine_name();
  return [this, name](std::string_view cause) { explanations_.record(name, 0, cause); };
}

Result<const software::Host*> Fabric::local_host(u32 index) const {
  const software::Host* host = addresses_->host(index);
  if (host != nullptr && !host->elsewhere) return host;
  return fail(ENODEV, "the fabric has no host with index {}", index);
}

Result<u32> Fabric::find_node(std::string_view name) const {
  if (!backend_) {
    if (name.empty() || name == nodes_.at(0)->name()) return 0;
    return fail(ENODEV, "no node {}: real cards belong to this machine, {}", name, machine_name());
  }
  const u32 index = TRY(backend_->find_node(name));
  if (name.empty() || local_host(index)) return index;
  return fail(EINVAL, "{} is not a host, so no program can run on it", name);
}

Result<Node*> Fabric::node(u32 index) {
  if (const auto found = nodes_.find(index); found != nodes_.end()) return found->second.get();
  const software::Host& host = *TRY(local_host(index));
  const std::string& name = host.name;
  if (is_lent(index)) {
    return fail(EBUSY, "the card of {} is in a virtual machine: choose another --node", name);
  }
  Node::Cards cards;
  for (u8 function = 0; function < host.functions; ++function) {
    cards.software.push_back(TRY(backend_->make_card(index, function, explainer(index))));
    cards.buses.push_back(TRY(cards.software.back()->open_bus()));
  }
  Node* node = TRY(add_node(index, name, std::move(cards)));
  if (has_strangers_) wake(index);
  return node;
}

Result<Node*> Fabric::add_node(u32 index, std::string name, Node::Cards cards) {
  auto node = TRY(
      Node::open({loop_, explanations_, *addresses_, options_.ethernet, static_administrator_.get(),
                  strict_requests_, *this, directory_, options_.device_name},
                 index, std::move(name), std::move(cards)));
  return nodes_.emplace(index, std::move(node)).first->second.get();
}

Result<> Fabric::make_namespaces(Node& node) {
  if (!options_.namespaces) return {};
  return networks_->make_namespaces(node.index(), node.name(), node.ip().macs());
}

Result<> Fabric::start_ip(Node& node) {
  TRY(make_namespaces(node));
  return node.ip().start(networks_->find(node.index()));
}

void Fabric::wake_owner_of(const SocketAddress& address) {
  if (const auto owner = addresses_->owner_of(address)) wake(owner->node);
}

bool Fabric::needs_asking() const {
  return has_strangers_ || options_.namespaces || backend_->is_capturing();
}

void Fabric::wake(u32 index) {
  if (stopping_ || is_lent(index) || !local_host(index)) return;
  const Result<Node*> up = node(index);
  const Result<> started = up ? start_ip(**up) : Failure(up.error());
  if (!started) explainer(index)(started.error().message);
}

// A loan begins or ends, and the host's address goes to another QP. The first of our hosts to hear
// a guest's ARP wakes the one that is meant, but IPv6 asks only an address's owner. So every host
// that is up listens from now on.
void Fabric::follow_loan(u32 index) {
  has_strangers_ = true;
  for (const auto& [other, node] : nodes_) {
    wake(other);
    for (const auto& interface : node->ip().interfaces()) interface->distrust_neighbours();
  }
  if (networks_->find(index) != nullptr) wake(index);
  keep_one_listening();
}

// On Ethernet any host that is up hears every question, and wakes the host that it is for.
void Fabric::keep_one_listening() {
  if (!has_strangers_ || !backend_->is_ethernet()) return;
  for (const software::Host& host : backend_->hosts()) {
    if (!nodes_.empty()) return;
    wake(host.node);
  }
}

Result<ObserverToken> Fabric::lend(u32 index) {
  const std::string name = TRY(local_host(index))->name;
  if (is_lent(index)) {
    return fail(EBUSY, "the card of {} is in another virtual machine: choose another --node", name);
  }
  if (options_.disks.contains(index)) {
    return fail(EBUSY, "{} serves a --disk, so a guest cannot have its card: choose another --node",
                name);
  }
  ObserverToken token(this, [index](Fabric* fabric) {
    fabric->loan_ends_[index] = fabric->loop_.after({}, [=] { fabric->follow_loan(index); });
  });
  lent_[index] = token;
  if (nodes_.contains(index)) TRY(take_down(index));
  follow_loan(index);
  return token;
}

Result<> Fabric::take_down(u32 index) {
  std::set<pid_t> clients = server_->clients_of(index);
  bool has_opensm = false;
  for (const auto& opensm : opensms_) {
    if (!opensm || opensm->node() != index) continue;
    has_opensm = true;
    clients.erase(opensm->pid());
  }
  if (!clients.empty()) {
    return fail(EBUSY, "process {} is using the card of {}: choose another --node",
                *clients.begin(), nodes_.at(index)->name());
  }
  if (has_opensm) TRY(place_opensms());
  server_->disconnect(index);
  nodes_.erase(index);
  return has_opensm ? start_opensms(true) : Result<>();
}

// Chooses the places among the hosts that are not lent, and stops each OpenSM that has to move.
Result<> Fabric::place_opensms() {
  auto places = backend_ ? backend_->place_managers([this](u32 host) { return !is_lent(host); })
                         : std::vector<software::ManagerPlace>(1);
  if (places.empty()) return fail(ENODEV, "no cabled host is free to run OpenSM: use --sm static");
  opensms_.resize(places.size());
  for (size_t i = 0; i < places.size(); ++i) {
    auto& opensm = opensms_[i];
    if (opensm && (opensm->node() != places[i].node || opensm->port() != places[i].port))
      opensm.reset();
  }
  opensm_places_ = std::move(places);
  return {};
}

Result<> Fabric::start_opensms(bool with_standbys) {
  for (size_t i = 0; i < opensms_.size(); ++i) {
    const software::ManagerPlace& place = opensm_places_[i];
    if (opensms_[i] || (place.stands_by && !with_standbys)) continue;
    bool has_qp0 = false;
    for (const auto [hca, port] : TRY(node(place.node))->ports()) {
      has_qp0 |= TRY(hca->device().has_smi(port));
    }
    if (!has_qp0) {
      return fail(EPERM, "a virtual function has no QP0 for OpenSM: use --sm {}",
                  backend_ ? "static" : "none");
    }
    opensms_[i] = TRY(OpenSm::start(loop_, directory_, i, place, options_.opensm_settings,
                                    explainer(place.node)));
  }
  return {};
}

Result<ipc::Progress> Fabric::await_subnet() {
  if (options_.manager != SubnetManager::kOpenSm) return ipc::Progress{};
  if (opensms_.empty()) TRY(place_opensms());
  TRY(start_opensms(false));
  for (const auto& opensm : opensms_) {
    if (opensm) TRY(opensm->health());
  }
  if (backend_) {
    const ipc::Progress progress = backend_->progress(opensm_places_);
    if (progress.active_ports == progress.expected_ports) TRY(start_opensms(true));
    return progress;
  }
  // On real cards OpenSM takes the first port that has a link, so any one active port will do.
  ipc::Progress progress{.expected_ports = 1};
  for (const auto [hca, port] : nodes_.at(0)->ports()) {
    if (TRY(device::query_port(hca->device(), port)).state == IBV_PORT_ACTIVE)
      progress.active_ports = 1;
  }
  return progress;
}

}  // namespace uhca::daemon
