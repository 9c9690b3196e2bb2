#include "model/transport/responder.h"

#include "model/transport/rings/stage.h"

namespace uhca::model {
namespace {

// In this order: a reset changes the state before it withdraws permits, and the epoch after.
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
    if (request_.psn != before_.psn) [[unlikely]]
      return out_of_sequence();
    return execute();
  }

 private:
  [[gnu::cold]] Step object(Objection objection) {
    response_.objection = objection;
    return Step::kRefused;
  }

  Cq& cq() const { return receive_cq_for(adapter_, qp_, srq_); }
  u32 log_mtu() const { return log_mtu_bytes(qp_.attributes.mtu); }

  // The checks that drop a packet in silence.
  Step admit() {
    worker_.join(qp_.users);
    const QpState state = qp_.state.load();
    if (state < QpState::kRtr || state > QpState::kSqError || request_.port != qp_.attributes.port)
        [[unlikely]] {
      return object(Objection::kNotReady);
    }
    if (request_.transport != transport_of(qp_.config.service)) [[unlikely]] {
      return object(Objection::kWrongTransport);
    }
    const PortState& port = adapter_.ports[request_.port];
    if (request_.grh != nullptr && !is_multicast(request_.dlid) &&
        std::ranges::find(port.gids, request_.grh->destination) == port.gids.end()) {
      return object(Objection::kWrongGid);
    }
    if (!pkeys_match(request_.pkey, port.pkeys[qp_.attributes.pkey_index]) &&
        !any_pkey_will_do(port)) [[unlikely]] {
      return object(Objection::kWrongPkey);
    }
    if (state == QpState::kRtr && request_.transport != Transport::kUd &&
        !qp_.heard.load(std::memory_order_relaxed)) [[unlikely]] {
      qp_.heard.store(true);
      alert(worker_, adapter_, adapter_.alerted_qps, qp_.number);
    }
    return Step::kDone;
  }

  // QP0 is in no partition, and QP1 is in all of its port's.
  bool any_pkey_will_do(const PortState& port) const {
    return qp_.config.service == Service::kSmi ||
           (qp_.config.service == Service::kGsi && matching_pkey(port) != 0);
  }

  u16 matching_pkey(const PortState& port) const {
    u16 best = 0;
    for (const u16 pkey : port.pkeys) {
      if (pkeys_match(request_.pkey, pkey)) best = std::max(best, pkey);
    }
    return best;
  }

