// These steps take an identifier from an address to a port and a route.
#include <infiniband/ib.h>

#include "daemon/rdma_cm/stack.h"

namespace uhca::daemon {
namespace {

constexpr u32 kDefaultBacklog = 1024;
constexpr Duration kSoftwareHostPatience = 200ms;
constexpr u64 kPortSpaceMask = ~u64{0xffff};

// RDMA_PS_IB can reach into the other spaces, by the service ID of an AF_IB address.
Result<u16> space_of(u16 own_space, const SocketAddress& address) {
  if (address.family != AF_IB) return own_space;
  for (const u16 space : {RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP}) {
    const u64 difference = (address.service_id ^ u64{space} << 16) & kPortSpaceMask;
    if ((own_space == RDMA_PS_IB || own_space == space) &&
        (difference & address.service_mask) == 0) {
      return space;
    }
  }
  return fail(EPROTONOSUPPORT, "service {:#x} is not in the identifier's port space",
              address.service_id);
}

}  // namespace

void Identifier::attach(CmPort& port, const mad::Gid& gid) {
  port_ = &port;
  path_.sgid = gid;
  path_.pkey = (source().pkey & 0x7fff) != 0 ? source().pkey : port.subnet_port().default_pkey();
}

Result<> Identifier::bind(const Source& source) {
  const SocketAddress& address = source.address;
  if (state_ != State::kIdle) return out_of_turn("is not bound");
  std::optional<mad::Gid> gid;
  // As under Linux, loopback names no device. libfabric takes that as its cue to look for ib0.
  if (!address.is_wildcard()) {
    gid = stack_.known_gid(address);
    if (!gid || stack_.port_with(*gid) == nullptr) {
      return fail(EADDRNOTAVAIL, "{} is not an address of this node", address.to_string());
    }
  }

  Binding binding{.space = TRY(space_of(space_, address)),
                  .address = address,
                  .reusable = binding_.reusable,
                  .one_family = one_family_.value_or(address.family == AF_INET)};
  binding.address.port = TRY(stack_.bind(*this, binding));
  binding.address.service_id = u64{binding.space} << 16 | binding.address.port;
  binding.address.service_mask = ~u64{0};
  binding_ = binding;
  holds_port_ = true;
  path_.traffic_class = source.traffic_class;
  state_ = State::kBound;
  if (gid) attach(*stack_.port_with(*gid), *gid);
  return {};
}

Result<> Identifier::listen(u32 backlog) {
  if (state_ == State::kIdle) TRY(bind({.address = {.family = AF_INET}}));
  if (state_ != State::kBound) return out_of_turn("is at most bound");
  if (binding_.reusable) TRY(stack_.check_alone(*this));
  binding_.reusable = false;
  backlog_ = backlog > 0 && backlog < kDefaultBacklog ? backlog : kDefaultBacklog;
  state_ = State::kListening;
  return {};
}

Result<> Identifier::resolve_address(const std::optional<Source>& from, const SocketAddress& given,
                                     Duration timeout) {
  // Outside a namespace getaddrinfo cannot see ib0, so it maps IPv4 addresses on a machine that has
  // only IPv6.
  const SocketAddress to = state_ == State::kIdle && !from ? given.unmapped() : given;
  if (state_ == State::kIdle)
    TRY(bind(from.value_or(Source{.address = {.family = to.family, .pkey = to.pkey}})));
  if (state_ != State::kBound) return out_of_turn("is at most bound");
  if (source().family != to.family) return fail(EINVAL, "the two addresses differ in family");
  destination_ = to;
  const bool here = to.is_wildcard() || to.is_multicast();
  const auto gid = here ? std::nullopt : stack_.known_gid(to);
  if (!here && !gid)
    TRY(stack_.ip().check_no_gateway(to, port_ != nullptr ? &port_->subnet_port() : nullptr));
  here || gid ? take_destination(gid) : ask_neighbours(timeout);
  return {};
}

// As a kindness, a software host that IPoIB does not reach is taken to have its usual address. So
// the question is left out where nobody could tell: it would wake the host, and reach all others.
void Identifier::ask_neighbours(Duration timeout) {
  const auto expected =
      queue_->is_strict() ? std::nullopt : stack_.addresses().expected_gid(destination_);
  if (expected && !stack_.ip().surroundings().needs_asking()) return take_destination(expected);
  netdev::Interface* interface = stack_.ip().interface_towards(
      destination_, port_ != nullptr ? &port_->subnet_port() : nullptr);
  const auto answered = [this, interface, expected](const Result<HardwareAddress>& link) {
    if (link && port_ == nullptr) {
      const mad::Gid own = interface->port().view().gids.at(0);
      attach(*stack_.port_with(own), own);
    }
    if (link && interface->is_ethernet()) return take_destination(destination_.roce_gid());
    if (link || expected)
      return take_destination(link ? std::get<ib::LinkAddress>(*link).gid : *expected);
    state_ = State::kBound;
    post_failure(CmEventType::kAddressError, link.error());
  };
  if (expected) timeout = std::min(timeout, kSoftwareHostPatience);
  auto asked = interface != nullptr
                   ? interface->resolve(interface->is_ethernet() ? interface->next_hop(destination_)
                                                                 : destination_,
                                        timeout, answered)
                   : fail(EHOSTUNREACH,
                          "no host has the address {}: it is neither {}, nor "
                          "in the network of one of {} interfaces",
                          destination_.to_string(),
                          stack_.ip().interfaces().front()->is_ethernet() ? "beyond a --gateway"
                                                                          : "listed by --addresses",
                          port_ != nullptr ? "the port's" : "the node's");
  if (!asked) return answered(Failure(asked.error()));
  question_ = std::move(*asked);
  state_ = State::kResolvingAddress;
}

// With no GID, the destination is the node itself.
void Identifier::take_destination(const std::optional<mad::Gid>& gid) {
  if (port_ == nullptr) {
    CmPort* own = gid ? stack_.port_with(*gid) : nullptr;
    // Two rails may have one GID prefix, and only the destination's IP network tells them apart.
    const netdev::Interface* near =
        gid ? stack_.ip().interface_towards(destination_, nullptr) : nullptr;
    CmPort* rail = near != nullptr && near->port().view().active
                       ? stack_.port_with(near->port().view().gids.at(0))
                       : nullptr;
    CmPort& port = own != nullptr    ? *own
                   : rail != nullptr ? *rail
                   : gid             ? stack_.port_towards(*gid, source().pkey)
                                     : stack_.default_port();
    attach(port, own != nullptr ? *gid : port.view().gids.at(0));
  }
  if (source().is_wildcard() && source().family == AF_IB) {
    binding_.address.bytes = path_.sgid;
  } else if (source().is_wildcard()) {
    const auto own = destination_.is_loopback()
                         ? destination_
                         : stack_.ip().source_for(destination_, port_->subnet_port());
    if (own) binding_.address.bytes = own->bytes;
    if (own && port_->view().is_ethernet() && port_->view().gid_index(own->roce_gid()))
      path_.sgid = own->roce_gid();
  }
  path_.dgid = gid.value_or(path_.sgid);
  path_.service_id = destination_.family == AF_IB ? destination_.service_id
                                                  : u64{space_} << 16 | destination_.port;
  state_ = State::kAddressResolved;
  post(CmEventType::kAddressResolved);
}

Result<> Identifier::resolve_route(Duration timeout) {
  if (state_ != State::kAddressResolved) return out_of_turn("has resolved an address");
  if (timeout == Duration::zero()) return fail(EINVAL, "the timeout is zero");
  const auto answered = [this](const Result<mad::sa::Path>& path) {
    if (!path) {
      state_ = State::kAddressResolved;
      return post_failure(CmEventType::kRouteError, path.error());
    }
    take_route(*path);
  };
  mad::sa::Path wanted = path_;
  if (port_->view().is_ethernet()) {
    // As under Linux, the two ports spread the connections over the ways between two hosts.
    wanted.traffic_class = type_of_service_;
    wanted.flow_label = (source().port * 31U + destination_.port) & 0xfffff;
  } else if (source().family == AF_INET) {
    wanted.qos_class = type_of_service_;
  }
  question_ = TRY(port_->administrator().find_path(wanted, timeout, answered));
  state_ = State::kResolvingRoute;
  return {};
}

void Identifier::take_route(mad::sa::Path path) {
  path.service_id = path_.service_id;
  // An SA that knows nothing of virtual ports offers a path with no GRH, which this port may
  // refuse.
  if (port_->view().requires_grh && !path.has_grh()) path.hop_limit = 1;
  path_ = path;
  has_route_ = true;
  state_ = State::kRouteResolved;
  post(CmEventType::kRouteResolved);
}

std::vector<mad::sa::Path> Identifier::route() const {
  if (!has_route_) return {};
  return alternate_path_ ? std::vector{path_, *alternate_path_} : std::vector{path_};
}

// As under Linux, a record that is marked as alternate is passed over.
Result<> Identifier::set_path(ConstBytes value) {
  if (state_ != State::kAddressResolved) return out_of_turn("has resolved an address");
  constexpr u32 kWanted = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
  for (; value.size() >= sizeof(ib_path_rec_data);
       value = value.subspan(sizeof(ib_path_rec_data))) {
    const auto entry = from_bytes<ib_path_rec_data>(value);
    if (entry.flags != kWanted) continue;
    take_route(mad::sa::Path::decode(bytes_of(entry.path_rec)));
    return {};
  }
  return fail(EINVAL, "none of the paths is primary, bidirectional and for management too");
}

}  // namespace uhca::daemon
