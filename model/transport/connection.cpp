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

}  // namespace

void cache_connection(Worker& worker, u64 generation, AdapterState& adapter, Qp& qp,
                      AdapterState& peer, Qp& responder, const Request& request) {
  if (!worker.has_fast_path() || qp.strict.load(std::memory_order_relaxed) ||
      responder.strict.load(std::memory_order_relaxed) ||
      (request.transport != Transport::kRc && request.transport != Transport::kUc)) {
    return;
  }
  Connection& connection = worker.connections[qp.number % kConnections];
  if (connection.qp == &qp && connection.generation == generation) return;
  if (qp.state.load() != QpState::kRts) return;  // The fast path would not stop where a drain ends.
  MappedRing<kLogBlockBytes> ring{};
  MappedCq completions{};
  if (!send_ring(adapter, qp).map(worker, ring) ||
      !map_cq(worker, adapter, adapter.cq(qp.config.send_cq), qp, completions)) {
    return;
  }

  const QpAttributes& granted = responder.attributes;
  const bool reads = granted.remote_read && reliable(request.transport);
  connection = {
      .id = queue_id(adapter.index, qp.number),
      .biased_under = Connection::kUnbiased,
      .generation = generation,
      .qp = &qp,
      .responder = &responder,
      .ring = ring,
      .uar = qp.config.uar,
      .frame = frame_bytes(request),
      .receive_epoch = responder.receive_epoch.load(),
      .log_mtu = static_cast<u8>(log_mtu_bytes(qp.attributes.mtu)),
      .remote_rights = static_cast<u8>((granted.remote_write ? raw(Right::kRemoteWrite) : 0) |
                                       (reads ? raw(Right::kRemoteRead) : 0)),
      .completions = completions,
      .inbox = inbox_of(worker, peer, responder, request),
      .adapter = &adapter,
      .peer = &peer};
}

Step learn_region(Worker& worker, Connection& connection, Region& region, u32 wire_key, u64 address,
                  Access access) {
  const bool local = &region == &connection.local;
  const bool remote = &region == &connection.remote;
  const Qp& qp = *(local ? connection.qp : connection.responder);
  const Srq* srq = local || remote ? nullptr : connection.inbox.srq;
  const Translation* cached = cached_translation(
      worker, connection.generation, (local ? connection.adapter : connection.peer)->index,
      srq != nullptr ? srq->config.pd : qp.config.pd, access.right, big_endian(wire_key), address,
      access.size);
  if (cached == nullptr) return Step::kRefused;

  // A receive's memory is not touched if the CQE or the stage carries the message.
  const Extent& extent = cached->extent;
  if (extent.reach > (local || remote ? Reach::kPrivate : Reach::kProtected)) return Step::kRefused;
  if (extent.reach == Reach::kRemote && extent.window != owner_of(*connection.inbox.completions.cq))
    return Step::kRefused;
  const u8 rights = cached->rights & (remote ? connection.remote_rights : 0xff);
  region = {wire_key, rights, extent.reach, cached->start, extent.length, extent.address};
  return region.holds(access.right, wire_key, address, access.size) ? Step::kAgain : Step::kRefused;
}

}  // namespace uhca::model
