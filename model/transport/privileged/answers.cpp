#include "model/transport/privileged/answers.h"

#include "model/transport/privileged/packets.h"

namespace uhca::model {

Step Answers::execute(Request& request, ConstBytes payload, Response& response) {
  u64 original = 0;
  const Buffer buffer =
      Buffer::of(is_atomic(request.operation) ? bytes_of(original).data() : payload.data());
  request.buffer = &buffer;
  request.unanswered = std::ranges::count(replies_, false, &Reply::repeated);
  const Step step = respond(worker_, adapter_, qp_, request, response);
  request.buffer = nullptr;
  if (step == Step::kEmpty) adapter_.count(qp_, QCounter::kOutOfBuffer);
  if (step == Step::kDone) count_execution(request, response);
  if (!reliable(request.transport)) return step;

  if (step == Step::kEmpty) {
    put_off(request.psn);
  } else if (step == Step::kRefused && response.objection == Objection::kOutOfSequence) {
    if (!std::exchange(silenced_, true)) {
      nak_ = {kSequenceNak, qp_.sequence.load().psn()};
      adapter_.count(qp_, QCounter::kOutOfSequence);
    }
  } else if (step == Step::kDone) {
    silenced_ &= response.duplicate;
    if (request.operation == Operation::kRead || response.has_original) {
      owe({request, original, response.duplicate});
    } else if (request.ack_request || response.duplicate) {
      ack_due_ = request.psn;
    }
  }
  return step;
}

void Answers::put_off(u32 psn) {
  silenced_ = true;
  nak_ = {static_cast<u8>(kRnrNak | qp_.attributes.min_rnr_timer), psn};
}

void Answers::count_execution(const Request& request, const Response& response) {
  if (response.duplicate) {
    adapter_.count(qp_, QCounter::kDuplicateRequests);
  } else if (request.operation == Operation::kRead) {
    adapter_.count(qp_, QCounter::kReadRequests);
  } else if (is_atomic(request.operation)) {
    adapter_.count(qp_, QCounter::kAtomicRequests);
  } else if (request.operation == Operation::kWrite && request.last) {
    adapter_.count(qp_, QCounter::kWriteRequests);
  }
}

// A request that comes again takes the place of what was left of its reply.
void Answers::owe(Reply reply) {
  constexpr size_t kMostReplies = 2 << kLogMaxReadsInFlight;
  if (!reply.repeated) reply_end_ = reply.end();
  const auto later = std::ranges::find_if(
      replies_, [&](const Reply& other) { return !psn_before(other.end(), reply.end()); });
  if (later != replies_.end() && later->end() == reply.end()) {
    *later = {reply.rest, reply.original, later->repeated};
  } else if (!reply.repeated || replies_.size() < kMostReplies) {
    replies_.insert(later, reply);
  }
}

// An ACK names the newest packet that has been executed. But Linux's rxe takes an ACK that names a
// READ or an atomic for its reply, and so if the reply was lost, completes it with nothing fetched.
// On Ethernet the ACK then names the packet that called for it, unless a later reply does its work.
bool Answers::must_ack_earlier_packet() const {
  return ack_due_ && qp_.attributes.path.is_roce && qp_.sequence.load().psn() == reply_end_;
}

bool Answers::owes_read() const {
  return std::ranges::any_of(
      replies_, [](const Reply& reply) { return reply.rest.operation == Operation::kRead; });
}

Step Answers::take(u32 most, std::vector<Packet>& packets, Request& refused, Response& response) {
  for (; !replies_.empty(); replies_.erase(replies_.begin())) {
    Reply& reply = replies_.front();
    if (packets.size() >= most) return Step::kDone;
    if (must_ack_earlier_packet() && psn_before(*ack_due_, reply.rest.psn)) ack_due_.reset();
    if (is_atomic(reply.rest.operation)) {
      packets.push_back(
          response_from(adapter_, qp_, PacketKind::kAtomicAcknowledge, reply.rest.psn));
      packets.back().original = reply.original;
    } else if (const Step step = take_read(reply, most - packets.size(), packets, response);
               step != Step::kRefused) {
      if (step != Step::kDone || reply.rest.packets != 0) return step;
    } else if (!reply.repeated || (response.objection == Objection::kFault &&
                                   worker_.fault.cause == Cause::kPageFault)) {
      // Otherwise the key may rightly have gone, since its READ has been answered once.
      refused = reply.rest;
      replies_.clear();
      nak_.reset();
      ack_due_.reset();
      return Step::kRefused;
    }
  }
  const auto acknowledge = [&](u32 psn, u8 syndrome) {
    packets.push_back(response_from(adapter_, qp_, PacketKind::kAcknowledge, psn, syndrome));
  };
  if (const auto nak = std::exchange(nak_, std::nullopt)) acknowledge(nak->psn, nak->syndrome);
  const u32 newest = psn_add(qp_.sequence.load().psn(), kPsnMask);
  if (ack_due_) acknowledge(must_ack_earlier_packet() ? *ack_due_ : newest, kAckWithoutCredits);
  ack_due_.reset();
  return Step::kDone;
}

Step Answers::take_read(Reply& reply, u32 most, std::vector<Packet>& packets, Response& response) {
  Request& rest = reply.rest;
  const u32 mtu = 1U << log_mtu_bytes(qp_.attributes.mtu);
  const u32 count = std::min(rest.packets, most);
  std::vector<u8> bytes(std::min(count * mtu, rest.message_length));
  const Buffer buffer = Buffer::of(bytes.data());
  Request part = rest;
  part.buffer = &buffer;
  part.length = bytes.size();
  STEP(serve_read(worker_, adapter_, qp_, part, response));

  for (u32 index = 0; index < count; ++index) {
    using enum PacketKind;
    const bool last = --rest.packets == 0;
    const PacketKind kind = std::exchange(reply.begun, true)
                                ? (last ? kReadResponseLast : kReadResponseMiddle)
                                : (last ? kReadResponseOnly : kReadResponseFirst);
    packets.push_back(response_from(adapter_, qp_, kind, psn_add(rest.psn, index)));
    const ConstBytes payload =
        ConstBytes(bytes).subspan(index * mtu, last ? std::dynamic_extent : mtu);
    packets.back().payload.assign(payload.begin(), payload.end());
  }
  rest.psn = psn_add(rest.psn, count);
  rest.address += bytes.size();
  rest.message_length -= bytes.size();
  return Step::kDone;
}

}  // namespace uhca::model
