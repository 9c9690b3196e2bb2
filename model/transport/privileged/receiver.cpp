#include "model/transport/privileged/receiver.h"

#include "model/transport/privileged/causes.h"
#include "model/transport/privileged/packets.h"

namespace uhca::model {

void Receiver::receive(Qp& qp, u8 port, const Packet& packet) {
  std::optional<Request> request = request_in(packet, port, log_mtu_bytes(qp.attributes.mtu));
  if (!request) return;
  // Our own requesters ask for a segment at a time, and nothing else is on the wire.
  if (request->packets > kSegmentPackets)
    return refuse(qp, packet, *request, Objection::kBadLength);

  const Operation operation = request->operation;
  std::vector<u8> reply(is_atomic(operation)            ? 8
                        : operation == Operation::kRead ? request->length
                                                        : 0);
  const Buffer buffer =
      Buffer::of(has_reply_data(operation) ? reply.data() : packet.payload.data());
  request->buffer = &buffer;

  Response response{};
  const Step step = core_.engine.insist(
      [&] { return respond(core_.worker, core_.state, qp, *request, response); });
  if (step == Step::kDone) {
    if (reliable(request->transport)) answer(qp, *request, response, reply, packet.ack_request);
  } else if (step == Step::kRefused) {
    refuse(qp, packet, *request, response.objection);
  } else if (step == Step::kEmpty && reliable(request->transport)) {
    nak(qp, kRnrNak | qp.attributes.min_rnr_timer, request->psn);
  } else if (step == Step::kEmpty) {
    supervisor_.note_drop(qp, "no receive posted on " + core_.name_of(qp));
  }
}

void Receiver::forget(const Qp& qp) {
  // What has been executed is still acknowledged, as a card would have done by now.
  if (owed_acks_.contains(qp.number)) send_owed_acks();
  silenced_.erase(qp.number);
}

void Receiver::answer(Qp& qp, const Request& request, const Response& response, ConstBytes reply,
                      bool ack_request) {
  if (!response.duplicate) silenced_.erase(qp.number);
  if (request.operation == Operation::kRead) {
    send_read_responses(qp, request, reply);
  } else if (response.has_original) {
    Packet packet = response_from(core_.state, qp, PacketKind::kAtomicAcknowledge, request.psn);
    std::ranges::copy(reply, writable_bytes_of(packet.original).begin());
    core_.engine.network().transmit(core_.port_of(qp), std::move(packet));
  } else if (ack_request || response.duplicate) {
    owed_acks_.insert(qp.number);
    if (ack_timer_.pending()) return;
    ack_timer_ = core_.engine.loop().after(Duration::zero(), [this] { send_owed_acks(); });
  }
}

void Receiver::send_owed_acks() {
  for (const u32 number : std::exchange(owed_acks_, {})) {
    const Qp& qp = core_.state.qps[number];
    const u32 last = psn_add(qp.sequence.load().psn, kPsnMask);
    core_.engine.network().transmit(core_.port_of(qp),
                                    response_from(core_.state, qp, PacketKind::kAcknowledge, last));
  }
}

void Receiver::send_read_responses(const Qp& qp, const Request& request, ConstBytes reply) {
  const u32 mtu = 1U << log_mtu_bytes(qp.attributes.mtu);
  for (u32 i = 0; i < request.packets; ++i) {
    const bool last = i + 1 == request.packets;
    const PacketKind kind =
        i == 0 ? (last ? PacketKind::kReadResponseOnly : PacketKind::kReadResponseFirst)
               : (last ? PacketKind::kReadResponseLast : PacketKind::kReadResponseMiddle);
    Packet packet = response_from(core_.state, qp, kind, psn_add(request.psn, i));
    const ConstBytes part = reply.subspan(i * mtu, last ? std::dynamic_extent : mtu);
    packet.payload.assign(part.begin(), part.end());
    core_.engine.network().transmit(core_.port_of(qp), std::move(packet));
  }
}

void Receiver::nak(const Qp& qp, u8 syndrome, u32 psn) {
  silenced_.insert(qp.number);
  Packet packet = response_from(core_.state, qp, PacketKind::kAcknowledge, psn);
  packet.syndrome = syndrome;
  core_.engine.network().transmit(core_.port_of(qp), std::move(packet));
}

void Receiver::refuse(Qp& qp, const Packet& packet, const Request& request, Objection objection) {
  if (objection == Objection::kOutOfSequence) {
    if (reliable(request.transport) && !silenced_.contains(qp.number)) {
      nak(qp, kSequenceNak, qp.sequence.load().psn);
    }
    return;
  }
  const std::string cause = describe(core_, qp, request, objection);
  if (objection == Objection::kWrongPkey || objection == Objection::kWrongQkey) {
    core_.engine.network().report(
        {core_.node, request.port},
        objection == Objection::kWrongPkey ? Violation::kPkey : Violation::kQkey, packet);
  }
  // A process that has died answers no more than its machine would.
  const bool dead =
      objection == Objection::kFault && core_.worker.fault.cause == Cause::kOwnerHalted;
  const bool unadmitted = objection >= Objection::kNotReady && objection <= Objection::kWrongQkey;
  if (dead || unadmitted) {
    // A reliable requester explains its own time-out.
    if (!reliable(request.transport)) supervisor_.note_drop(qp, cause);
    return;
  }
  fail(qp, request, objection, cause);
}

void Receiver::fail(Qp& qp, const Request& request, Objection objection, const std::string& cause) {
  const Fault fault = core_.worker.fault;
  const bool faulted = objection == Objection::kFault;
  if (faulted && (fault.cause == Cause::kCqOverrun || fault.cause == Cause::kCqUnusable)) {
    return supervisor_.fail_with_cq(qp, fault);
  }

  // The receive WQE is at fault, and completes in error whatever the transport.
  const bool too_short = objection == Objection::kReceiveTooShort;
  if (too_short ||
      (faulted && request.operation == Operation::kSend && fault.right == Right::kLocalWrite)) {
    core_.explain(qp, (too_short ? "local length error: " : "local protection error: ") + cause);
    if (reliable(request.transport))
      nak(qp, too_short ? kInvalidRequestNak : kOperationalNak, request.psn);
    return supervisor_.fail_receive(
        qp, request.xrc_srq,
        too_short ? MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR : MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  }

  if (!reliable(request.transport)) return supervisor_.note_drop(qp, cause);
  core_.explain(qp, (faulted ? "access violation: " : "invalid request: ") + cause);
  nak(qp, faulted ? kAccessNak : kInvalidRequestNak, request.psn);
  core_.events.queue(faulted ? QueueEvent::kAccessViolation : QueueEvent::kInvalidRequest,
                     qp.number);
  supervisor_.enter_error(qp);
}

}  // namespace uhca::model
