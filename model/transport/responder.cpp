#include "model/transport/responder.h"

#include "ib/grh.h"
#include "model/transport/addressing.h"
#include "model/transport/rings/stage.h"
#include "model/transport/strict.h"

namespace uhca::model {
namespace {

// The order matters, because a reset changes the state before it revokes leases, and the epoch
// after.
bool was_reset(const Worker& worker, const Qp& qp, u32 epoch) {
  worker.join(qp.users);
  return qp.state.load() == QpState::kReset || qp.receive_epoch.load() != epoch;
}

class Responder {
 public:
  Responder(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
            Response& response)
      : worker_(worker), adapter_(adapter), qp_(qp), request_(request), response_(response) {}

  Step run() {
    response_ = {};
    STEP(admit());
    if (request_.transport == Transport::kUd) return receive_datagram();
    STEP(find_srq());
    before_ = qp_.sequence.load(std::memory_order_acquire);
    if (request_.psn != before_.psn()) [[unlikely]]
      return out_of_sequence();
    return execute();
  }

  Step read_on() {
    response_ = {};
    STEP(admit());
    STEP(find_srq());
    return copy_out(true);
  }

 private:
  using Writer = CqWriter<AnyRing>;

  [[gnu::cold]] Step object(Objection objection) {
    response_.objection = objection;
    return Step::kRefused;
  }

  Cq& cq() const { return receive_cq_for(adapter_, qp_, srq_); }
  u32 log_mtu() const { return log_mtu_bytes(qp_.attributes.mtu); }

  // Tells a strict QP's inspector where the request is about to store.
  UHCA_INLINE void announce(const Buffer& target) const {
    if (!qp_.strict.load(std::memory_order_relaxed) || !request_.first) [[likely]]
      return;
    for (const mlx5_wqe_data_seg& each : std::span(target.segments, target.count))
      arrivals_of(worker_.fabric(), qp_).note(big_endian(u64{each.addr}), segment_size(each));
  }

  // A packet that fails one of these checks is dropped in silence.
  UHCA_INLINE Step admit() {
    worker_.join(qp_.users);
    const QpState state = qp_.state.load();
    if (!receives(state) || request_.port != qp_.attributes.port) [[unlikely]] {
      return object(Objection::kNotReady);
    }
    if (request_.transport != transport_of(qp_.config.service)) [[unlikely]] {
      return object(Objection::kWrongTransport);
    }
    const PortState& port = adapter_.ports[request_.port];
    if (request_.grh && !is_addressed(port, qp_, request_)) return object(Objection::kWrongGid);
    if (!pkeys_match(request_.pkey, port.pkeys[qp_.attributes.pkey_index]) &&
        !any_pkey_will_do(port, qp_, request_)) [[unlikely]] {
      return object(Objection::kWrongPkey);
    }
    if (state == QpState::kRtr && request_.transport != Transport::kUd &&
        !qp_.heard.load(std::memory_order_relaxed)) [[unlikely]] {
      qp_.heard.store(true);
      alert(worker_, adapter_, adapter_.alerted_qps, qp_.number);
    }
    return Step::kDone;
  }

  UHCA_INLINE Step find_srq() {
    srq_ = srq_for(adapter_, qp_, request_.xrc_srq);
    pd_ = qp_.config.pd;
    if (request_.transport != Transport::kXrc) [[likely]]
      return Step::kDone;
    if (srq_ != nullptr) worker_.join(srq_->users);
    if (srq_ == nullptr || raw(request_.xrc_srq) >= adapter_.srqs.size() || !srq_->usable.load() ||
        !srq_->config.xrc || srq_->config.xrcd != qp_.config.xrcd) {
      return object(Objection::kBadXrcSrq);
    }
    pd_ = srq_->config.pd;
    return Step::kDone;
  }

