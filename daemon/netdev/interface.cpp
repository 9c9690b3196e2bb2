// An interface follows its link and the kernel here, and carries packets between the two.
#include "daemon/netdev/interface.h"

#include <netinet/in.h>

#include "daemon/ethernet/link.h"
#include "daemon/ipoib/link.h"
#include "daemon/netdev/icmp.h"

namespace uhca::daemon::netdev {
namespace {

constexpr u32 kUsualIpoibMtu = 2044;  // It follows from OpenSM's default for the broadcast group.
constexpr size_t kBytesPerTurn = 192 << 10;
constexpr int kPacketsPerTurn = 64;
constexpr Duration kShortestRoomPoll = 50us;
constexpr Duration kLongestRoomPoll = 100ms;

// MLD is the only common packet that has hop-by-hop options.
bool may_report_groups(const IpPacket& packet) {
  return packet.protocol() == (packet.is_ipv4() ? u8{IPPROTO_IGMP} : u8{IPPROTO_HOPOPTS});
}

}  // namespace

Interface::Interface(EventLoop& loop, SubnetPort& port, std::vector<InterfaceAddress> addresses,
                     EthernetSettings settings, Surroundings& surroundings)
    : loop_(loop),
      port_(port),
      settings_(std::move(settings)),
      surroundings_(surroundings),
      kept_(addresses),
      addresses_(std::move(addresses)),
      mtu_(is_ethernet() ? settings_.mtu.value_or(ib::kUsualEthernetMtu) : kUsualIpoibMtu),
      coalescer_([this](const Offload& offload, auto parts) { tun_->write(offload, parts); }),
      neighbours_(loop, {std::bind_front(&Interface::ask_for, this),
                         std::bind_front(&Interface::settle, this)}) {}

Result<std::unique_ptr<Interface>> Interface::create(EventLoop& loop, SubnetPort& port,
                                                     std::vector<InterfaceAddress> addresses,
                                                     const EthernetSettings& settings,
                                                     Surroundings& surroundings) {
  std::unique_ptr<Interface> made(
      new Interface(loop, port, std::move(addresses), settings, surroundings));
  if (!made->is_ethernet()) return made;
  // RoCE has this address whether or not a kernel does.
  made->kept_.push_back(made->link_local_address());
  made->addresses_ = made->kept_;
  TRY(port.hca().device().ethernet().set_mtu(made->mtu_));
  made->follow_addresses();
  port.hca().find_macs_by(std::bind_front(&Interface::find_mac, made.get()));
  return made;
}

Interface::~Interface() {
  if (is_ethernet()) port_.hca().find_macs_by({});
  if (tun_ == nullptr) return;
  tun_->on_change([] {});
  (void)tun_->set_carrier(false);
}

Result<> Interface::start() {
  if (link_) return {};
  const Link::Listeners listeners{std::bind_front(&Interface::receive, this),
                                  [this] { follow_link(); }};
  link_ = TRY(is_ethernet() ? ethernet::Link::start(loop_, port_, settings_.vlan, listeners)
                            : ipoib::Link::start(loop_, port_, listeners));
  outbox_.emplace(*link_, neighbours_);
  listen_to_groups();
  return {};
}

Result<> Interface::attach(Tun& tun) {
  TRY(tun.set_mtu(mtu_));
  TRY(tun.set_carrier(carrier_));
  // In another namespace the addresses are the user's to give, and ours may be in use there.
  const auto is_link_local = [this](const InterfaceAddress& own) {
    return own == link_local_address();
  };
  if (tun.has_moved()) std::erase_if(kept_, std::not_fn(is_link_local));
  std::vector<InterfaceAddress> kept;
  for (InterfaceAddress address : kept_) {
    // A guess at the prefix could take a route away from the machine, but not from a new namespace.
    if (address.prefix_length == 0 && tun.home() == Tun::Home::kOwnNamespace)
      address.prefix_length = address.address.family == AF_INET ? 24 : 64;
    const bool stays = address.prefix_length == 0 || is_link_local(address);
    if (stays) kept.push_back(address);
    if (!stays) TRY(tun.add_address(address));
  }
  // The machine's own default route is left as it is.
  for (const SocketAddress& gateway : settings_.gateways) {
    if (is_ethernet() && tun.home() == Tun::Home::kOwnNamespace)
      tun.keep_route({{{.family = gateway.family}, 0}, gateway});
  }
  TRY(tun.add_address(link_local_address()));
  if (kept.size() < kept_.size()) TRY(tun.bring_up());
  // The watch begins idle, so that the first packets wait in the kernel while the link joins.
  reading_ = TRY(loop_.watch(tun.fd(), 0, [this](u32) { read_kernel(); }));
  kept_ = std::move(kept);
  tun_ = &tun;
  times_up_in_kernel_ = tun.state().times_up;
  tun.on_change([this] { follow_kernel(); });
  follow_kernel();
  return {};
}

bool Interface::has_address(const SocketAddress& address) const {
  return std::ranges::count(addresses_, address.host(), &InterfaceAddress::address) != 0;
}

std::optional<InterfaceAddress> Interface::address_near(const SocketAddress& peer) const {
  std::optional<InterfaceAddress> best;
  for (const InterfaceAddress& own : addresses_) {
    if (own.is_neighbour(peer) && (!best || own.prefix_length > best->prefix_length)) best = own;
  }
  if (best || tun_ == nullptr) return best;
  const auto source = tun_->direct_source(peer.host());
  return source ? std::optional(InterfaceAddress{*source}) : std::nullopt;
}

bool Interface::is_route_to(const SocketAddress& peer) const {
  return tun_ != nullptr && tun_->direct_source(peer.host());
}

std::optional<SocketAddress> Interface::gateway_to(const SocketAddress& peer, bool is_bound) const {
  const auto gateway = tun_ != nullptr ? tun_->gateway_to(peer.host(), is_bound) : std::nullopt;
  return gateway ? gateway : own_gateway_to(peer);
}

// Once a namespace has the gateway's network, its routes decide.
std::optional<SocketAddress> Interface::own_gateway_to(const SocketAddress& peer) const {
  const bool has_routes = tun_ != nullptr && tun_->home() == Tun::Home::kOwnNamespace;
  const auto has_prefix_of = [&](const SocketAddress& other) {
    return std::ranges::any_of(has_routes ? kept_ : addresses_, [&](const InterfaceAddress& own) {
      return own.is_neighbour(other);
    });
  };
  if (!is_ethernet() || address_near(peer)) return std::nullopt;
  for (const SocketAddress& gateway : settings_.gateways) {
    if (gateway.family == peer.family && has_prefix_of(gateway)) return gateway;
  }
  return std::nullopt;
}

HardwareAddress Interface::link_address() const {
  if (link_) return link_->address();
  if (is_ethernet()) return port_.hca().device().info().mac;
  return ib::LinkAddress{.gid = port_.view().gids.at(0)};
}

InterfaceAddress Interface::link_local_address() const {
  if (is_ethernet()) return {{AF_INET6, ib::link_local_gid(port_.hca().device().info().mac)}, 64};
  const ib::Gid& gid = port_.view().gids.at(0);
  SocketAddress address{AF_INET6, gid};
  store_be<u64>(address.bytes.data(), 0xfe80ULL << 48);
  store_be<u64>(&address.bytes[8], load_be<u64>(&gid[8]) ^ ib::kUniversalBit);
  return {address, 64};
}

void Interface::follow_kernel() {
  // The kernel drops this address with the interface, and cannot make it without a link address.
  if (std::exchange(times_up_in_kernel_, tun_->state().times_up) != tun_->state().times_up)
    complain_if_failed(tun_->add_address(link_local_address()));
  if (const std::string& why = tun_->state().why_lost; !why.empty()) {
    port_.explain_ip(
        fmt::format("the interface has moved, and the daemon {}: move it only to a namespace of "
                    "the fabric's owner",
                    why));
  }
  addresses_ = tun_->state().addresses;
  addresses_.insert(addresses_.end(), kept_.begin(), kept_.end());
  follow_addresses();
  follow_mtu();
  if (tun_->state().up) complain_if_failed(start());
  if (link_) listen_to_groups();
  set_reading(link_state_ != Link::State::kJoining);
  changes_.notify();
}

void Interface::listen_to_groups() {
  std::vector<SocketAddress> groups =
      tun_ != nullptr ? tun_->state().groups : std::vector<SocketAddress>();
  for (const InterfaceAddress& own : addresses_) {
    if (own.address.family != AF_INET6) continue;
    groups.push_back(all_nodes_group());
    groups.push_back(solicited_node_group(own.address));
  }
  link_->listen_to(groups);
}

void Interface::follow_link() {
  using enum Link::State;
  const Link::State state = link_->state();
  if (std::exchange(link_state_, state) != state) {
    if (state != kJoining) carrier_ = state == kUp;
    if (state == kUp && std::exchange(mtu_, link_->mtu()) != link_->mtu() && tun_ != nullptr)
      complain_if_failed(tun_->set_mtu(mtu_));
    if (tun_ != nullptr) complain_if_failed(tun_->set_carrier(carrier_));
    set_reading(state != kJoining);
    if (state == kUp) neighbours_.distrust();
    // A stranger may remember an earlier QP of this port's.
    if (state == kUp && (std::exchange(has_been_up_, true) || surroundings_.has_strangers()))
      announce();
    if (state == kDown) searches_.notify({}, fail(EHOSTUNREACH, "{}", link_->why_down()));
    changes_.notify();
  }
  outbox_->retry();
  link_->flush();
}

void Interface::complain_if_failed(const Result<>& outcome) {
  if (!outcome) port_.explain_ip(outcome.error().message);
}

void Interface::receive(std::span<const Frame> frames) {
  for (const Frame& frame : frames) {
    if (frame.type == ib::EtherType::kArp) {
      if (const auto message = Discovery::from_arp(frame.payload, layer())) hear(*message, frame);
    } else if (const auto packet = IpPacket::parse(frame.payload)) {
      if (frame.type == (packet->is_ipv4() ? ib::EtherType::kIpv4 : ib::EtherType::kIpv6))
        receive_ip(*packet, frame);
    }
  }
  coalescer_.flush();
  link_->flush();
}

void Interface::receive_ip(const IpPacket& packet, const Frame& frame) {
  if (const auto message = Discovery::from_ipv6(packet, layer())) return hear(*message, frame);
  const auto is_among = [&packet](const std::vector<InterfaceAddress>& addresses) {
    return std::ranges::count(addresses, packet.destination(), &InterfaceAddress::address) != 0;
  };
  if (!kept_.empty() && is_among(kept_) &&
      !(tun_ != nullptr && is_among(tun_->state().addresses))) {
    if (const auto reply = echo_reply(packet))
      outbox_->send(own_gateway_to(packet.source()).value_or(packet.source()), frame.type, *reply);
  } else if (tun_ != nullptr) {
    coalescer_.add(packet);
  }
}

void Interface::set_reading(bool reading) {
  awaiting_room_.cancel();
  loop_.change_events(reading_, reading ? u32{EPOLLIN} : 0);
}

// One turn sends no more than a neighbour's receive queue takes, since a software host's receiver
// runs in this thread too.
void Interface::read_kernel() {
  if (link_state_ == Link::State::kUp && !link_->has_room()) {
    set_reading(false);
    room_poll_ = std::clamp(room_poll_ * 2, kShortestRoomPoll, kLongestRoomPoll);
    awaiting_room_ = loop_.after(room_poll_, [this] { set_reading(true); });
    return;
  }
  room_poll_ = {};
  bool groups_changed = false;
  size_t bytes = 0;
  for (int count = 0; count < kPacketsPerTurn && bytes < kBytesPerTurn; ++count) {
    const auto read = tun_->read();
    if (!read && read.error() == EBADFD) reading_.cancel();  // The user has deleted the interface.
    if (!read) break;
    bytes += read->bytes.size();
    const auto packet = IpPacket::parse(read->bytes);
    if (!packet || !link_) continue;
    groups_changed |= may_report_groups(*packet);
    outbox_->send(recipient_of(*packet), packet->destination().ether_type(), packet->bytes(),
                  read->offload);
    link_->flush();
  }
  if (groups_changed) tun_->refresh();
}

Outbox::Recipient Interface::recipient_of(const IpPacket& packet) {
  const SocketAddress destination = packet.destination();
  if (destination.is_multicast()) return link_->group(destination);
  if (destination == SocketAddress::ipv4(INADDR_BROADCAST)) return link_->broadcast();
  for (const InterfaceAddress& own : tun_->state().addresses) {
    if (own.broadcast() == destination) return link_->broadcast();
  }
  return tun_->next_hop(packet.source(), destination);
}

}  // namespace uhca::daemon::netdev
