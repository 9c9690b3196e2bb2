#include "model/transport/requester.h"

#include "model/shared/clock.h"
#include "model/transport/express.h"
#include "model/transport/responder.h"
#include "model/transport/route.h"
#include "model/transport/traffic.h"

namespace uhca::model {
namespace {

// A card receives while its host is descheduled, but then so is the sender's host slower than the
// wire. Here a sender can outrun a receiver that merely lost its CPU, so a stream of unreliable
// messages waits this long for a receive, as if for link credits, before one is dropped.
constexpr u64 kUnreliablePatienceNs = 250'000'000;

AddressVector decode_address_vector(const mlx5_wqe_av& av) {
  const u32 global = big_endian(av.grh_gid_fl);
  AddressVector path{.dlid = Lid{big_endian(av.rlid)},
                     .sl = static_cast<u8>(av.stat_rate_sl & 0xf),
                     .path_bits = static_cast<u8>(av.fl_mlid & 0x7f),
                     .global = (global >> 30 & 1) != 0,
                     .gid_index = static_cast<u8>(global >> 20),
                     .traffic_class = av.tclass,
                     .hop_limit = av.hop_limit,
                     .flow_label = global & 0xfffff};
  std::ranges::copy(av.rgid, path.destination.begin());
  return path;
}

class Requester {
 public:
  Requester(Worker& worker, AdapterState& adapter, Qp& qp)
      : worker_(worker), adapter_(adapter), qp_(qp), send_(qp.send) {}

  // Sends one segment of the WQE at the head, and retires the WQE if that was its last.
  Step advance() {
    generation_ = worker_.fabric().generation.load(std::memory_order_acquire);
    worker_.join(qp_.users);
    if (qp_.state.load() != QpState::kRts || worker_.fabric().daemon_dead.raised()) [[unlikely]] {
      return Step::kRefused;
    }
    follow_epoch(qp_);
    STEP(read_send_wqe(worker_, adapter_, qp_, send_.head, wqe_));
    if (wqe_.local) [[unlikely]] {
      if (wqe_.opcode != MLX5_OPCODE_NOP) return Step::kRefused;
    } else if (send_.delivered < wqe_.packets) [[likely]] {
      STEP(deliver());
      if (send_.delivered < wqe_.packets) return Step::kDone;
    }
    return retire(worker_, adapter_, qp_, wqe_);
  }

  bool waiting() const { return waiting_; }

 private:
  Step deliver() {
    Request& request = wqe_.request;
    address(adapter_, qp_, wqe_, envelope_);
    STEP(find_responder());
    // A message with a bad segment must not begin to arrive.
    if (send_.delivered == 0 && (wqe_.data.count > 1 || is_atomic(request.operation))) {
      STEP(check_buffer(worker_, wqe_.data, request.message_length));
    }
    cut_segment(qp_, wqe_, send_.head_psn, send_.delivered, kSegmentPackets);

    Response response;
    const Step step = respond(worker_, *peer_, *responder_, request, response);
    if (step == Step::kEmpty) [[unlikely]] {
      STEP(reliable(request.transport) ? wait_for_credit() : wait_or_drop());
    } else {
      STEP(step);
      if (response.duplicate && is_atomic(request.operation) && !response.has_original) {
        return Step::kRefused;
      }
      open_lane(worker_, generation_, adapter_, qp_, *peer_, *responder_, request);
    }
    send_.delivered += request.packets;
    send_.waiting_until = 0;
    send_.rnr_retries = 0;
    count_traffic();
    return Step::kDone;
  }

  // Refuses unless both ways are clean and the two QPs agree, so that packets could change nothing.
  Step find_responder() {
    Request& request = wqe_.request;
    Route route;
    route_ = find_route(adapter_, route_key(qp_.attributes, envelope_.path), route);
    if (route_ == nullptr || raw(envelope_.qp) >= adapter_.qps.size()) return Step::kRefused;
    peer_ = worker_.arena().adapter(route.adapter);
    if (peer_ == nullptr ||
        (peer_->daemon_only.load(std::memory_order_relaxed) && worker_.privileges() == nullptr)) {
      return Step::kRefused;
    }
    responder_ = &peer_->qp(envelope_.qp);
    worker_.join(responder_->users);
    request.port = route.port;

    if (request.transport == Transport::kUd) {
      const bool fits = request.message_length <= 1U << log_mtu_bytes(route.mtu);
      const bool plain =
          qp_.config.service == Service::kUd && responder_->config.service == Service::kUd;
      return fits && plain ? Step::kDone : Step::kRefused;
    }
    const QpAttributes& theirs = responder_->attributes;
    if (qp_.attributes.mtu > route.mtu || theirs.mtu != qp_.attributes.mtu ||
        raw(theirs.remote_qp) != qp_.number) {
      return Step::kRefused;
    }
    Route back;
    const bool returns = find_route(*peer_, route_key(theirs, theirs.path), back) != nullptr &&
                         back.adapter == adapter_.index && back.port == qp_.attributes.port;
    return returns ? Step::kDone : Step::kRefused;
  }

  // With end-to-end credits the message goes as soon as a receive is posted. The RNR timer only
  // measures out the retries, and when none is left the daemon fails the WQE.
  Step wait_for_credit() {
    const u8 allowed = qp_.attributes.rnr_retry;
    if (allowed != kEndlessRnrRetry) {
      const u64 now = monotonic_ns();
      if (now >= send_.waiting_until) {
        if (send_.rnr_retries >= allowed) return Step::kRefused;
        ++send_.rnr_retries;
        send_.waiting_until = now + rnr_delay_ns(responder_->attributes.min_rnr_timer);
      }
    }
    waiting_ = true;
    return Step::kEmpty;
  }