  [[gnu::noinline]] Step out_of_sequence() {
    // The last completion may be visible while its PSN is not yet counted.
    if (qp_.config.receive_source != ReceiveSource::kNone) {
      const ReceiveCursor cursor = qp_.cursor.load();
      const bool other_srq = srq_ != nullptr && srq_->config.xrc && cursor.holds();
      const Srq* srq = other_srq ? &adapter_.srqs[cursor.held_srq()] : srq_;
      STEP(settle_cq(worker_, adapter_, receive_cq_for(adapter_, qp_, srq)));
    }
    before_ = qp_.sequence.load();
    if (request_.psn == before_.psn()) return execute();

    if (request_.transport == Transport::kUc) {
      // UC gives up on a message that lost a packet, and takes up again at the start of another.
      return request_.first ? execute() : object(Objection::kOutOfSequence);
    }
    const u32 behind = psn_distance(request_.psn, before_.psn());
    if (!psn_before(request_.psn, before_.psn()) || behind < request_.packets) {
      return object(Objection::kOutOfSequence);
    }
    response_.duplicate = true;
    if (request_.operation == Operation::kRead) return copy_out();
    if (!is_atomic(request_.operation)) return Step::kDone;
    for (const AtomicResult& result : qp_.atomics) {
      if (result.psn_plus_one == request_.psn + 1) return reply_with(result.original);
    }
    return Step::kDone;
  }

  Step execute() {
    using Open = Sequence::Open;
    const Open kind = request_.operation == Operation::kSend ? Open::kSend : Open::kWrite;
    if (request_.first ? before_.open() != Open::kNone && request_.transport != Transport::kUc
                       : before_.open() != kind) [[unlikely]] {
      return object(Objection::kBadOpcodeSequence);
    }
    const bool fetches = has_reply_data(request_.operation);
    if (fetches && request_.unanswered >> qp_.attributes.log_responder_depth != 0) [[unlikely]]
      return object(Objection::kTooManyReads);
    // A UC responder may be skipping ahead to this request.
    const u32 packets = psn_distance(before_.psn(), psn_add(request_.psn, request_.packets));
    after_ = before_.after(packets, request_.last ? 1 : 0,
                           request_.last || fetches ? Open::kNone : kind);
    if (request_.operation != Operation::kSend) STEP(land_earlier_sends());
    if (request_.operation == Operation::kRead) {
      STEP(copy_out());
      return worker_.store(qp_.sequence, after_);
    }
    if (is_atomic(request_.operation)) return execute_atomic();

    const u64 room = u64{request_.packets} << log_mtu();
    if (request_.last ? request_.length > room : request_.length != room) [[unlikely]] {
      return object(Objection::kBadLength);
    }
    if (request_.first) {
      message_ = {request_.psn, request_.rkey, request_.address, request_.message_length};
      offset_ = 0;
      if (!request_.last) STEP(worker_.copy(&qp_.open, &message_, sizeof message_));
    } else {
      message_ = qp_.open;
      offset_ = u64{psn_distance(message_.first_psn, request_.psn)} << log_mtu();
    }
    return kind == Open::kSend ? execute_send() : execute_write();
  }

  Step execute_write() {
    if (!qp_.attributes.remote_write) [[unlikely]]
      return object(Objection::kOperationDisabled);
    const u64 end = offset_ + request_.length;
    if (request_.last ? end != message_.length : end >= message_.length) [[unlikely]] {
      return object(Objection::kBadLength);
    }
    const bool completes = request_.last && request_.extra == Extra::kImmediate;
    Receive receive;
    if (completes) STEP(next_receive(worker_, adapter_, qp_, srq_, receive));

    const RemoteRange target(*this, Right::kRemoteWrite, message_.rkey, message_.address,
                             message_.length);
    announce(target.buffer);
    // The transfer checks the rkey against no more than the source's first piece.
    if (request_.first && (!request_.last || request_.buffer->segments != nullptr) && end != 0) {
      STEP(check_key(worker_, target.buffer.accessor, message_.rkey, message_.address,
                     message_.length));
    }
    // The epoch belongs to the checks only if their lease has lasted so far.
    const u32 epoch = qp_.receive_epoch.load();
    if (!worker_.has_lease()) return Step::kRevoked;
    STEP(transfer(worker_, target.buffer, offset_, *request_.buffer, request_.offset,
                  request_.length));
    if (!completes) {
      if (worker_.store(qp_.sequence, after_) != Step::kDone) [[unlikely]]
        record_execution(worker_, qp_, epoch, after_);
      return Step::kDone;
    }
    return complete(receive, describe(receive, end));
  }

