// These steps take an identifier from an address to a port and a route.
#include <infiniband/ib.h>

#include "daemon/rdma_cm/stack.h"

namespace uhca::daemon {
namespace {

constexpr u32 kDefaultBacklog = 1024;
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
  path_.pkey = (source().pkey & 0x7fff) != 0 ? source().pkey : port.default_pkey();
}

Result<> Identifier::bind(const Source& source) {
  const SocketAddress& address = source.address;
  if (state_ != State::kIdle) return out_of_turn("is not bound");
  std::optional<mad::Gid> gid;
  // As under Linux, loopback names no device. libfabric takes that as its cue to look for ib0.
  if (!address.is_wildcard()) {
    gid = stack_.addresses().gid_of(address);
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

Result<> Identifier::resolve_address(const std::optional<Source>& from,
                                     const SocketAddress& given) {
  // getaddrinfo cannot see ib0, so it maps IPv4 addresses on a machine that has only IPv6.
  const SocketAddress to = state_ == State::kIdle && !from ? given.unmapped() : given;
  if (state_ == State::kIdle)
    TRY(bind(from.value_or(Source{.address = {.family = to.family, .pkey = to.pkey}})));
  if (state_ != State::kBound) return out_of_turn("is at most bound");
  if (source().family != to.family) return fail(EINVAL, "the two addresses differ in family");
  destination_ = to;
  if (const auto found = find_destination(); !found) {
    post_failure(CmEventType::kAddressError, found.error());
    return {};
  }
  state_ = State::kAddressResolved;
  post(CmEventType::kAddressResolved);
  return {};
}

Result<> Identifier::find_destination() {
  const bool here = destination_.is_wildcard() || destination_.is_multicast();
  const auto gid = here ? std::nullopt : stack_.addresses().gid_of(destination_);
  if (!here && !gid)
    return fail(EHOSTUNREACH, "no host has the address {}", destination_.to_string());

  if (port_ == nullptr) {
    CmPort* own = gid ? stack_.port_with(*gid) : nullptr;
    CmPort& port = own != nullptr ? *own
                   : gid          ? stack_.port_towards(*gid, source().pkey)
                                  : stack_.default_port();
    attach(port, own != nullptr ? *gid : port.view().gids.at(0));
  }
  path_.dgid = gid.value_or(path_.sgid);
  if (source().is_wildcard()) {
    const bool loopback = destination_.is_loopback() && source().family != AF_IB;
    const auto own =
        loopback ? destination_
                 : stack_.addresses().address_of(stack_.node(), path_.sgid, source().family);
    if (own) binding_.address.bytes = own->bytes;
  }
  path_.service_id = destination_.family == AF_IB ? destination_.service_id
                                                  : u64{space_} << 16 | destination_.port;
  return {};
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
  if (source().family == AF_INET) wanted.qos_class = type_of_service_;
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
