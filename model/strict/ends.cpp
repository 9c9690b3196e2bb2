#include "model/strict/ends.h"

#include "model/strict/reading.h"
#include "model/transport/rings/receive_queue.h"

namespace uhca::model {
namespace {

struct RemoteAccess {
  Right right;
  bool QpAttributes::* granted;
  const char* flag;
};

RemoteAccess access_for(Operation operation) {
  if (operation == Operation::kWrite)
    return {Right::kRemoteWrite, &QpAttributes::remote_write, "IBV_ACCESS_REMOTE_WRITE"};
  if (operation == Operation::kRead)
    return {Right::kRemoteRead, &QpAttributes::remote_read, "IBV_ACCESS_REMOTE_READ"};
  return {Right::kRemoteAtomic, &QpAttributes::remote_atomic, "IBV_ACCESS_REMOTE_ATOMIC"};
}

// Only the daemon can read a guest's doorbell records.
std::optional<u32> counter_of(Worker& worker, const AnyRing& ring) {
  u32 counter = 0;
  return ring.read_counter(worker, counter) == Step::kDone ? std::optional(counter) : std::nullopt;
}

}  // namespace

std::optional<Ends> Ends::find(Worker& worker, SendRecord& record, Send& send,
                               const Request& request) {
  const LocalQp peer = find_local_qp(
      worker.arena(), record.adapter.ports[record.qp.attributes.port],
      {request.dlid, request.grh ? &request.grh->destination : nullptr}, request.dest_qp);
  if (peer.qp == nullptr || peer.qp->config.service != record.qp.config.service)
    return std::nullopt;
  const QpState state = peer.qp->state.load();
  const QpAttributes& theirs = peer.qp->attributes;
  const PeerAddress back{theirs.path.dlid, theirs.path.global ? &theirs.path.destination : nullptr};
  const bool is_ours =
      request.transport == Transport::kUd
          ? theirs.qkey == request.qkey
          : find_local_qp(worker.arena(), peer.adapter->ports[theirs.port], back, theirs.remote_qp)
                    .qp == &record.qp;
  if (!is_ours || !receives(state)) return std::nullopt;
  return Ends(worker, record, send, request, peer);
}

void Ends::compare() const {
  if (request_.transport == Transport::kUd || std::exchange(record_.ends_compared, true)) return;
  const QpAttributes& theirs = peer_.attributes;
  if (ours_.mtu != theirs.mtu) {
    send_.report(hw::Misuse::kMtuMismatch,
                 "its path MTU is {} and that of its peer, QP {:#x}, is {}, so a longer message "
                 "than the smaller one fails; give both ends the same path_mtu",
                 1U << log_mtu_bytes(ours_.mtu), peer_.number, 1U << log_mtu_bytes(theirs.mtu));
  }
  if (!reliable(request_.transport)) return;
  // The peer may have been connected to this QP before a reset, and have moved on from its rq_psn.
  if (ours_.send_psn != theirs.receive_psn && ours_.send_psn != peer_.sequence.load().psn()) {
    send_.report(hw::Misuse::kPsnMismatch,
                 "its first PSN is {:#x} and its peer, QP {:#x}, expects {:#x}, so messages are "
                 "refused or lost; make each end's sq_psn the other's rq_psn",
                 ours_.send_psn, peer_.number, theirs.receive_psn);
  }
  if (ours_.log_initiator_depth > theirs.log_responder_depth &&
      (theirs.remote_read || theirs.remote_atomic)) {
    send_.report(hw::Misuse::kDepthMismatch,
                 "its max_rd_atomic lets {} READs and atomics be in flight, and its peer, QP "
                 "{:#x}, takes {}; make it no more than the peer's max_dest_rd_atomic",
                 1U << ours_.log_initiator_depth, peer_.number, 1U << theirs.log_responder_depth);
  }
}

void Ends::check_access() const {
  if (request_.operation == Operation::kSend) return;
  const RemoteAccess access = access_for(request_.operation);
  if (!(peer_.attributes.*access.granted)) {
    return send_.report(hw::Misuse::kAccessMismatch,
                        "its peer, QP {:#x}, does not grant the access that a {} needs; give the "
                        "peer {} in qp_access_flags{}",
                        peer_.number, send_.name, access.flag,
                        access.right == Right::kRemoteWrite ? "" : ", and a max_dest_rd_atomic");
  }
  const Srq* srq = srq_for(adapter_, peer_, request_.xrc_srq);
  const bool xrc = request_.transport == Transport::kXrc && srq != nullptr;
  const Accessor accessor{&adapter_, &peer_, xrc ? srq->config.pd : peer_.config.pd, access.right};
  const mlx5_wqe_data_seg range{big_endian(request_.message_length), big_endian(request_.rkey),
                                big_endian(request_.address)};
  const Reading::Outcome outcome = probe(worker_, accessor, {&range, 1});
  const bool in_guest = (xrc ? srq->record : peer_.record).direct == ArenaAddress{};
  if (outcome == Reading::Outcome::kNoRight) {
    send_.report(hw::Misuse::kAccessMismatch,
                 "rkey {:#x} does not grant the access that a {} needs; have the peer register the "
                 "region with {}",
                 request_.rkey, send_.name, access.flag);
  } else if (outcome == Reading::Outcome::kUnmapped && !in_guest) {
    send_.report(hw::Misuse::kUnmappedRegion,
                 "a {} uses rkey {:#x} at {:#x}, whose memory the peer has unmapped or replaced "
                 "since it registered it, and a card would use the old pages; have the peer "
                 "register the new memory",
                 send_.name, request_.rkey, request_.address);
  }
}

void Ends::check_read_depth() const {
  const u32 in_flight = std::min(record_.unfenced_fetches, 1U << ours_.log_initiator_depth);
  const u32 allowed = 1U << peer_.attributes.log_responder_depth;
  if (!has_reply_data(request_.operation) || in_flight <= allowed) return;
  send_.report(hw::Misuse::kTooManyReads,
               "{} READs and atomics may be in flight, and its peer, QP {:#x}, takes {} before it "
               "fails the connection; make max_rd_atomic no more than the peer's "
               "max_dest_rd_atomic",
               in_flight, peer_.number, allowed);
}

// What has been taken is read first, so the result is never too low.
std::optional<u16> Ends::receives_posted() const {
  const Srq* srq = srq_for(adapter_, peer_, request_.xrc_srq);
  if (srq == nullptr && peer_.config.receive_source != ReceiveSource::kOwnQueue) return 0;
  const ReceiveCursor cursor = peer_.cursor.load();
  const u16 taken =
      srq != nullptr ? srq->cursor.load().taken() - (cursor.holds() ? 1 : 0) : cursor.taken();
  const auto posted =
      counter_of(worker_, srq != nullptr ? ring_of(adapter_, *srq) : receive_ring(adapter_, peer_));
  return posted ? std::optional<u16>(*posted - taken) : std::nullopt;
}

bool Ends::can_take(const Pacer::Backlog& backlog) const {
  if (!send_.takes_receive) return true;
  const Cq& cq = receive_cq_for(adapter_, peer_, srq_for(adapter_, peer_, request_.xrc_srq));
  return receives_posted().value_or(0) >= backlog.receives &&
         has_room(worker_, adapter_, cq, backlog.receives + backlog.completions);
}

bool Ends::check_receive() const {
  if (!send_.takes_receive || receives_posted() != 0) return true;
  if (!reliable(request_.transport)) {
    report_no_receive(send_);
  } else if (ours_.rnr_retry == 0) {
    send_.report(hw::Misuse::kNoReceive,
                 "a {} found no receive posted, and with an rnr_retry of 0 that fails the "
                 "connection; have the peer post its receive first, or raise rnr_retry",
                 send_.name);
  }
  return false;
}

bool has_room(Worker& worker, const AdapterState& adapter, const Cq& cq, u64 completions) {
  const AnyRing ring = ring_of(adapter, cq);
  const auto consumed = counter_of(worker, ring);
  return !consumed ||
         unpolled(cq.claim.word.load().counter(), *consumed) + completions <= ring.mask + 1;
}

void report_no_receive(Send& send) {
  if (std::exchange(send.blamed_for_no_receive, true)) return;
  send.report(hw::Misuse::kNoReceive,
              "an unreliable {} found no receive posted, so a card drops it in silence; have the "
              "peer post its receive first, and send no more than it has posted",
              send.name);
}

}  // namespace uhca::model