  Step execute_send() {
    Receive receive;
    STEP(next_receive(worker_, adapter_, qp_, srq_, receive));
    const u64 end = offset_ + request_.length;
    if (end > receive.capacity) [[unlikely]]
      return too_short(receive, end);

    announce(receive.buffer);
    Cqe cqe = describe(receive, end);
    std::array<u8, 64> payload;
    const bool whole = request_.first && request_.last;
    const bool fits = whole && fits_in_cqe(end);
    if (fits) STEP(check_buffer(worker_, receive.buffer, end));
    // The poller copies a CQE's payload itself, and would fault on memory that is not mapped.
    if (fits && !receive.buffer.followed) {
      STEP(
          transfer(worker_, Buffer::of(payload.data()), 0, *request_.buffer, request_.offset, end));
      cqe.carries_payload = true;
      cqe.payload = payload.data();
    } else {
      if (StagedMessage message; whole && may_stage(receive, 0, message)) {
        if (before_.staged()) await_free_slot(worker_, adapter_, cq());
        const Step step = with_cq(worker_, adapter_, cq(), [&](const Writer& writer) {
          return stage(writer, message, {}, receive, cqe);
        });
        if (step != Step::kEmpty) return step;
      }
      STEP(land_earlier_sends());
      STEP(transfer(worker_, receive.buffer, offset_, *request_.buffer, request_.offset,
                    request_.length));
    }
    if (!request_.last) return worker_.store(qp_.sequence, after_);

    if (request_.extra == Extra::kInvalidate) [[unlikely]] {
      if (worker_.privileges() == nullptr) return worker_.refuse({Cause::kOutOfReach});
      STEP(worker_.privileges()->invalidate(adapter_, qp_, request_.immediate));
    }
    return complete(receive, cqe);
  }

  // Whatever touches the responder's memory finds the QP's earlier SENDs there.
  Step land_earlier_sends() {
    if (!after_.staged()) [[likely]]
      return Step::kDone;
    after_ = after_.with_staged(false);
    return land_staged(worker_, adapter_, cq());
  }

  // The message goes to the receive's bytes from `start` on, and a datagram's GRH before it.
  bool may_stage(const Receive& receive, u32 start, StagedMessage& message) {
    const u32 end = request_.length + (request_.transport == Transport::kUd ? kGrhBytes : 0);
    return request_.transport != Transport::kXrc && request_.extra != Extra::kInvalidate &&
           message.plan(worker_, adapter_, cq(), receive.buffer, start, end);
  }

  // Returns kEmpty if the stage is full.
  Step stage(const Writer& writer, const StagedMessage& message, ConstBytes grh,
             const Receive& receive, Cqe cqe) {
    STEP(message.write(worker_, writer, grh, *request_.buffer));
    cqe.withheld = true;
    return writer.add(cqe, &qp_, {before_, after_.with_staged(true), receive.after});
  }

  bool fits_in_cqe(u64 length) const {
    return length != 0 && length <= qp_.config.responder_scatter &&
           (length <= 32 || cq().config.log_stride == 7);
  }

  // Any number of senders share the queue, so the claim covers the choice of WQE too.
  Step receive_datagram() {
    const Service service = qp_.config.service;
    const u32 qkey = service == Service::kGsi ? kGsiQkey : qp_.attributes.qkey;
    if (service != Service::kSmi && request_.qkey != qkey) return object(Objection::kWrongQkey);
    STEP(find_srq());
    return with_cq(worker_, adapter_, cq(),
                   [this](const Writer& writer) { return deliver_datagram(writer); });
  }

