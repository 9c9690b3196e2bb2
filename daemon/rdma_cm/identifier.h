// An Identifier is an rdma_cm_id, and behaves as Linux's does. addressing.cpp takes it as far as a
// route or a listener, connecting.cpp through a connection, and multicast.cpp into groups.
#pragma once

#include "daemon/ip/socket_address.h"
#include "daemon/rdma_cm/cm_port.h"
#include "daemon/rdma_cm/event_queue.h"

namespace uhca::daemon {

class CmStack;

// A peer's REQ brings a connection, and its SIDR_REQ brings an inquiry instead.
struct IncomingRequest {
  CmPort& port;
  u64 service_id = 0;
  std::vector<u8> private_data;
  mad::cm::Connection::Handle connection;
  std::unique_ptr<mad::cm::Inquiry> inquiry;

  u32 number() const {
    return connection ? connection->request_number() : inquiry->request_number();
  }
};

class Identifier {
 public:
  enum class State : u8 {
    kIdle,
    kBound,
    kResolvingAddress,
    kAddressResolved,
    kResolvingRoute,
    kRouteResolved,
    kConnecting,  // The connection or inquiry tracks every later state.
    kListening,
    kRemoved,
  };

  struct Source {
    SocketAddress address;
    u8 traffic_class = 0;  // It is from the flow information of an AF_INET6 or AF_IB address.
  };

  struct Binding {
    u16 space = 0;  // It is one of RDMA_PS_*.
    SocketAddress address;
    bool reusable = false;
    bool one_family = false;
  };

  Identifier(CmStack& stack, CmEventQueue& queue, u32 number, u64 uid, u16 space, u8 qp_type)
      : stack_(stack),
        queue_(&queue),
        number_(number),
        uid_(uid),
        space_(space),
        qp_type_(qp_type),
        first_psn_(arc4random() & 0xffffff) {}
  Identifier(const Identifier&) = delete;
  ~Identifier();

  u32 number() const { return number_; }
  State state() const { return state_; }
  CmEventQueue& queue() const { return *queue_; }
  CmPort* port() const { return port_; }
  const Binding& binding() const { return binding_; }
  const SocketAddress& source() const { return binding_.address; }
  const SocketAddress& destination() const { return destination_; }
  // The GIDs and the P_Key are valid once there is a port, and the rest once has_route().
  const mad::sa::Path& path() const { return path_; }
  bool has_route() const { return has_route_; }
  // Gives no path, the primary one, or that and the alternate one that the peer's REQ named.
  std::vector<mad::sa::Path> route() const;
  const mad::cm::Connection* connection() const { return connection_.get(); }

  // The application must acknowledge each event that it has been given.
  void note_reported(const CmEvent& event);
  u32 events_reported() const { return events_reported_; }
  void post(CmEventType type, int status = 0, const rdma_ucm_event_resp& details = {});
  void migrate_to(CmEventQueue& queue);
  void device_removed();

  Result<> set_option(u32 level, u32 name, ConstBytes value);
  Result<> bind(const Source& source);
  Result<> resolve_address(const std::optional<Source>& from, const SocketAddress& to,
                           Duration timeout);
  Result<> resolve_route(Duration timeout);
  Result<> listen(u32 backlog);

  bool listens_for(const IncomingRequest& request) const;
  void take_request(IncomingRequest request);
  Result<> connect(const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
  Result<> accept(u64 uid, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
  Result<> reject(u8 reason, ConstBytes private_data);
  Result<> disconnect();
  Result<> notify(u32 async_event);
  Result<ib_uverbs_qp_attr> qp_attributes(u32 qp_state) const;

  // In RDMA_PS_IPOIB, qp_attributes() and accept() need the Q_Key of the IPoIB broadcast group.
  // This calls `then` once the SA has been asked for it, or returns false if there is no need or
  // no SA. `then` is dropped if the identifier is destroyed first.
  bool await_qkey(mad::sa::Administrator::GroupCallback then);

  Result<u32> join(const SocketAddress& group, bool send_only, u64 uid);
  bool has_membership(u32 number) const { return memberships_.contains(number); }
  u32 leave(u32 membership);  // It returns how many of the membership's events were reported.

 private:
  struct Membership {
    ObserverToken broadcast_query;
    ObserverToken token;
    u32 events_reported = 0;
  };

  bool is_datagram() const { return qp_type_ == IBV_QPT_UD; }
  size_t header_bytes() const { return source().family == AF_IB ? 0 : IpHeader::kBytes; }
  u32 qkey() const;
  void post_failure(CmEventType type, const Error& error);
  Failure out_of_turn(std::string_view needed) const;
  void attach(CmPort& port, const mad::Gid& gid);
  Result<> set_path(ConstBytes value);
  void ask_neighbours(Duration timeout);
  void take_destination(const std::optional<mad::Gid>& gid);
  void take_route(mad::sa::Path path);
  void adopt(const Identifier& listener, IncomingRequest request);
  Result<> send_acceptance(u64 uid, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece);
  void watch_connection();
  void connection_event(const mad::cm::Event& event);
  void lookup_answered(const Result<mad::cm::LookupAnswer>& answer);
  Result<ObserverToken> find_broadcast_group(mad::sa::Administrator::GroupCallback done);
  Result<> join_like(const mad::sa::Member& broadcast, mad::sa::Member wanted, u32 membership,
                     u64 uid);
  void joined(u32 membership, u64 uid, const Result<mad::sa::Member>& member);
  ib_uverbs_ah_attr address_handle() const;
  Result<> add_alternate_path(ib_uverbs_qp_attr& attr) const;
  Result<> add_rearming(ib_uverbs_qp_attr& attr) const;

  CmStack& stack_;
  CmEventQueue* queue_;
  u32 number_;
  u64 uid_;  // This is librdmacm's pointer. It is zero until the program accepts a request.
  u16 space_;
  u8 qp_type_;
  State state_ = State::kIdle;
  u32 events_reported_ = 0;

  Binding binding_;
  bool holds_port_ = false;
  std::optional<bool> one_family_;
  SocketAddress destination_;
  CmPort* port_ = nullptr;
  mad::sa::Path path_;
  std::optional<mad::sa::Path> alternate_path_;
  bool has_route_ = false;
  u8 type_of_service_ = 0;
  u32 backlog_ = 0;  // This many more requests may wait.

  u32 first_psn_;
  bool disconnected_ = false;
  std::optional<u32> qkey_;
  std::vector<ObserverToken> qkey_queries_;
  std::optional<u8> ack_timeout_;
  ObserverToken question_;  // It holds a query to IPoIB, the SA or the peer's datagram service.
  ObserverToken strict_request_;
  mad::cm::Connection::Handle connection_;
  std::unique_ptr<mad::cm::Inquiry> inquiry_;
  std::map<u32, Membership> memberships_;
};

}  // namespace uhca::daemon
