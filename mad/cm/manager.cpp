#include "mad/cm/manager.h"

#include <infiniband/umad_cm.h>

#include <cstdlib>

namespace uhca::mad::cm {
namespace {

template <class Map>
void erase_if_its_own(Map& map, const typename Map::key_type& key, const Connection& connection) {
  const auto found = map.find(key);
  if (found != map.end() && found->second == &connection) map.erase(found);
}

}  // namespace

Result<std::unique_ptr<Manager>> Manager::create(EventLoop& loop, Port& port, const PortView& view,
                                                 Listeners listeners, Timing timing) {
  std::unique_ptr<Manager> manager(new Manager(loop, view, std::move(listeners), timing));
  Registration registration{.management_class = UMAD_CLASS_CM, .class_version = kClassVersion};
  registration.methods.set(UMAD_METHOD_SEND);
  manager->messenger_.agent =
      TRY(port.register_agent(registration, [self = manager.get()](Message message) {
        self->receive(std::move(message));
      }));
  return manager;
}

// Identifiers start anywhere, so that a peer does not take ours for those of our last life.
Manager::Manager(EventLoop& loop, const PortView& view, Listeners listeners, Timing timing)
    : messenger_{loop, view, timing, nullptr},
      on_request_(std::move(listeners.on_request)),
      lookups_(messenger_, std::move(listeners.on_inquiry)),
      last_id_(arc4random()) {}

void Manager::share_adapter_with(Manager& other) {
  adapter_.push_back(&other);
  other.adapter_.push_back(this);
}

Connection* Manager::find(u32 id) const {
  for (const Manager* manager : adapter_) {
    const auto found = manager->connections_.find(id);
    if (found != manager->connections_.end()) return found->second.get();
  }
  return nullptr;
}

const Messenger* Manager::messenger_for(const sa::Path& path) const {
  for (const Manager* manager : adapter_) {
    if (manager->messenger_.address_of(path)) return &manager->messenger_;
  }
  return nullptr;
}

Connection::Handle Manager::add() {
  do {
    ++last_id_;
  } while (last_id_ == 0 || find(last_id_) != nullptr);
  auto& connection = connections_[last_id_] = std::make_unique<Connection>(*this, last_id_);
  return Connection::Handle(connection.get());
}

Result<Connection::Handle> Manager::connect(const sa::Path& path, Service service, Offer offer,
                                            const std::optional<sa::Path>& alternate) {
  Connection::Handle connection = add();
  TRY(connection->request(path, service, std::move(offer), alternate));
  return connection;
}

ObserverToken Manager::serve(u64 service_id, OnRequest on_request) {
  auto token = std::make_shared<OnRequest>(std::move(on_request));
  services_[service_id] = token;
  return token;
}

void Manager::receive(Message message) {
  if (message.bytes.size() != ib::kMadBytes) return;
  switch (ib::MadHeader::Attribute::get(message.bytes)) {
    case UMAD_CM_ATTR_REQ:
      return receive_req(message);
    case UMAD_CM_ATTR_SIDR_REQ:
      return lookups_.receive_request(std::move(message));
    case UMAD_CM_ATTR_SIDR_REP:
      return lookups_.receive_reply(message);
    default:
      Connection* connection = addressee(message);
      return connection != nullptr ? connection->receive(message, messenger_)
                                   : answer_stray(message);
  }
}

void Manager::receive_req(const Message& req) {
  const Remote sender{Guid{Req::CaGuid::get(req.bytes)}, LocalId::get(req.bytes)};
  if (const auto known = requests_.find(sender); known != requests_.end()) {
    return known->second->repeated_request();
  }
  Connection::Handle connection = add();
  requests_[sender] = connection.get();
  if (const auto refusal = connection->take_request(req)) {
    (void)connection->reject(*refusal);
    return;
  }
  const auto service = services_.find(connection->path().service_id);
  const auto server = service != services_.end() ? service->second.lock() : nullptr;
  (server ? *server : on_request_)(std::move(connection));
}

Connection* Manager::addressee(const Message& message) {
  const u32 sender = LocalId::get(message.bytes);
  if (Connection* connection = find(RemoteId::get(message.bytes))) {
    const u32 known_sender = connection->remote_id_;
    return known_sender == 0 || known_sender == sender ? connection : nullptr;
  }
  if (ib::MadHeader::Attribute::get(message.bytes) == UMAD_CM_ATTR_REJ &&
      Rej::Reason::get(message.bytes) == raw(Reason::kTimeout)) {
    const auto found = requests_.find({Guid{Rej::CaGuid::get(message.bytes)}, sender});
    if (found != requests_.end()) return found->second;
  }
  return nullptr;
}

// Spares the sender its retries for a connection that we have forgotten.
void Manager::answer_stray(const Message& message) const {
  const u32 attribute = ib::MadHeader::Attribute::get(message.bytes);
  if (attribute != UMAD_CM_ATTR_DREQ && attribute != UMAD_CM_ATTR_REP) return;
  Message answer =
      Messenger::compose(attribute == UMAD_CM_ATTR_DREQ ? UMAD_CM_ATTR_DREP : UMAD_CM_ATTR_REJ,
                         ib::MadHeader::TransactionId::get(message.bytes), message.address,
                         RemoteId::get(message.bytes), LocalId::get(message.bytes));
  if (attribute == UMAD_CM_ATTR_REP) {
    Rej::Subject::set(answer.bytes, Subject::kRep);
    Rej::Reason::set(answer.bytes, Reason::kInvalidCommId);
  }
  messenger_.send(std::move(answer));
}

// A QP has one connection. If the peer offers one that is in another, it has forgotten that other,
// which is therefore ended; the peer's next attempt then succeeds.
bool Manager::claim_remote_qp(Connection& connection) {
  const auto [holder, claimed] =
      remote_qps_.try_emplace({connection.remote_guid_, raw(connection.remote_.qp)}, &connection);
  if (!claimed) holder->second->disconnect();
  return claimed;
}

void Manager::release_remote_qp(const Connection& connection) {
  erase_if_its_own(remote_qps_, {connection.remote_guid_, raw(connection.remote_.qp)}, connection);
}

void Manager::forget_request(const Connection& connection) {
  erase_if_its_own(requests_, {connection.remote_guid_, connection.remote_id_}, connection);
}

}  // namespace uhca::mad::cm