  Step deliver_datagram(const Writer& writer) {
    Receive receive;
    STEP(next_receive(worker_, adapter_, qp_, srq_, receive));
    const u64 end = kGrhBytes + request_.length;
    if (end > receive.capacity) return too_short(receive, end);
    announce(receive.buffer);
    Cqe cqe = describe(receive, end);
    if (qp_.config.service == Service::kGsi)
      cqe.immediate = matching_pkey(adapter_.ports[request_.port], request_);
    before_ = qp_.sequence.load(std::memory_order_acquire);
    after_ = before_.after(0, 1);

    std::array<u8, kGrhBytes> header;
    if (request_.grh) {
      header = encode_grh(*request_.grh, version_of(request_),
                          bytes_after_grh(request_.extra, request_.length));
    }
    const ConstBytes grh(header.data(), request_.grh ? header.size() : 0);
    if (StagedMessage message; may_stage(receive, kGrhBytes - grh.size(), message)) {
      const Step step = stage(writer, message, grh, receive, cqe);
      if (step != Step::kEmpty) return step;
    }
    STEP(land_earlier_sends());
    STEP(transfer(worker_, receive.buffer, 0, Buffer::of(grh.data()), 0, grh.size()));
    STEP(transfer(worker_, receive.buffer, kGrhBytes, *request_.buffer, request_.offset,
                  request_.length));
    return writer.add(cqe, &qp_, {before_, after_, receive.after});
  }

  // No byte of a READ moves unless its key covers all of it, which is checked as it begins.
  Step copy_out(bool begun = false) {
    if (!qp_.attributes.remote_read) [[unlikely]]
      return object(Objection::kOperationDisabled);
    const RemoteRange source(*this, Right::kRemoteRead, request_.rkey, request_.address,
                             request_.message_length);
    if (request_.length != request_.message_length && request_.offset == 0 && !begun) {
      STEP(check_key(worker_, source.buffer.accessor, request_.rkey, request_.address,
                     request_.message_length));
      if (request_.length == 0) STEP(check_presence(source.buffer));
    }
    return transfer(worker_, *request_.buffer, request_.offset, source.buffer, 0, request_.length);
  }

  // A READ that would meet a page fault is turned away before any later request can pass it.
  [[gnu::noinline]] Step check_presence(Buffer source) {
    if (worker_.privileges() == nullptr || !worker_.privileges()->has_guest(adapter_))
      return Step::kDone;
    return check_buffer(worker_, source, request_.message_length);
  }

  Step execute_atomic() {
    if (!qp_.attributes.remote_atomic) return object(Objection::kOperationDisabled);
    if (request_.address % sizeof(u64) != 0) return object(Objection::kMisaligned);
    Extent word;
    STEP(resolve(worker_, {&adapter_, &qp_, pd_, Right::kRemoteAtomic}, request_.rkey,
                 request_.address, sizeof(u64), word));
    if (word.length != sizeof(u64)) return object(Objection::kMisaligned);

    announce(RemoteRange(*this, Right::kRemoteAtomic, request_.rkey, request_.address, sizeof(u64))
                 .buffer);
    const u32 epoch = qp_.receive_epoch.load();
    AtomicResult result{.psn_plus_one = request_.psn + 1};
    STEP(modify(word, result.original));
    // Atomics that came as packets may be unanswered with any number of messages between them, so
    // they take the places in turn. One that comes by a call is the only one.
    const u32 place = worker_.privileges() != nullptr ? qp_.daemon_atomics++ : 0;
    const Step step =
        record_atomic(worker_, qp_, epoch, qp_.atomics[place % qp_.atomics.size()], result, after_);
    if (step == Step::kRefused) return object(Objection::kNotReady);
    // The requester's QP has not been validated under a renewed lease.
    return worker_.lease() == lease_ ? reply_with(result.original) : Step::kRevoked;
  }

