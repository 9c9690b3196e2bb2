// The part of the requester that takes ACKs, NAKs, replies and time-outs, and goes back N.
#include "model/transport/requester.h"

namespace uhca::model {
namespace {

void go_back(Transmission& sent, Position head) {
  sent.next = head;
  sent.replies_due = 0;
}

}  // namespace

Step Requester::take_response(const Packet& response) {
  const Transmission& sent = transmission();
  const u32 oldest = head().psn();
  if (!is_reliable() || sent.phase == Phase::kClosed || sent.failure != 0 ||
      psn_distance(oldest, response.psn) >= psn_distance(oldest, sent.sent_end)) {
    return Step::kDone;
  }
  const bool bare = response.kind == PacketKind::kAcknowledge;
  if (bare && response.syndrome < kRnrNak) return acknowledge_before(psn_add(response.psn, 1));
  // A NAK or a reply acknowledges all that came before its PSN.
  STEP(acknowledge_before(response.psn));
  return bare ? take_nak(response.syndrome) : take_reply(response);
}

void Requester::time_out() {
  Transmission& sent = transmission();
  sent.timing = false;
  if (sent.phase == Phase::kOpen) {
    retry(QCounter::kTimeoutRetries);
  } else {
    sent.phase = is_reliable() ? Phase::kOpen : Phase::kClosed;
  }
}

// The QP has migrated. What is in flight on the old path goes again, with all of its retries.
void Requester::take_new_path() {
  Transmission& sent = transmission();
  if (sent.failure == MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR) sent.failure = 0;
  sent.retries = 0;
  if (!is_reliable() || sent.phase != Phase::kOpen) return;
  go_back(sent, head());
  set_timer(std::nullopt);
}

// Returns kEmpty if a READ or atomic before `psn` is still without its reply, which then was lost.
Step Requester::acknowledge_before(u32 psn) {
  while (head().psn() != psn) {
    SendWqe wqe;
    STEP(read_head(wqe));
    if (has_reply_data(wqe.request.operation)) {
      if (!std::exchange(transmission().resent_for_gap, true))
        STEP(retry(QCounter::kImpliedNakRetries));
      return Step::kEmpty;
    }
    STEP(credit(wqe, std::min(psn_distance(head().psn(), psn), wqe.packets - send_.delivered)));
  }
  return Step::kDone;
}

Step Requester::take_reply(const Packet& response) {
  SendWqe wqe;
  STEP(read_head(wqe));
  const bool atomic = response.kind == PacketKind::kAtomicAcknowledge;
  const ConstBytes data = atomic ? bytes_of(response.original) : ConstBytes(response.payload);
  const Request& request = wqe.request;
  cut_segment(qp_, wqe, send_.head_psn, send_.delivered, 1);
  if (!has_reply_data(request.operation) || atomic != is_atomic(request.operation) ||
      data.size() != request.length) {
    return fail(MLX5_CQE_SYNDROME_BAD_RESP_ERR);
  }
  STEP(transfer(worker_, wqe.data, request.offset, Buffer::of(data.data()), 0, data.size()));
  return credit(wqe, 1);
}

Step Requester::take_nak(u8 syndrome) {
  Transmission& sent = transmission();
  if (syndrome == kSequenceNak)
    return sent.phase == Phase::kPaused ? Step::kDone : retry(QCounter::kSequenceNakRetries);
  if (syndrome == kInvalidRequestNak) return fail(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
  if (syndrome == kAccessNak) return fail(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
  if ((syndrome & 0xe0) != kRnrNak) return fail(MLX5_CQE_SYNDROME_REMOTE_OP_ERR);

  if (sent.phase == Phase::kPaused) return Step::kDone;
  if (!spend_rnr_retry()) return fail(MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
  qp_.strictness.rnr_naks.fetch_add(1);
  sent.retries = 0;
  sent.phase = Phase::kPaused;
  go_back(sent, head());
  set_timer(rnr_delay_ns(syndrome & 0x1f));
  return Step::kDone;
}

// The WQE was sound when its packets left, so the program must have overwritten it if it is not
// now.
Step Requester::read_head(SendWqe& wqe) {
  const Step step = read_send_wqe(worker_, adapter_, qp_, send_.head, wqe);
  if (step == Step::kBusy || step == Step::kRevoked) return step;
  const bool sound = step == Step::kDone && send_.delivered < wqe.packets;
  return sound ? Step::kDone : fail(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

// Records that the responder has taken more packets of the WQE at the head.
Step Requester::credit(const SendWqe& wqe, u32 packets) {
  Transmission& sent = transmission();
  if (send_.delivered + packets < wqe.packets) {
    send_.delivered += packets;
  } else {
    STEP(retire(worker_, adapter_, qp_, wqe, wqe.packets, wqe.length));
    if (has_reply_data(wqe.request.operation)) --sent.replies_due;
  }
  end_rnr_wait();
  sent.retries = 0;
  sent.resent_for_gap = false;
  sent.phase = Phase::kOpen;
  set_timer(std::nullopt);
  // After a retry, the responder may turn out to have had more than has been sent again.
  if (!psn_before(head().psn(), sent.next.psn())) go_back(sent, head());
  return Step::kDone;
}

Step Requester::retry(QCounter cause) {
  Transmission& sent = transmission();
  if (sent.retries++ >= qp_.attributes.retry_count)
    return fail(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
  adapter_.count(qp_, cause);
  sent.phase = Phase::kOpen;
  go_back(sent, head());
  set_timer(std::nullopt);
  return Step::kDone;
}

}  // namespace uhca::model
