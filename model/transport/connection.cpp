#include "model/transport/connection.h"

#include "model/transport/addressing.h"
#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

bool map_cq(Worker& worker, const AdapterState& adapter, Cq& cq, const Qp& qp, MappedCq& mapped) {
  worker.join(cq.users);
  mapped = {.cq = &cq, .user_index = qp.config.user_index};
  // A resize changes the ring, and does not advance the generation when it ends.
  return cq.status.load() == CqStatus::kReady && ring_of(adapter, cq).map(worker, mapped.ring);
}

Inbox inbox_of(Worker& worker, AdapterState& adapter, const Qp& qp, const Request& request) {
  Inbox inbox{.source = qp.config.receive_source,
              .most_scattered = std::min<u8>(qp.config.responder_scatter, sizeof(Origin)),
              .origin = origin_of(adapter, qp, request)};
  bool mapped = false;
  if (inbox.source == ReceiveSource::kSrq) {
    inbox.srq = &adapter.srq(qp.config.srq);
    worker.join(inbox.srq->users);
    mapped = ring_of(adapter, *inbox.srq).map(worker, inbox.ring);
  } else if (inbox.source == ReceiveSource::kOwnQueue) {
    mapped = receive_ring(adapter, qp).map(worker, inbox.ring);
  }
  if (!mapped || !map_cq(worker, adapter, adapter.cq(qp.config.receive_cq), qp, inbox.completions))
    return {.source = ReceiveSource::kNone};
  inbox.stage = open_stage(worker, *inbox.completions.cq);
  return inbox;
}

// Returns null if the QP has given all its tallies to other routes.
RouteTally* tally_for(Qp& qp, u64 key) {
  for (RouteTally& tally : qp.datagrams) {
    if (tally.key.load() == 0) tally.key.store(key);
    if (tally.key.load() == key) return &tally;
  }
  return nullptr;
}

Destination destination_of(const AdapterState& adapter, Qp& qp, Route route, const SendWqe& wqe) {
  const Request& request = wqe.request;
  const u8 mtu = std::min<u8>(route.mtu, adapter.ports[qp.attributes.port].mtu);
  return {.vector = std::bit_cast<decltype(Destination::vector)>(wqe.destination()),
          .tally = wqe.is_compact() ? nullptr : tally_for(qp, route.key),
          .longest = 1U << log_mtu_bytes(mtu),
          .skipped = request.grh ? 0U : u32{kGrhBytes},
          .grh = request.grh.value_or(Grh{}),
          .version = version_of(request)};
}

// The cached destination changes only after many misses, or a QP that alternates would refill the
// cache for every datagram.
bool is_time_to_move(Destination& destination, Wqe wqe) {
  constexpr u32 kMissesPerMove = 32;
  return !destination.is_named_by(wqe) && ++destination.misses % kMissesPerMove == 0;
}

u8 rights_at(const Qp& responder, Transport transport) {
  const QpAttributes& granted = responder.attributes;
  const u8 writes = granted.remote_write ? raw(Right::kRemoteWrite) : 0;
  if (!reliable(transport)) return writes;
  return writes | (granted.remote_read ? raw(Right::kRemoteRead) : 0) |
         (granted.remote_atomic ? raw(Right::kRemoteAtomic) : 0);
}

// This is the part of cache_connection() that is not worth inlining.
[[gnu::noinline]] void connect(Connection& connection, Worker& worker, u64 generation,
                               AdapterState& adapter, Qp& qp, const Callee& callee,
                               const SendWqe& wqe) {
  if (qp.state.load() != QpState::kRts) return;  // The fast path would not stop where a drain ends.
  MappedRing<kLogBlockBytes> ring{};
  MappedCq completions{};
  if (!send_ring(adapter, qp).map(worker, ring) ||
      !map_cq(worker, adapter, adapter.cq(qp.config.send_cq), qp, completions)) {
    return;
  }

  const Request& request = wqe.request;
  const bool is_datagram = request.transport == Transport::kUd;
  const Inbox inbox = inbox_of(worker, *callee.adapter, *callee.qp, request);
  const Destination destination =
      is_datagram ? destination_of(adapter, qp, callee.route, wqe) : Destination{};
  connection = {.id = queue_id(adapter.index, qp.number),
                .biased_under = Connection::kUnbiased,
                .generation = generation,
                .qp = &qp,
                .responder = callee.qp,
                .ring = ring,
                .uar = qp.config.uar,
                .frame = frame_bytes(request),
                .receive_epoch = callee.qp->receive_epoch.load(),
                .log_mtu = static_cast<u8>(log_mtu_bytes(qp.attributes.mtu)),
                .is_datagram = is_datagram,
                .remote_rights = rights_at(*callee.qp, request.transport),
                .completions = completions,
                .inbox = inbox,
                .adapter = &adapter,
                .peer = callee.adapter,
                .destination = destination};
  // The fast path then refuses every datagram. The connection is kept so that the send queue's
  // claim can be biased.
  if (destination.tally == nullptr || inbox.source == ReceiveSource::kNone)
    connection.destination.longest = 0;
}

}  // namespace

void cache_connection(Worker& worker, u64 generation, AdapterState& adapter, Qp& qp,
                      const Callee& callee, const SendWqe& wqe) {
  const Transport transport = wqe.request.transport;
  if (!worker.has_fast_path() || qp.strict.load(std::memory_order_relaxed) ||
      callee.qp->strict.load(std::memory_order_relaxed) || transport == Transport::kXrc ||
      transport == Transport::kDc) {
    return;
  }
  Connection& connection = worker.connections[qp.number % kConnections];
  if (connection.qp != &qp || connection.generation != generation ||
      (transport == Transport::kUd && is_time_to_move(connection.destination, wqe))) {
    connect(connection, worker, generation, adapter, qp, callee, wqe);
  }
}

Step learn_region(Worker& worker, Connection& connection, Region& region, u32 wire_key, u64 address,
                  Access access) {
  const bool local = &region == &connection.local;
  const bool remote = &region == &connection.remote;
  const Qp& qp = *(local ? connection.qp : connection.responder);
  const Srq* srq = local || remote ? nullptr : connection.inbox.srq;
  const Accessor accessor{local ? connection.adapter : connection.peer, &qp,
                          srq != nullptr ? srq->config.pd : qp.config.pd, access.right};
  const u32 key = big_endian(wire_key);
  // The key cache holds one part of a region. This receive may lie in another, so look that up
  // first.
  if (Extent unused; !local && !remote)
    resolve(worker, accessor, key, address, access.size, unused);
  const Translation* cached =
      cached_translation(worker, connection.generation, accessor.adapter->index, accessor.pd,
                         access.right, key, address, access.size);
  if (cached == nullptr) return Step::kRefused;

  // A receive's memory is not touched if the CQE or the stage carries the message.
  const Extent& extent = cached->extent;
  if (extent.reach > (local || remote ? Reach::kPrivate : Reach::kProtected)) return Step::kRefused;
  if (extent.reach == Reach::kRemote && extent.window != owner_of(*connection.inbox.completions.cq))
    return Step::kRefused;
  u8 rights = cached->rights & (remote ? connection.remote_rights : 0xff);
  if (extent.reach != Reach::kShared) rights &= ~raw(Right::kRemoteAtomic);
  region = {wire_key, rights, extent.reach, cached->start, extent.length, extent.address};
  return region.holds(access.right, wire_key, address, access.size) ? Step::kAgain : Step::kRefused;
}

}  // namespace uhca::model