  Step modify(const Extent& word, u64& original) {
    const auto updated = [&] {
      return after_atomic(request_.operation, original, request_.swap_or_add, request_.compare);
    };
    if (word.reach == Reach::kShared && reinterpret_cast<uintptr_t>(word.address) % 8 == 0) {
      auto& target = *reinterpret_cast<u64*>(word.address);
      original = std::atomic_ref(target).load();
      return worker_.exchange(target, original, updated());
    }
    // No instruction reaches copied memory, so its atomics take turns in the daemon.
    if (worker_.privileges() == nullptr) return worker_.refuse({Cause::kOutOfReach});
    STEP(copy_extent(worker_, local_extent(&original, sizeof original), word, sizeof original));
    const u64 value = updated();
    // Storing the old value again could undo what the memory's owner has stored since.
    if (value == original) return worker_.check_writable(word);
    return copy_extent(worker_, word, local_extent(&value, sizeof value), sizeof value);
  }

  Step reply_with(u64 original) {
    response_.has_original = true;
    return transfer(worker_, *request_.buffer, 0, Buffer::of(bytes_of(original).data()), 0,
                    sizeof original);
  }

  Step too_short(const Receive& receive, u64 needed) {
    worker_.fault = {.cause = Cause::kTooLong, .address = receive.capacity, .length = needed};
    return object(Objection::kReceiveTooShort);
  }

  Cqe describe(const Receive& receive, u32 length) {
    origin_ = origin_of(adapter_, qp_, request_);
    return {.op_own = receive_op_own(request_.operation, request_.extra, request_.solicited),
            .wqe_counter = receive.counter,
            .qp = qp_.public_number(),
            .user_index = receive.user_index,
            .length = length,
            .immediate = request_.extra != Extra::kNone ? request_.immediate : 0,
            .origin = &origin_};
  }

  Step complete(const Receive& receive, const Cqe& cqe) {
    return with_cq(worker_, adapter_, cq(), [&](const Writer& writer) {
      return writer.add(cqe, &qp_, {before_, after_, receive.after});
    });
  }

  // The memory that an RETH names, as a list of one piece.
  struct RemoteRange {
    RemoteRange(const Responder& responder, Right right, u32 rkey, u64 address, u32 length)
        : segment{big_endian(length), big_endian(rkey), big_endian(address)},
          buffer{.segments = &segment,
                 .count = 1,
                 .accessor = {&responder.adapter_, &responder.qp_, responder.pd_, right}} {}

    mlx5_wqe_data_seg segment;
    Buffer buffer;
  };

  Worker& worker_;
  AdapterState& adapter_;
  Qp& qp_;
  const Request& request_;
  Response& response_;
  const u64 lease_ = worker_.lease();
  Srq* srq_ = nullptr;
  u32 pd_ = 0;
  Sequence before_{};
  Sequence after_{};
  OpenMessage message_{};
  Origin origin_;
  u64 offset_ = 0;  // The segment starts at this byte of its message.
};

}  // namespace

std::array<u8, kGrhBytes> encode_grh(const Grh& grh, RoceVersion version, u32 following) {
  std::array<u8, kGrhBytes> header{};
  write_network_header(header, grh, version, following);
  return header;
}

Step record_atomic(Worker& worker, Qp& qp, u32 epoch, AtomicResult& place, AtomicResult result,
                   Sequence after) {
  Step step = Step::kDone;
  while (worker.store_words<Pace::kGeneral>(&place, result.original, result.psn_plus_one) !=
             Step::kDone ||
         worker.store(qp.sequence, after) != Step::kDone) [[unlikely]] {
    worker.renew();
    if (was_reset(worker, qp, epoch)) return Step::kRefused;
    step = Step::kRevoked;
  }
  return step;
}

void record_execution(Worker& worker, Qp& qp, u32 epoch, Sequence after) {
  do {
    worker.renew();
  } while (!was_reset(worker, qp, epoch) && worker.store(qp.sequence, after) != Step::kDone);
  // Nothing else has been validated under the new lease.
  worker.drop_lease();
}

[[gnu::noinline]] Step respond(Worker& worker, AdapterState& adapter, Qp& qp,
                               const Request& request, Response& response) {
  return Responder(worker, adapter, qp, request, response).run();
}

Step serve_read(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
                Response& response) {
  return Responder(worker, adapter, qp, request, response).read_on();
}

}  // namespace uhca::model