  // kDone drops the segment. A QP that has received nothing since the last drop, or ever, is no
  // stream, and is not waited for.
  Step wait_or_drop() {
    const u32 received = responder_->sequence.load().msn;
    if (responder_->starved_at.load() == received) return Step::kDone;
    const u64 now = monotonic_ns();
    if (send_.waiting_until == 0) send_.waiting_until = now + kUnreliablePatienceNs;
    if (now >= send_.waiting_until) {
      responder_->starved_at.store(received);
      return Step::kDone;
    }
    waiting_ = true;
    return Step::kEmpty;
  }

  void count_traffic() {
    const Request& request = wqe_.request;
    const bool fetches = has_reply_data(request.operation);
    const u32 frame = frame_bytes(request.grh != nullptr);
    u32 extended = extended_bytes(request.operation, request.first,
                                  request.last ? request.extra : Extra::kNone);
    if (request.transport == Transport::kUd) {
      constexpr u32 kDethBytes = 8;
      route_->packets.fetch_add(1, std::memory_order_relaxed);
      route_->bytes.fetch_add(frame + kDethBytes + extended + align_up(request.length, 4),
                              std::memory_order_relaxed);
      return;
    }
    if (request.transport == Transport::kXrc) extended += 4 * (fetches ? 1 : request.packets);
    count_segment(send_, {request.operation, frame, extended, request.packets, request.length});
  }

  Worker& worker_;
  AdapterState& adapter_;
  Qp& qp_;
  SendState& send_;
  SendWqe wqe_;
  Envelope envelope_;
  RouteEntry* route_ = nullptr;
  AdapterState* peer_ = nullptr;
  Qp* responder_ = nullptr;
  u64 generation_ = 0;  // from before the checks
  bool waiting_ = false;
};

}  // namespace

void address(const AdapterState& adapter, const Qp& qp, SendWqe& wqe, Envelope& envelope) {
  Request& request = wqe.request;
  const QpAttributes& attributes = qp.attributes;
  const Service service = qp.config.service;
  if (request.transport == Transport::kUd) {
    envelope.path = decode_address_vector(*wqe.destination);
    envelope.qp = QpNumber{big_endian(wqe.destination->dqp_dct) & 0xffffff};
    // A Q_Key with its high bit set stands for the QP's own.
    const u32 qkey = big_endian(wqe.destination->key.qkey.qkey);
    request.qkey = qkey >> 31 != 0 ? attributes.qkey : qkey;
    const bool as_qp1 = service == Service::kGsi || attributes.sends_as_qp1;
    request.source_qp = QpNumber{as_qp1 ? 1 : service == Service::kUd ? qp.number : 0};
  } else {
    envelope.path = attributes.path;
    envelope.qp = attributes.remote_qp;
  }

  const AddressVector& path = envelope.path;
  const PortState& port = adapter.ports[attributes.port];
  request.sl = path.sl;
  request.dlid = path.dlid;
  request.slid = Lid{static_cast<u16>(raw(port.lid) | (path.path_bits & ((1U << port.lmc) - 1)))};
  request.pkey = port.pkeys[attributes.pkey_index];
  request.grh = nullptr;
  if (path.global) {
    envelope.grh = {port.gids[path.gid_index % port.gids.size()], path.destination, path.flow_label,
                    path.traffic_class, path.hop_limit};
    request.grh = &envelope.grh;
  }
}

void cut_segment(const Qp& qp, SendWqe& wqe, u32 first_psn, u32 done, u32 most) {
  Request& request = wqe.request;
  request.buffer = &wqe.data;
  request.psn = psn_add(first_psn, done);
  if (wqe.packets == 1) [[likely]] {
    request.first = request.last = true;
    request.packets = 1;
    request.offset = 0;
    request.length = request.message_length;
    return;
  }
  const u32 log_mtu = log_mtu_bytes(qp.attributes.mtu);
  request.packets = std::min({most, wqe.packets - done, kSegmentPackets - done % kSegmentPackets});
  request.offset = done << log_mtu;
  request.length = std::min(request.packets << log_mtu, request.message_length - request.offset);
  // Each piece of a READ is a request of its own.
  const bool read = request.operation == Operation::kRead;
  request.first = read || done == 0;
  request.last = read || done + request.packets == wqe.packets;
  if (read) request.address += request.offset;
}

Halt run_send_queue(Worker& worker, AdapterState& adapter, Qp& qp, u32 budget) {
  Requester requester(worker, adapter, qp);
  for (; budget != 0; --budget) {
    // The requester takes the message that sticks in the lane, or opens the lane with it.
    Lane* lane = find_lane(worker, adapter.index, qp.number);
    if (lane != nullptr && run_express(worker, *lane)) return Halt::kEmpty;
    switch (requester.advance()) {
      case Step::kDone:
        break;
      case Step::kRevoked:
        worker.renew();
        break;
      case Step::kBusy:
        return Halt::kBusy;
      case Step::kEmpty:
        return requester.waiting() ? Halt::kNoReceive : Halt::kEmpty;
      case Step::kRefused:
        return Halt::kNeedsDaemon;
    }
  }
  return Halt::kUnfinished;
}

}  // namespace uhca::model
