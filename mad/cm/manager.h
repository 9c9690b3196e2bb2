// The InfiniBand connection manager of one port, on QP1: finds the connection for each message.
#pragma once

#include <unordered_map>

#include "base/observers.h"
#include "mad/cm/connection.h"
#include "mad/cm/lookup.h"

namespace uhca::mad::cm {

// It outlives every handle, token and inquiry that it gave out.
class Manager {
 public:
  using OnRequest = std::function<void(Connection::Handle)>;

  struct Listeners {
    OnRequest on_request;
    Lookups::Listener on_inquiry;
  };

  static Result<std::unique_ptr<Manager>> create(EventLoop& loop, Port& port, const PortView& view,
                                                 Listeners listeners, Timing timing = {});

  // Joins the managers of two ports of one adapter, so that a connection's alternate path may use
  // the other port. The two must be destroyed together.
  void share_adapter_with(Manager& other);

  Result<Connection::Handle> connect(const sa::Path& path, Service service, Offer offer,
                                     const std::optional<sa::Path>& alternate = {});
  // While the token lives, the requests for this service go here, and not to the Listeners.
  [[nodiscard]] ObserverToken serve(u64 service_id, OnRequest on_request);
  Lookups& lookups() { return lookups_; }

  size_t connection_count() const { return connections_.size(); }  // with those in time-wait

 private:
  friend class Connection;
  using Remote = std::pair<Guid, u32>;  // an adapter, and an identifier or a QP number of its own

  Manager(EventLoop& loop, const PortView& view, Listeners listeners, Timing timing);
  Connection::Handle add();
  void receive(Message message);
  void receive_req(const Message& req);
  Connection* find(u32 id) const;  // It looks on every port of the adapter.
  // Gives the messenger of the port where the path starts, or null if the adapter has no such port.
  const Messenger* messenger_for(const sa::Path& path) const;
  Connection* addressee(const Message& message);
  void answer_stray(const Message& message) const;

  bool claim_remote_qp(Connection& connection);
  void release_remote_qp(const Connection& connection);
  void forget_request(const Connection& connection);
  void remove(u32 id) { connections_.erase(id); }

  Messenger messenger_;
  std::vector<Manager*> adapter_{this};  // These are the managers of all of the adapter's ports.
  OnRequest on_request_;
  std::map<u64, std::weak_ptr<OnRequest>> services_;
  Lookups lookups_;
  u32 last_id_;
  std::unordered_map<u32, std::unique_ptr<Connection>> connections_;
  std::map<Remote, Connection*> requests_;    // to know a repeated REQ
  std::map<Remote, Connection*> remote_qps_;  // to know a stale connection
};

}  // namespace uhca::mad::cm
