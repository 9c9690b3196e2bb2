#include "model/transport/privileged/receiver.h"

#include "model/transport/privileged/causes.h"
#include "model/transport/privileged/packets.h"

namespace uhca::model {

void Receiver::receive(Qp& qp, u8 port, const Packet& packet) {
  const std::optional<Request> request = request_in(packet, port, log_mtu_bytes(qp.attributes.mtu));
  if (!request) return;
  Answers& answers = answers_.try_emplace(qp.number, core_.worker, core_.state, qp).first->second;
  // A READ returns the bytes from before a later request, as it does on a clean path.
  if (request->operation != Operation::kRead && answers.owes_read()) answer(qp);

  Response response{};
  const Step step =
      core_.engine.insist([&] { return answers.execute(*request, packet.payload, response); });
  const Objection objection = response.objection;
  if (objection == Objection::kWrongPkey || objection == Objection::kWrongQkey) {
    core_.engine.network().report(
        {core_.node, port},
        objection == Objection::kWrongPkey ? Violation::kPkey : Violation::kQkey, packet);
  }
  if (step == Step::kRefused && objection != Objection::kOutOfSequence) {
    refuse(qp, *request, objection);
  } else if (step == Step::kEmpty && !reliable(request->transport)) {
    supervisor_.note_drop(qp, "no receive posted on " + core_.name_of(qp));
  }
  if (!answers.owes()) return;
  owing_.insert(qp.number);
  if (!end_of_turn_.pending())
    end_of_turn_ = core_.engine.loop().after(Duration::zero(), [this] { answer_all(); });
}

void Receiver::forget(const Qp& qp) {
  // What has been executed is still acknowledged, as a card would have done by now.
  if (owing_.erase(qp.number) != 0) send_answers(qp);
  answers_.erase(qp.number);
}

// No ACK paces a READ's reply. On a real fabric link credits do, and here congestion does.
void Receiver::answer_all() {
  using namespace std::chrono_literals;
  constexpr Duration kWait = 100us;
  constexpr u32 kMostWaits = 50;  // Others' traffic must not stop a reply altogether.
  const bool waiting = core_.engine.network().congested() && ++waits_ <= kMostWaits;
  if (!waiting) waits_ = 0;
  for (const u32 number : std::exchange(owing_, {})) {
    const Answers& answers = answers_.at(number);
    if (!waiting || !answers.in_mid_reply()) answer(core_.state.qps[number]);
    if (answers.owes()) owing_.insert(number);
  }
  if (!owing_.empty())
    later_ =
        core_.engine.loop().after(waiting ? kWait : Duration::zero(), [this] { answer_all(); });
}

void Receiver::answer(Qp& qp) {
  if (const auto refusal = send_answers(qp)) refuse(qp, refusal->request, refusal->objection);
}

std::optional<Receiver::Refusal> Receiver::send_answers(const Qp& qp) {
  std::vector<Packet> packets;
  Request refused{};
  Response response{};
  const Step step =
      core_.engine.insist([&] { return answers_.at(qp.number).take(packets, refused, response); });
  for (Packet& packet : packets)
    core_.engine.network().transmit(core_.port_of(qp), std::move(packet));
  return step == Step::kRefused ? std::optional(Refusal{refused, response.objection})
                                : std::nullopt;
}

// The QP is about to enter the error state, so what it owes for earlier requests goes first.
void Receiver::send_last_nak(const Qp& qp, u8 syndrome, u32 psn) {
  send_answers(qp);
  core_.engine.network().transmit(
      core_.port_of(qp), response_from(core_.state, qp, PacketKind::kAcknowledge, psn, syndrome));
}

void Receiver::refuse(Qp& qp, const Request& request, Objection objection) {
  const std::string cause = describe(core_, qp, request, objection);
  // A process that has died answers no more than its machine would.
  const bool dead =
      objection == Objection::kFault && core_.worker.fault.cause == Cause::kOwnerHalted;
  const bool unadmitted = objection >= Objection::kNotReady && objection <= Objection::kWrongQkey;
  if (!dead && !unadmitted) return fail(qp, request, objection, cause);
  // A reliable requester explains its own time-out.
  if (!reliable(request.transport)) supervisor_.note_drop(qp, cause);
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
      send_last_nak(qp, too_short ? kInvalidRequestNak : kOperationalNak, request.psn);
    return supervisor_.fail_receive(
        qp, request.xrc_srq,
        too_short ? MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR : MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  }

  if (!reliable(request.transport)) return supervisor_.note_drop(qp, cause);
  core_.explain(qp, (faulted ? "access violation: " : "invalid request: ") + cause);
  send_last_nak(qp, faulted ? kAccessNak : kInvalidRequestNak, request.psn);
  core_.events.queue(faulted ? QueueEvent::kAccessViolation : QueueEvent::kInvalidRequest,
                     qp.number);
  supervisor_.enter_error(qp);
}

}  // namespace uhca::model