  Step find_srq() {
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

  Step out_of_sequence() {
    // The last completion may be visible while its PSN is not yet counted.
    if (qp_.config.receive_source != ReceiveSource::kNone) {
      const ReceiveCursor cursor = qp_.cursor.load();
      const bool other_srq = srq_ != nullptr && srq_->config.xrc && cursor.holding != 0;
      CqWriter writer(worker_, adapter_,
                      other_srq ? receive_cq_for(adapter_, qp_, &adapter_.srqs[cursor.srq]) : cq());
      STEP(writer.open());
      writer.close();
    }
    before_ = qp_.sequence.load();
    if (request_.psn == before_.psn) return execute();

    if (request_.transport == Transport::kUc) {
      // UC gives up on a message that lost a packet, and takes up again at the start of another.
      return request_.first ? execute() : object(Objection::kOutOfSequence);
    }
    const u32 behind = psn_distance(request_.psn, before_.psn);
    if (!psn_before(request_.psn, before_.psn) || behind < request_.packets) {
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
    if (request_.first ? before_.open != Open::kNone && request_.transport != Transport::kUc
                       : before_.open != kind) [[unlikely]] {
      return object(Objection::kBadOpcodeSequence);
    }
    after_ = Sequence{.psn = psn_add(request_.psn, request_.packets),
                      .open = request_.last ? Open::kNone : kind,
                      .staged = before_.staged,
                      .msn = psn_add(before_.msn, request_.last ? 1 : 0)};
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
    if (request_.first && !request_.last) {
      STEP(check_key(worker_, target.buffer.accessor, message_.rkey, message_.address,
                     message_.length));
    }
    // The epoch belongs to the checks only if their permit has held so far.
    const u32 epoch = qp_.receive_epoch.load();
    if (!worker_.permitted()) return Step::kRevoked;
    STEP(transfer(worker_, target.buffer, offset_, *request_.buffer, request_.offset,
                  request_.length));
    if (!completes) {
      if (worker_.store(qp_.sequence, after_) != Step::kDone) [[unlikely]]
        record_execution(worker_, qp_, epoch, after_);
      return Step::kDone;
    }

    Completion completion;
    describe(receive, end, completion);
    return complete(receive, completion);
  }

  Step execute_send() {
    Receive receive;
    STEP(next_receive(worker_, adapter_, qp_, srq_, receive));
    const u64 end = offset_ + request_.length;
    if (end > receive.capacity) [[unlikely]]
      return too_short(receive, end);

    Completion completion;
    describe(receive, end, completion);
    const bool whole = request_.first && request_.last;
    if (whole && fits_in_cqe(end)) {
      STEP(scatter_to_cqe(receive, completion));
    } else {
      if (StagedMessage message; whole && may_stage(receive, 0, message)) {
        if (before_.staged) await_free_slot(worker_, adapter_, cq());
        CqWriter writer(worker_, adapter_, cq());
        STEP(writer.open());
        const Step step = stage(writer, message, {}, receive, completion);
        if (step != Step::kEmpty) return step;
        writer.close();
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
    return complete(receive, completion);
  }

  // Whatever touches the responder's memory finds the QP's earlier SENDs there.
  Step land_earlier_sends() {
    if (!after_.staged) [[likely]]
      return Step::kDone;
    after_.staged = false;
    return land_staged(worker_, adapter_, cq());
  }

  // The message goes to the receive's bytes from `start` on, and a datagram's GRH before it.
  bool may_stage(const Receive& receive, u32 start, StagedMessage& message) {
    const u32 end = request_.length + (request_.transport == Transport::kUd ? kGrhBytes : 0);
    return request_.transport != Transport::kXrc && request_.extra != Extra::kInvalidate &&
           message.plan(worker_, adapter_, cq(), receive.buffer, start, end);
  }

  // With the CQ's claim, which it leaves held only after kEmpty: the stage is full.
  Step stage(CqWriter& writer, StagedMessage& message, ConstBytes grh, const Receive& receive,
             Completion& completion) {
    if (const Step step = message.write(worker_, writer, grh, *request_.buffer);
        step != Step::kDone) {
      if (step != Step::kEmpty) writer.close();
      return step;
    }
    after_.staged = true;
    return writer.publish(completion, {qp_.number, before_, after_, receive.after},
                          request_.solicited, true);
  }

  bool fits_in_cqe(u64 length) const {
    return length != 0 && length <= qp_.config.responder_scatter &&
           (length <= 32 || cq().config.log_stride == 7);
  }

  // The driver copies the bytes out when it polls, so one cache line carries the whole message.
  Step scatter_to_cqe(const Receive& receive, Completion& completion) {
    STEP(check_buffer(worker_, receive.buffer, request_.length));
    u8* data = completion.scatter(request_.length);
    return transfer(worker_, Buffer::of(data), 0, *request_.buffer, request_.offset,
                    request_.length);
  }

  // Any number of senders share the queue, so the claim covers the choice of WQE too.
  Step receive_datagram() {
    const Service service = qp_.config.service;
    const u32 qkey = service == Service::kGsi ? kGsiQkey : qp_.attributes.qkey;
    if (service != Service::kSmi && request_.qkey != qkey) return object(Objection::kWrongQkey);
    STEP(find_srq());

    CqWriter writer(worker_, adapter_, cq());
    STEP(writer.open());
    const auto give_up = [&](Step step) {
      writer.close();
      return step;
    };
    Receive receive;
    if (const Step step = next_receive(worker_, adapter_, qp_, srq_, receive); step != Step::kDone)
      return give_up(step);
    const u64 end = kGrhBytes + request_.length;
    if (end > receive.capacity) return give_up(too_short(receive, end));

    Completion completion;
    describe(receive, end, completion);
    if (service == Service::kGsi) {
      completion.cqe.imm_inval_pkey = big_endian(u32{matching_pkey(adapter_.ports[request_.port])});
    }
    before_ = after_ = qp_.sequence.load(std::memory_order_acquire);
    after_.msn = psn_add(after_.msn, 1);

    std::array<u8, kGrhBytes> header;
    if (request_.grh != nullptr) header = encode_grh();
    const ConstBytes grh(header.data(), request_.grh != nullptr ? kGrhBytes : 0);
    if (StagedMessage message; may_stage(receive, kGrhBytes - grh.size(), message)) {
      const Step step = stage(writer, message, grh, receive, completion);
      if (step != Step::kEmpty) return step;
    }
    if (const Step step = scatter_datagram(receive, grh); step != Step::kDone) return give_up(step);
    return writer.publish(completion, {qp_.number, before_, after_, receive.after},
                          request_.solicited);
  }

  Step scatter_datagram(const Receive& receive, ConstBytes grh) {
    STEP(land_earlier_sends());
    STEP(transfer(worker_, receive.buffer, 0, Buffer::of(grh.data()), 0, grh.size()));
    return transfer(worker_, receive.buffer, kGrhBytes, *request_.buffer, request_.offset,
                    request_.length);
  }

  std::array<u8, kGrhBytes> encode_grh() const {
    constexpr u32 kBthDethAndIcrc = 12 + 8 + 4;
    constexpr u8 kNextHeaderIsBth = 0x1b;
    const Grh& grh = *request_.grh;
    std::array<u8, kGrhBytes> header;
    store_be<u32>(header.data(), 6U << 28 | u32{grh.traffic_class} << 20 | grh.flow_label);
    store_be<u16>(&header[4], kBthDethAndIcrc + (request_.extra == Extra::kNone ? 0 : 4) +
                                  align_up(request_.length, 4));
    header[6] = kNextHeaderIsBth;
    header[7] = grh.hop_limit;
    std::ranges::copy(grh.source, &header[8]);
    std::ranges::copy(grh.destination, &header[24]);
    return header;
  }

  Step copy_out() {
    if (!qp_.attributes.remote_read) [[unlikely]]
      return object(Objection::kOperationDisabled);
    const RemoteRange source(*this, Right::kRemoteRead, request_.rkey, request_.address,
                             request_.length);
    return transfer(worker_, *request_.buffer, request_.offset, source.buffer, 0, request_.length);
  }

  Step execute_atomic() {
    if (!qp_.attributes.remote_atomic) return object(Objection::kOperationDisabled);
    if (request_.address % sizeof(u64) != 0) return object(Objection::kMisaligned);
    Extent word;
    STEP(resolve(worker_, {&adapter_, &qp_, pd_, Right::kRemoteAtomic}, request_.rkey,
                 request_.address, sizeof(u64), word));
    if (word.length != sizeof(u64)) return object(Objection::kMisaligned);

    const u32 epoch = qp_.receive_epoch.load();
    AtomicResult result{.psn_plus_one = request_.psn + 1};
    STEP(modify(word, result.original));
    // It has happened, and must be on record before the request can come again.
    while (worker_.copy(&qp_.atomics[before_.msn % qp_.atomics.size()], &result, sizeof result) !=
               Step::kDone ||
           worker_.store(qp_.sequence, after_) != Step::kDone) {
      worker_.renew();
      if (was_reset(worker_, qp_, epoch)) return object(Objection::kNotReady);
    }
    // The requester's QP has not been validated under a renewed permit.
    return worker_.token() == token_ ? reply_with(result.original) : Step::kRevoked;
  }

  Step modify(const Extent& word, u64& original) {
    const auto updated = [&] {
      if (request_.operation == Operation::kFetchAdd) return original + request_.swap_or_add;
      return original == request_.compare ? request_.swap_or_add : original;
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
    if (value == original) return Step::kDone;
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

  void describe(const Receive& receive, u32 length, Completion& completion) const {
    completion.start(0, receive.user_index, 0, qp_.number, receive.counter);
    mlx5_cqe64& cqe = completion.cqe;
    describe_origin(cqe, adapter_, qp_, request_);
    cqe.byte_cnt = big_endian(length);
    cqe.imm_inval_pkey = request_.extra != Extra::kNone ? big_endian(request_.immediate) : 0;
    cqe.op_own = receive_op_own(request_.operation, request_.extra, request_.solicited);
  }

  Step complete(const Receive& receive, Completion& completion) {
    CqWriter writer(worker_, adapter_, cq());
    STEP(writer.open());
    return writer.publish(completion, {qp_.number, before_, after_, receive.after},
                          request_.solicited);
  }

  // The memory that an RETH names, as a list of one segment.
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
  const u64 token_ = worker_.token();
  Srq* srq_ = nullptr;
  u32 pd_ = 0;
  Sequence before_{};
  Sequence after_{};
  OpenMessage message_{};
  u64 offset_ = 0;  // of this segment in its message
};

}  // namespace

void describe_origin(mlx5_cqe64& cqe, const AdapterState& adapter, const Qp& qp,
                     const Request& request) {
  const bool datagram = request.transport == Transport::kUd;
  const u32 source = raw(datagram ? request.source_qp : qp.attributes.remote_qp);
  cqe.flags_rqpn =
      big_endian(u32{datagram && request.grh != nullptr} << 28 | u32{request.sl} << 24 | source);
  cqe.slid = big_endian(raw(request.slid));
  cqe.ml_path = raw(request.dlid) & ((1U << adapter.ports[request.port].lmc) - 1);
}

void record_execution(Worker& worker, Qp& qp, u32 epoch, Sequence after) {
  do {
    worker.renew();
  } while (!was_reset(worker, qp, epoch) && worker.store(qp.sequence, after) != Step::kDone);
  // Nothing else has been validated under the new permit.
  worker.forfeit();
}

Step respond(Worker& worker, AdapterState& adapter, Qp& qp, const Request& request,
             Response& response) {
  return Responder(worker, adapter, qp, request, response).run();
}

}  // namespace uhca::model
