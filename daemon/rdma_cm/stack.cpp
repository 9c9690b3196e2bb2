#include "daemon/rdma_cm/stack.h"

#include "base/byte_order.h"

namespace uhca::daemon {
namespace {

constexpr u16 kFirstUnprivilegedPort = 1024;
constexpr u16 kFirstEphemeralPort = 32'768;
constexpr u32 kEphemeralPorts = 28'232;

void refuse(IncomingRequest& request, mad::cm::Reason reason, mad::cm::SidrStatus status,
            std::string_view cause) {
  request.port.hca().explain(fmt::format("rdma_cm refused a request: {}", cause));
  (void)(request.connection ? request.connection->reject(reason)
                            : request.inquiry->answer({status}));
}

// A service ID of rdma_cm's is its port space, and then its port.
bool names_a_port(const IncomingRequest& request) { return request.service_id >> 32 == 0; }

void refuse_unclaimed(IncomingRequest& request, std::string_view advice = {}) {
  refuse(request, mad::cm::Reason::kInvalidServiceId, mad::cm::SidrStatus::kNoService,
         names_a_port(request)
             ? fmt::format("nothing listens at that address on port {}{}",
                           static_cast<u16>(request.service_id), advice)
             : fmt::format("nothing here has the service ID {:#018x}", request.service_id));
}

// The request's destination, if that is a loopback or the unspecified address.
std::optional<SocketAddress> loopback_in(const IncomingRequest& request) {
  const auto header = IpHeader::decode(request.private_data);
  if (!header || !header->destination.is_wildcard()) return std::nullopt;
  return header->destination;
}

// Linux resolves such an address and its route. It refuses the request only as that arrives,
// because the address is not one of the IPoIB interface's.
void refuse_loopback(IncomingRequest& request, const SocketAddress& destination) {
  refuse(request, mad::cm::Reason::kConsumer, mad::cm::SidrStatus::kRejected,
         fmt::format(
             "it is for {}, which reaches no listener under --strict, as under Linux with "
             "an InfiniBand card: connect to the node's own address, which `uhca status` lists",
             destination.to_string()));
}

}  // namespace

Result<std::unique_ptr<CmStack>> CmStack::start(EventLoop& loop,
                                                std::span<const std::unique_ptr<SubnetPort>> ports,
                                                const AddressBook& addresses, const IpHost& ip,
                                                StrictRequests& strict_requests) {
  std::unique_ptr<CmStack> stack(new CmStack(loop, addresses, ip, strict_requests));
  CmStack* self = stack.get();
  self->ephemeral_turn_ = arc4random_uniform(kEphemeralPorts);
  for (const auto& subnet_port : ports) {
    CmPort& port = *self->ports_.emplace_back(std::make_unique<CmPort>(*subnet_port));
    const auto on_request = [self, &port](mad::cm::Connection::Handle connection) {
      self->receive({port, connection->path().service_id, connection->remote().private_data,
                     std::move(connection), nullptr});
    };
    const auto on_inquiry = [self, &port](std::unique_ptr<mad::cm::Inquiry> inquiry) {
      self->receive(
          {port, inquiry->service_id(), inquiry->private_data(), nullptr, std::move(inquiry)});
    };
    TRY(port.start(loop, {on_request, on_inquiry}));
    for (const auto& other : self->ports_) {
      if (other.get() != &port && &other->hca() == &port.hca())
        port.manager().share_adapter_with(other->manager());
    }
    self->failures_.push_back(port.hca().events().add([self, &port](u8, ibv_event_type event) {
      if (event != IBV_EVENT_DEVICE_FATAL) return;
      for (const auto& [number, identifier] : self->identifiers_) {
        if (identifier->port() == &port) identifier->device_removed();
      }
    }));
  }
  return stack;
}

CmPort& CmStack::default_port() const {
  for (const auto& port : ports_) {
    if (port->view().active) return *port;
  }
  return *ports_.front();
}

std::optional<mad::Gid> CmStack::known_gid(const SocketAddress& address) const {
  const netdev::Interface* own = ip_.interface_with(address);
  if (own != nullptr && own->is_ethernet()) return own->gid_for(address);
  const bool has_infiniband =
      !std::ranges::all_of(ports_, [](const auto& port) { return port->view().is_ethernet(); });
  const auto listed = addresses_.listed_gid(address);
  if (listed && (has_infiniband || address.family == AF_IB)) return listed;
  return own != nullptr ? std::optional(own->gid_for(address)) : std::nullopt;
}

CmPort* CmStack::port_with(const mad::Gid& gid) const {
  for (const auto& port : ports_) {
    if (port->view().gid_index(gid)) return port.get();
  }
  return nullptr;
}

CmPort& CmStack::port_towards(const mad::Gid& gid, u16 pkey) const {
  for (const auto& port : ports_) {
    const mad::PortView& view = port->view();
    const bool member = (pkey & 0x7fff) == 0 || view.pkey_index(pkey);
    if (view.active && member && view.subnet_prefix() == load_be<u64>(gid.data())) return *port;
  }
  return default_port();
}

Result<Identifier*> CmStack::create(CmEventQueue& queue, u64 uid, u16 space, u8 qp_type) {
  if (identifiers_.size() >= kMaxIdentifiers) {
    return fail(ENOMEM, "the node has {} rdma_cm identifiers, which is the limit", kMaxIdentifiers);
  }
  do {
    last_identifier_ = last_identifier_ % kMaxIdentifiers + 1;
  } while (identifiers_.contains(last_identifier_));
  auto& identifier = identifiers_[last_identifier_];
  identifier = std::make_unique<Identifier>(*this, queue, last_identifier_, uid, space, qp_type);
  return identifier.get();
}

Result<Identifier*> CmStack::find(u32 number, const CmEventQueue& queue) const {
  const auto found = identifiers_.find(number);
  if (found == identifiers_.end()) return fail(ENOENT, "there is no identifier {}", number);
  if (&found->second->queue() != &queue) {
    return fail(EINVAL, "identifier {} belongs to another channel", number);
  }
  return found->second.get();
}

void CmStack::destroy(Identifier& identifier) {
  const u32 number = identifier.number();
  CmEventQueue& queue = identifier.queue();
  for (const CmEvent& event : queue.extract([&](const CmEvent& e) { return e.owner == number; })) {
    if (!event.is_request()) continue;
    if (const auto request = find(event.record.id, queue)) destroy(**request);
  }
  identifiers_.erase(number);
}

void CmStack::destroy_all(const CmEventQueue& queue) {
  std::erase_if(identifiers_, [&](const auto& entry) { return &entry.second->queue() == &queue; });
}

Result<u16> CmStack::bind(Identifier& identifier, const Identifier::Binding& binding) {
  u16 port = binding.address.port;
  if (port != 0 && port < kFirstUnprivilegedPort && identifier.queue().client().uid != 0) {
    return fail(EACCES, "only root can bind port {}, which is below 1024", port);
  }
  if (port != 0) TRY(check_free(identifier, binding));
  for (u32 tries = 0; port == 0; ++tries) {
    if (tries == kEphemeralPorts) return fail(EADDRNOTAVAIL, "every ephemeral port is in use");
    const u16 candidate = kFirstEphemeralPort + ephemeral_turn_++ % kEphemeralPorts;
    if (!bound_.contains({binding.space, candidate})) port = candidate;
  }
  bound_[{binding.space, port}].insert(&identifier);
  return port;
}

Result<> CmStack::check_free(const Identifier& identifier, const Identifier::Binding& ours) const {
  const auto holders = bound_.find({ours.space, ours.address.port});
  if (holders == bound_.end()) return {};
  for (const Identifier* holder : holders->second) {
    const Identifier::Binding& theirs = holder->binding();
    const bool shared = ours.reusable && theirs.reusable;
    const bool apart =
        ours.one_family && theirs.one_family && ours.address.family != theirs.address.family;
    if (holder == &identifier || shared || apart) continue;
    const bool wildcard = ours.address.is_wildcard() || theirs.address.is_wildcard();
    if (wildcard || ours.address.same_host(theirs.address)) {
      return fail(wildcard ? EADDRNOTAVAIL : EADDRINUSE, "port {} is in use by process {}",
                  ours.address.port, holder->queue().client().pid);
    }
  }
  return {};
}

Result<> CmStack::check_alone(const Identifier& listener) const {
  Identifier::Binding exclusive = listener.binding();
  exclusive.reusable = false;
  return check_free(listener, exclusive);
}

void CmStack::unbind(Identifier& identifier) {
  const auto holders = bound_.find({identifier.binding().space, identifier.source().port});
  holders->second.erase(&identifier);
  if (holders->second.empty()) bound_.erase(holders);
}

const std::set<Identifier*>& CmStack::bound_for(const IncomingRequest& request) const {
  static const std::set<Identifier*> none;
  const auto holders = bound_.find(SpaceAndPort(request.service_id >> 16, request.service_id));
  return holders != bound_.end() && names_a_port(request) ? holders->second : none;
}

// A request gets no kindness if its sender is strict, or a process that has bound its port.
bool CmStack::is_strict(const IncomingRequest& request) const {
  return strict_requests_.contains({request.service_id, request.number()}) ||
         std::ranges::any_of(bound_for(request),
                             [](const Identifier* holder) { return holder->queue().is_strict(); });
}

// Returns false if nothing listens for the request.
bool CmStack::offer(IncomingRequest& request) {
  for (Identifier* holder : bound_for(request)) {
    if (holder->state() != Identifier::State::kListening) continue;
    const auto loopback = holder->source().family != AF_IB ? loopback_in(request) : std::nullopt;
    if (loopback && is_strict(request)) {
      refuse_loopback(request, *loopback);
      return true;
    }
    if (!holder->listens_for(request)) continue;
    holder->take_request(std::move(request));
    return true;
  }
  return false;
}

// Programs such as perftest tell their peer to connect and only then listen. Between machines they
// win that race, but here both ends may share a CPU, so a request waits a moment for its listener.
void CmStack::receive(IncomingRequest request) {
  if (offer(request)) return;
  if (is_strict(request)) {
    return refuse_unclaimed(request,
                            "; like Linux, --strict does not wait for a late listener: call "
                            "rdma_listen before the peer is told to connect, or have it try again");
  }
  unclaimed_.push_back({std::move(request), Clock::now() + 200ms});
  if (!review_.pending()) review_unclaimed();
}

void CmStack::review_unclaimed() {
  unclaimed_.remove_if([this](Unclaimed& waiting) {
    if (offer(waiting.request)) return true;
    if (Clock::now() < waiting.deadline) return false;
    refuse_unclaimed(waiting.request);
    return true;
  });
  if (unclaimed_.empty()) return;
  review_ = loop_.after(2ms, [this] { review_unclaimed(); });
}

}  // namespace uhca::daemon
