#include "daemon/fabric/node.h"

#include "base/text.h"

namespace uhca::daemon {
namespace {

// Counts up from the first name: mlx5_0, mlx5_1 and so on.
std::string nth_device_name(const std::string& first, u32 unit) {
  if (unit == 0) return first;
  const size_t digits = first.find_last_not_of("0123456789") + 1;
  const u32 number = parse_number<u32>(first.substr(digits)).value_or(0);
  return first.substr(0, digits) + std::to_string(number + unit);
}

}  // namespace

Result<std::unique_ptr<Node>> Node::open(const Setting& setting, u32 index, std::string name,
                                         Cards cards) {
  const std::string& directory = setting.runtime_directory;
  const std::string own = fmt::format("{}/{}{}", directory, ipc::kNodeDirectoryPrefix, index);
  TRY(LiveTree::link_to_shims_tree(own));
  auto files = TRY(FileTree::create(own + "/" + ipc::kShimDirectoryName));
  std::unique_ptr<Node> node(new Node(index, std::move(name),
                                      Sysfs(std::move(files), directory + "/" + ipc::kSocketName),
                                      std::move(cards)));
  node->directory_ = own;
  for (auto& bus : node->cards_.buses) TRY(node->add_hca(setting, std::move(bus)));
  TRY(node->start_services(setting));
  return node;
}

Result<> Node::start_services(const Setting& setting) {
  for (const device::HcaPort& place : ports_)
    subnet_ports_.push_back(
        TRY(SubnetPort::open(setting.loop, place, setting.static_administrator)));
  ip_ = TRY(IpHost::create(setting.loop, index_, subnet_ports_, setting.addresses, setting.ethernet,
                           setting.surroundings));
  const u32 host_number = setting.addresses.host_number(index_);
  for (size_t number = 0; number < ip_->interfaces().size(); ++number) {
    TRY(publish_interface(number, host_number));
    observing_.push_back(ip_->interfaces()[number]->changes().add([=, this] {
      const Result<> done = publish_interface(number, host_number);
      if (!done) hcas_[0]->explain(done.error().message);
    }));
  }
  cm_ = TRY(CmStack::start(setting.loop, subnet_ports_, setting.addresses, *ip_,
                           setting.strict_requests));
  return {};
}

Result<> Node::serve_disks(EventLoop& loop, std::span<storage::DiskFile> files) {
  if (std::ranges::any_of(hcas_,
                          [](const auto& hca) { return hca->device().info().is_ethernet(); }))
    return fail(EOPNOTSUPP, "--disk needs InfiniBand, and {} has an Ethernet port", name_);
  io_unit_ = TRY(storage::IoUnit::start(loop, cm_->ports(), files));
  return {};
}

// An interface that the kernel does not have is the shim's, which is always up, and which only
// software hosts get.
Result<> Node::publish_interface(u8 number, u32 host_number) {
  const netdev::Interface& interface = *ip_->interfaces()[number];
  const Tun* tun = interface.tun();
  if (tun == nullptr && host_number == 0) return {};
  Sysfs::Interface shown{.port = {&interface.port().hca(), interface.port().number()},
                         .pkey = interface.port().default_pkey(),
                         .address = encode(interface.link_address()),
                         .host_number = host_number};
  if (tun != nullptr) {
    shown.name = tun->name();
    shown.index = tun->index();
    shown.mtu = tun->state().mtu;
    shown.running = tun->state().up && interface.has_carrier();
    shown.in_kernel = true;
  } else {
    shown.name = ipc::interface_names(interface.is_ethernet()).at(number);
    if (interface.is_ethernet()) shown.mtu = interface.mtu();
    shown.index = ipc::kInterfaceIndex + number;
  }
  return sysfs_.publish_interface(shown);
}

Result<> Node::add_hca(const Setting& setting, std::unique_ptr<hw::OwnerBus> bus) {
  const u32 unit = hcas_.size();
  const auto explain = [this, &log = setting.explanations](std::string_view cause, pid_t client) {
    log.record(name_, client, cause);
  };
  device::Hca& hca = *hcas_.emplace_back(TRY(device::Hca::open(
      setting.loop, std::move(bus), nth_device_name(setting.device_name, unit), explain)));

  // This observer is the first, so the files are current before any client hears of the event.
  observing_.push_back(hca.events().add([this, &hca](u8 port, ibv_event_type /*event*/) {
    if (port == 0) return;
    if (const auto done = sysfs_.refresh_port(hca, port); !done) hca.explain(done.error().message);
  }));
  TRY(sysfs_.publish(hca, {index_, unit}, ports_.size()));
  for (u8 port = 1; port <= hca.port_count(); ++port) ports_.push_back({&hca, port});
  return {};
}

Result<device::Hca*> Node::hca(u32 unit) const {
  if (unit >= hcas_.size()) return fail(ENODEV, "{} has no device {}", name_, unit);
  return hcas_[unit].get();
}

Result<device::HcaPort> Node::port(u32 unit) const {
  if (unit >= ports_.size()) return fail(ENODEV, "{} has no port {}", name_, unit);
  return ports_[unit];
}

Result<> Node::refresh_file(std::string_view path) {
  for (const auto& hca : hcas_) {
    if (path.starts_with(hca->name() + "/")) {
      return sysfs_.refresh(*hca, path.substr(hca->name().size() + 1));
    }
  }
  return {};
}

Result<> Node::keep_files_current(EventLoop& loop, LiveTree::Need need) {
  if (live_tree_) return {};
  auto made = LiveTree::create(loop, directory_, need, [this](const std::string& file) {
    (void)refresh_file(file);  // A card that has failed keeps its last values.
    const size_t slash = file.find('/');
    const auto hca = std::ranges::find(hcas_, file.substr(0, slash), &device::Hca::name);
    return sysfs_.text_of(**hca, file.substr(slash + 1));
  });
  if (!made) {
    LiveTree::withdraw_link(directory_);
    return fail(made.error().code, "cannot keep the files in {} current: {}", directory_,
                made.error().message);
  }
  live_tree_ = std::move(*made);
  return {};
}

void Node::offer_current_files(EventLoop& loop, Duration delay) {
  if (live_tree_offer_) return;
  live_tree_offer_ = loop.after(
      delay, [this, &loop] { (void)keep_files_current(loop, LiveTree::Need::kIfCheap); });
}

}  // namespace uhca::daemon
