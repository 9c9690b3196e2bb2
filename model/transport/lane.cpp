#include "model/transport/lane.h"

#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

u32* direct_record(Worker& worker, const Record& record) {
  return reinterpret_cast<u32*>(direct_address(worker, record.direct));
}

// Its `cq` is null if a lane cannot write to it.
CqView view_of(Worker& worker, Cq& cq, const Qp& qp) {
  worker.join(cq.users);
  // During a resize the ring changes, with no new generation at the end.
  if (cq.status.load() != CqStatus::kReady || cq.config.log_stride != 6) return {};
  const CqView view{&cq, direct_address(worker, cq.ring.direct), direct_record(worker, cq.record),
                    1U << cq.config.log_size, qp.config.user_index};
  return view.entries != nullptr && view.record != nullptr ? view : CqView{};
}

Inbox inbox_of(Worker& worker, AdapterState& adapter, const Qp& qp, const Request& request) {
  const ReceiveSource source = qp.config.receive_source;
  if (source != ReceiveSource::kOwnQueue && source != ReceiveSource::kSrq) return {};
  Inbox inbox{.log_stride = qp.config.log_rq_stride,
              .most_scattered = std::min<u8>(qp.config.responder_scatter, 32),
              .byte_mask = (1U << (qp.config.log_rq_size + qp.config.log_rq_stride)) - 1,
              .ring = direct_address(worker, qp.ring.direct),
              .record = direct_record(worker, qp.record),
              .completions = view_of(worker, adapter.cq(qp.config.receive_cq), qp)};
  mlx5_cqe64 cqe{};
  describe_origin(cqe, adapter, qp, request);
  std::memcpy(inbox.cqe_start.data(), &cqe, inbox.cqe_start.size());
  if (inbox.completions.cq == nullptr) return {};
  inbox.stage = open_stage(worker, *inbox.completions.cq);
  if (source == ReceiveSource::kSrq) {
    Srq& srq = adapter.srq(qp.config.srq);
    worker.join(srq.users);
    inbox.srq = &srq;
    inbox.log_stride = srq.config.log_stride;
    inbox.byte_mask = (1U << (srq.config.log_size + srq.config.log_stride)) - 1;
    inbox.ring = direct_address(worker, srq.ring.direct);
    if (inbox.ring != nullptr) inbox.kind = Inbox::Kind::kSrq;
  } else if (inbox.ring != nullptr && inbox.record != nullptr) {
    inbox.kind = Inbox::Kind::kOwnQueue;
  }
  return inbox;
}

}  // namespace

void open_lane(Worker& worker, u64 generation, AdapterState& adapter, Qp& qp, AdapterState& peer,
               Qp& responder, const Request& request) {
  if (!worker.restartable() ||
      (request.transport != Transport::kRc && request.transport != Transport::kUc)) {
    return;
  }
  Lane& lane = worker.lanes[qp.number % kLanes];
  if (lane.qp == &qp && lane.generation == generation) return;
  const u8* ring = direct_address(worker, qp.ring.direct);
  u32* record = direct_record(worker, qp.record);
  const CqView completions = view_of(worker, adapter.cq(qp.config.send_cq), qp);
  if (ring == nullptr || record == nullptr || completions.cq == nullptr) return;

  const QpAttributes& granted = responder.attributes;
  const bool reads = granted.remote_read && reliable(request.transport);
  lane = {.id = queue_id(adapter.index, qp.number),
          .kept_under = Lane::kNotKept,
          .generation = generation,
          .qp = &qp,
          .responder = &responder,
          .ring = ring + qp.send_queue_offset,
          .record = record + MLX5_SND_DBR,
          .uar = qp.config.uar,
          .block_mask = (1U << qp.config.log_sq_size) - 1,
          .frame = frame_bytes(request.grh != nullptr),
          .receive_epoch = responder.receive_epoch.load(),
          .log_mtu = static_cast<u8>(log_mtu_bytes(qp.attributes.mtu)),
          .remote_rights = static_cast<u8>((granted.remote_write ? raw(Right::kRemoteWrite) : 0) |
                                           (reads ? raw(Right::kRemoteRead) : 0)),
          .completions = completions,
          .inbox = inbox_of(worker, peer, responder, request),
          .adapter = &adapter,
          .peer = &peer};
}

bool learn_region(Worker& worker, Lane& lane, Region& region, Right right, u32 wire_key,
                  u64 address, u64 size) {
  const bool local = &region == &lane.local;
  const bool remote = &region == &lane.remote;
  const Qp& qp = *(local ? lane.qp : lane.responder);
  const Srq* srq = local || remote ? nullptr : lane.inbox.srq;
  const Translation* cached = cached_translation(
      worker, lane.generation, (local ? lane.adapter : lane.peer)->index,
      srq != nullptr ? srq->config.pd : qp.config.pd, right, big_endian(wire_key), address, size);
  if (cached == nullptr) return false;

  // A receive's memory is not touched if the CQE or the stage carries the message.
  const Extent& extent = cached->extent;
  if (extent.reach > Reach::kPrivate && (local || remote)) return false;
  if (extent.reach == Reach::kRemote && extent.window != owner_of(*lane.inbox.completions.cq))
    return false;
  region = {wire_key,      static_cast<u8>(cached->rights & (remote ? lane.remote_rights : 0xff)),
            extent.reach,  cached->start,
            extent.length, extent.address};
  return region.holds(right, wire_key, address, size);
}

}  // namespace uhca::model
