#include "model/transport/privileged/receiver.h"

#include "model/transport/privileged/causes.h"
#include "model/transport/privileged/packets.h"
#include "model/transport/strict.h"

namespace uhca::model {

void Receiver::receive(Qp& qp, u8 port, const Packet& packet) {
  std::optional<Request> request = request_in(packet, port, log_mtu_bytes(qp.attributes.mtu));
  if (!request) return;
  Answers& answers = answers_.try_emplace(qp.number, core_.worker, core_.state, qp).first->second;
  // A READ's last segment leaves before a later request can change its bytes, as on a clean path.
  // A card need not wait for that, and so a strict QP does not.
  if (request->operation != Operation::kRead && answers.owes_read() && !qp.strict.load())
    answer(qp);

  Response response{};
  const Step step =
      core_.engine.insist([&] { return answers.execute(*request, packet.payload, response); });
  const Objection objection = response.objection;
  if (objection == Objection::kWrongPkey || objection == Objection::kWrongQkey) {
    core_.engine.network().report(
        core_.function.port(port),
        objection == Objection::kWrongPkey ? Violation::kPkey : Violation::kQkey, packet);
  }
  if (step == Step::kRefused && objection != Objection::kOutOfSequence &&
      !put_off(qp, *request, objection)) {
    // Earlier requests are answered first. If that takes longer, this one has to be sent again.
    const Fault fault = core_.worker.fault;
    if (answers.owes() && !answer(qp)) return;
    core_.worker.fault = fault;
    if (!answers.owes()) refuse(qp, *request, objection);
  } else if (step == Step::kEmpty && !reliable(request->transport)) {
    supervisor_.note_drop(qp, "no receive posted on " + core_.name_of(qp));
    if (qp.strict.load()) tell_inspector_of_drop(qp, *request);
  }
  if (!answers.owes()) return;
  owing_.insert(qp.number);
  if (!end_of_turn_.pending())
    end_of_turn_ = core_.engine.loop().after(Duration::zero(), [this] { answer_all(); });
}

// A strict sender on this machine has looked for the receive itself, unless it sent to a group. A
// member that only sends to its group is not to blame for having no receive for its own messages.
void Receiver::tell_inspector_of_drop(Qp& qp, const Request& request) {
  const QpNumber source =
      request.transport == Transport::kUd ? request.source_qp : qp.attributes.remote_qp;
  const PeerAddress from{request.slid, request.grh ? &request.grh->source : nullptr};
  const Qp* sender =
      find_local_qp(core_.worker.arena(), core_.state.ports[request.port], from, source).qp;
  const bool to_group =
      request.ethernet ? is_group(request.ethernet->destination) : is_multicast(request.dlid);
  if (to_group ? sender != &qp : sender == nullptr || !sender->strict.load())
    note_dropped(core_.worker.fabric(), qp, request.slid, raw(source));
}

void Receiver::forget(const Qp& qp) {
  // What has been executed is still acknowledged, as a card would have done by now.
  Request refused{};
  Response response{};
  if (owing_.erase(qp.number) != 0) send_answers(qp, kSegmentPackets, refused, response);
  answers_.erase(qp.number);
}

// No ACK paces a READ's reply. On a real fabric link credits do, and here congestion does.
void Receiver::answer_all() {
  using namespace std::chrono_literals;
  const bool congested = core_.engine.network().congested();
  // A packet each millisecond keeps the requester's timer from running out meanwhile.
  const bool trickles = congested && Clock::now() - last_trickle_ >= 1ms;
  if (trickles) last_trickle_ = Clock::now();
  for (const u32 number : std::exchange(owing_, {})) {
    const Answers& answers = answers_.at(number);
    const bool waits = congested && answers.in_mid_reply();
    if (!waits || trickles) answer(core_.state.qps[number], waits ? 1 : kSegmentPackets);
    if (answers.owes()) owing_.insert(number);
  }
  if (!owing_.empty())
    later_ = core_.engine.loop().after(congested ? 100us : 0us, [this] { answer_all(); });
}

// Returns false if a READ has failed.
bool Receiver::answer(Qp& qp, u32 most) {
  Request refused{};
  Response response{};
  if (send_answers(qp, most, refused, response) != Step::kRefused) return true;
  if (put_off(qp, refused, response.objection)) return answer(qp, most);
  refuse(qp, refused, response.objection);
  return false;
}

// Returns whether the request has only met a page fault, which the driver may yet resolve.
bool Receiver::put_off(Qp& qp, const Request& request, Objection objection) {
  if (objection != Objection::kFault || core_.worker.fault.cause != Cause::kPageFault ||
      !supervisor_.page_faults().defer_request(qp, request)) {
    return false;
  }
  if (reliable(request.transport)) {
    answers_.at(qp.number).put_off(request.psn);
  } else {
    supervisor_.note_drop(qp, "it met a page fault, and only a reliable one is sent again");
  }
  return true;
}

Step Receiver::send_answers(const Qp& qp, u32 most, Request& refused, Response& response) {
  std::vector<Packet> packets;
  const Step step = core_.engine.insist(
      [&] { return answers_.at(qp.number).take(most, packets, refused, response); });
  for (Packet& packet : packets) core_.transmit(qp, std::move(packet));
  return step;
}

void Receiver::send_nak(const Qp& qp, u8 syndrome, u32 psn) {
  core_.transmit(qp, response_from(core_.state, qp, PacketKind::kAcknowledge, psn, syndrome));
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

  // A receive WQE that is at fault completes in error whatever the transport. So does the one for
  // which a reliable SEND's packet has the wrong length.
  const bool takes_receive =
      request.operation == Operation::kSend && qp.config.receive_source != ReceiveSource::kNone;
  const bool bad_length = objection == Objection::kReceiveTooShort ||
                          (objection == Objection::kBadLength && reliable(request.transport));
  if (bad_length) core_.state.count(qp, QCounter::kResponderLengthErrors);
  if (takes_receive && (bad_length || (faulted && fault.right == Right::kLocalWrite))) {
    core_.explain(qp, (bad_length ? "local length error: " : "local protection error: ") + cause);
    if (reliable(request.transport))
      send_nak(qp, bad_length ? kInvalidRequestNak : kOperationalNak, request.psn);
    return supervisor_.fail_receive(
        qp, request.xrc_srq,
        bad_length ? MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR : MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  }

  if (!reliable(request.transport)) return supervisor_.note_drop(qp, cause);
  if (faulted) core_.state.count(qp, QCounter::kResponderAccessErrors);
  // A ConnectX calls a WRITE of the wrong length an invalid request in its NAK, and an access
  // violation in its event.
  const bool violation = faulted || bad_length;
  core_.explain(qp, (violation ? "access violation: " : "invalid request: ") + cause);
  send_nak(qp, faulted ? kAccessNak : kInvalidRequestNak, request.psn);
  core_.events.queue(violation ? QueueEvent::kAccessViolation : QueueEvent::kInvalidRequest,
                     qp.number);
  supervisor_.enter_error(qp);
}

}  // namespace uhca::model
