#include "model/transport/privileged/page_faults.h"

#include "model/transport/rings/receive_queue.h"

namespace uhca::model {
namespace {

// A token has 24 bits. Its low ones name the QP, and the rest tell a late answer from the next.
static_assert(kLogMaxQps <= 16);
constexpr u32 kTokenQpBits = 16;

// A WRITE's later packets name no memory, so its first one's header is used.
void describe_remote_access(const Qp& qp, const Request& request, PageFault& fault) {
  fault.kind = request.operation == Operation::kRead ? PageFault::Kind::kRemoteRead
                                                     : PageFault::Kind::kRemoteWrite;
  if (request.first) {
    fault.rkey = request.rkey;
    fault.address = request.address;
    fault.length = is_atomic(request.operation) ? sizeof(u64) : request.message_length;
    return;
  }
  const u64 done = u64{psn_distance(qp.open.first_psn, request.psn)}
                   << log_mtu_bytes(qp.attributes.mtu);
  fault.rkey = qp.open.rkey;
  fault.address = qp.open.address + done;
  fault.length = qp.open.length - done;
}

}  // namespace

bool PageFaults::report(const Qp& qp, Side& side, Access access, PageFault fault) {
  if (side.token) return true;
  if (std::exchange(side.failed, false) && side.reported == access) return false;
  fault.token = u32{++serial_} << kTokenQpBits | qp.number;
  side = {fault.token, access};
  core_.events.page_fault(fault);
  return true;
}

bool PageFaults::suspend_sends(const Qp& qp) {
  const Fault& met = core_.worker.fault;
  return report(qp, sides_[qp.number].requester, {met.key, met.address, qp.send.head},
                {.kind = writes(met.right) ? PageFault::Kind::kFetch : PageFault::Kind::kSend,
                 .queue = qp.number,
                 .wqe = qp.send.head});
}

// The receive that the request met is still the QP's next.
bool PageFaults::describe_receive(Qp& qp, const Request& request, PageFault& fault) {
  Srq* srq = srq_for(core_.state, qp, request.xrc_srq);
  Receive receive;
  const Step step = core_.engine.insist(
      [&] { return next_receive(core_.worker, core_.state, qp, srq, receive); });
  fault.kind = srq != nullptr ? PageFault::Kind::kSharedReceive : PageFault::Kind::kReceive;
  fault.queue = srq != nullptr ? core_.state.number_of(*srq) : qp.number;
  fault.wqe = receive.counter;
  return step == Step::kDone;
}

bool PageFaults::defer_request(Qp& qp, const Request& request) {
  const Fault met = core_.worker.fault;
  PageFault fault{.packet_bytes = request.length};
  if (request.operation != Operation::kSend) {
    describe_remote_access(qp, request, fault);
  } else if (!describe_receive(qp, request, fault)) {
    return false;
  }
  // An unreliable packet does not come again, but another comes for the same receive.
  const u32 position = reliable(request.transport) ? request.psn : fault.wqe;
  return report(qp, sides_[qp.number].responder, {met.key, met.address, position}, fault);
}

bool PageFaults::holds_sends(const Qp& qp) const {
  if (sides_.empty()) return false;
  const auto found = sides_.find(qp.number);
  return found != sides_.end() && found->second.requester.token;
}

Qp* PageFaults::resume(u32 token, bool for_requester, bool failed) {
  const auto found = sides_.find(token % (1 << kTokenQpBits));
  if (found == sides_.end()) return nullptr;
  Side& side = for_requester ? found->second.requester : found->second.responder;
  if (side.token != token) return nullptr;
  side.token.reset();
  side.failed = failed;
  return for_requester ? &core_.state.qps[found->first] : nullptr;
}

}  // namespace uhca::model
