#include "model/transport/privileged/transmission.h"

#include "model/transport/privileged/causes.h"
#include "model/transport/privileged/packets.h"
#include "model/transport/rings/completion.h"

namespace uhca::model {
namespace {

constexpr u32 kWindowPackets = 64;
constexpr u32 kAckEvery = 16;
// A card has a floor too. This one leaves the daemon time to carry a window.
constexpr Duration kShortestAckTimeout = std::chrono::milliseconds(2);

}  // namespace

SendFailure local_failure(const Core& core) {
  const Fault& fault = core.worker.fault;
  const std::string cause = describe(core.state, fault);
  switch (fault.cause) {
    case Cause::kCqOverrun:
    case Cause::kCqUnusable:
      return {0, cause};
    case Cause::kMalformedWqe:
      return {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, "local QP operation error: " + cause};
    case Cause::kTooLong:
      return {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, "local length error: " + cause};
    default:
      return {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, "local protection error: " + cause};
  }
}

Transmission::Transmission(Core& core, RouteTable& routes, Qp& qp)
    : core_(core), routes_(routes), qp_(qp) {
  rewind();
  sent_end_ = unacknowledged();
  checkpoint_ = psn_add(sent_end_, 1);
}

void Transmission::rewind() {
  next_wqe_ = qp_.send.head;
  next_psn_ = qp_.send.head_psn;
  next_packet_ = qp_.send.delivered;
  reply_ends_.clear();
}

// Zero means no limit.
Duration Transmission::ack_timeout() const {
  const u8 code = qp_.attributes.ack_timeout;
  return code == 0 ? Duration::zero() : std::max(Duration(u64{4096} << code), kShortestAckTimeout);
}

void Transmission::restart_timer(Duration delay) {
  expired_ = false;
  timer_.cancel();
  if (delay == Duration::zero()) return;
  timer_ = core_.engine.loop().after(delay, [this] {
    expired_ = true;
    alert(core_.worker, core_.state, core_.state.alerted_qps, qp_.number);
  });
}

void Transmission::retry() {
  if (retries_++ >= qp_.attributes.retry_count) {
    failure_ = {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
                "transport retries exceeded: " + why_unanswered(routes_, qp_)};
  }
  rewind();
  restart_timer(Duration::zero());
}

void Transmission::pump() {
  if (std::exchange(expired_, false) && !std::exchange(backing_off_, false)) retry();
  if (backing_off_) return;
  while (!failure_ && psn_distance(unacknowledged(), cursor()) < kWindowPackets && send_next()) {
  }
  finished_ = cursor() == unacknowledged();
  if (!finished_ && !timer_.pending()) restart_timer(ack_timeout());
}

bool Transmission::may_go_on() {
  if (psn_before(cursor(), checkpoint_)) return true;
  if (routes_.learn_connection(qp_).clean) return false;
  checkpoint_ = psn_add(cursor(), kSegmentPackets);
  return true;
}

// A WQE that is local or faulty waits until those before it have completed.
bool Transmission::send_next() {
  SendWqe wqe;
  const Step read = core_.engine.insist(
      [&] { return read_send_wqe(core_.worker, core_.state, qp_, next_wqe_, wqe); });
  if (read != Step::kDone || wqe.local || !may_go_on()) return false;
  const bool fetches = has_reply_data(wqe.request.operation);
  if ((wqe.fenced && next_packet_ == 0 && !reply_ends_.empty()) ||
      (fetches && reply_ends_.size() >> qp_.attributes.log_initiator_depth != 0)) {
    return false;
  }

  const u32 after = psn_add(cursor(), 1);
  const bool ack_request = after % kAckEvery == 0 || after == checkpoint_;
  if (transmit_packet(core_, qp_, wqe, next_psn_, next_packet_, ack_request) != Step::kDone) {
    if (next_wqe_ == qp_.send.head) failure_ = local_failure(core_);
    return false;
  }
  next_packet_ += wqe.request.packets;
  if (fetches) reply_ends_.push_back(cursor());
  if (psn_before(sent_end_, cursor())) sent_end_ = cursor();
  if (next_packet_ == wqe.packets) {
    next_wqe_ += wqe.blocks;
    next_psn_ = cursor();
    next_packet_ = 0;
  }
  return true;
}

bool Transmission::read_head(SendWqe& wqe) {
  if (core_.engine.insist([&] {
        return read_send_wqe(core_.worker, core_.state, qp_, qp_.send.head, wqe);
      }) == Step::kDone &&
      !wqe.local) {
    return true;
  }
  failure_ = {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, "the WQE changed while it was in flight"};
  return false;
}

void Transmission::credit(const SendWqe& wqe, u32 packets) {
  qp_.send.delivered += packets;
  qp_.send.rnr_retries = 0;
  qp_.send.waiting_until = 0;
  retries_ = 0;
  resent_for_gap_ = false;
  backing_off_ = false;
  restart_timer(Duration::zero());
  if (qp_.send.delivered >= wqe.packets && core_.engine.insist([&] {
        return retire(core_.worker, core_.state, qp_, wqe);
      }) != Step::kDone) {
    failure_ = local_failure(core_);
  }
  if (!reply_ends_.empty() && reply_ends_.front() == unacknowledged()) reply_ends_.pop_front();
  // The responder had more than was being sent again.
  if (!psn_before(unacknowledged(), cursor())) rewind();
}

// False if a READ or atomic before `psn` is still without its reply, which then was lost.
bool Transmission::acknowledge_before(u32 psn) {
  while (!failure_ && unacknowledged() != psn) {
    SendWqe wqe;
    if (!read_head(wqe)) return false;
    if (has_reply_data(wqe.request.operation)) {
      if (!std::exchange(resent_for_gap_, true)) retry();
      return false;
    }
    credit(wqe, std::min(psn_distance(unacknowledged(), psn), wqe.packets - qp_.send.delivered));
  }
  return !failure_;
}

void Transmission::receive(const Packet& response) {
  if (failure_ ||
      psn_distance(unacknowledged(), response.psn) >= psn_distance(unacknowledged(), sent_end_)) {
    return;
  }
  const bool bare = response.kind == PacketKind::kAcknowledge;
  if (bare && response.syndrome < kRnrNak) {
    acknowledge_before(psn_add(response.psn, 1));
  } else if (acknowledge_before(response.psn)) {
    bare ? take_nak(response) : take_reply(response);
  }
}

void Transmission::take_reply(const Packet& response) {
  SendWqe wqe;
  if (!read_head(wqe)) return;
  const bool atomic = response.kind == PacketKind::kAtomicAcknowledge;
  const ConstBytes data = atomic ? bytes_of(response.original) : ConstBytes(response.payload);
  const u32 log_mtu = log_mtu_bytes(qp_.attributes.mtu);
  const u64 offset = u64{qp_.send.delivered} << log_mtu;
  const Operation operation = wqe.request.operation;
  if (!has_reply_data(operation) || atomic != is_atomic(operation) ||
      data.size() != std::min(wqe.request.message_length - offset, u64{1} << log_mtu)) {
    failure_ = {
        MLX5_CQE_SYNDROME_BAD_RESP_ERR,
        fmt::format("bad response from {}: do the two path MTUs differ?", peer_name(routes_, qp_))};
  } else if (core_.engine.insist([&] {
               return transfer(core_.worker, wqe.data, offset, Buffer::of(data.data()), 0,
                               data.size());
             }) != Step::kDone) {
    failure_ = local_failure(core_);
  } else {
    credit(wqe, 1);
  }
}

void Transmission::take_nak(const Packet& response) {
  const auto refused = [&](u8 syndrome, const char* what) {
    failure_ = {syndrome, fmt::format("{} from {}", what, peer_name(routes_, qp_))};
  };
  if ((response.syndrome & 0xe0) == kRnrNak) {
    if (backing_off_) return;
    const u8 allowed = qp_.attributes.rnr_retry;
    if (allowed != kEndlessRnrRetry && qp_.send.rnr_retries++ >= allowed) {
      failure_ = {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
                  "RNR retries exceeded: no receive posted on " + peer_name(routes_, qp_)};
    }
    retries_ = 0;
    backing_off_ = true;
    rewind();
    restart_timer(Duration(rnr_delay_ns(response.syndrome & 0x1f)));
  } else if (response.syndrome == kSequenceNak) {
    if (!backing_off_) retry();
  } else if (response.syndrome == kInvalidRequestNak) {
    refused(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, "remote invalid request error");
  } else if (response.syndrome == kAccessNak) {
    refused(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, "remote access error");
  } else {
    refused(MLX5_CQE_SYNDROME_REMOTE_OP_ERR, "remote operation error");
  }
}

}  // namespace uhca::model
