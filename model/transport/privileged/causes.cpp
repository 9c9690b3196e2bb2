#include "model/transport/privileged/causes.h"

#include "ib/gid.h"
#include "model/transport/privileged/roce_causes.h"

namespace uhca::model {
namespace {

const char* access_flag(Right right) {
  switch (right) {
    case Right::kRemoteRead:
      return "IBV_ACCESS_REMOTE_READ";
    case Right::kRemoteWrite:
      return "IBV_ACCESS_REMOTE_WRITE";
    case Right::kRemoteAtomic:
      return "IBV_ACCESS_REMOTE_ATOMIC";
    default:
      return "IBV_ACCESS_LOCAL_WRITE";
  }
}

Right right_for(Operation operation) {
  if (operation == Operation::kWrite) return Right::kRemoteWrite;
  return operation == Operation::kRead ? Right::kRemoteRead : Right::kRemoteAtomic;
}

const char* unready_state(QpState state) {
  if (state == QpState::kError) return "is in the error state";
  return state == QpState::kInit ? "is still in INIT" : "does not exist, or is in RESET";
}

u32 mtu_of(const Qp& qp) { return 1U << log_mtu_bytes(qp.attributes.mtu); }

// Names where a connected QP sends to.
std::string address_of_peer(const Qp& qp) {
  const AddressVector& path = qp.attributes.path;
  return path.is_roce ? "GID " + ib::to_string(path.destination)
                      : fmt::format("LID {}", raw(path.dlid));
}

Path path_of(const RouteTable& routes, const Qp& qp) {
  return routes.trace(qp, routes.addresses_of(qp));
}

}  // namespace

std::string describe(const AdapterState& adapter, const Fault& fault) {
  const bool local = fault.right == Right::kLocalRead || fault.right == Right::kLocalWrite;
  const std::string key = fmt::format("{} {:#x}", local ? "lkey" : "rkey", fault.key);
  const KeyConfig& config = adapter.keys[(fault.key >> 8) % adapter.keys.size()].config;
  switch (fault.cause) {
    case Cause::kUnknownKey:
      return key + " names no registered memory";
    case Cause::kInvalidatedKey:
      return key + " has been invalidated, or is not bound";
    case Cause::kWrongPd:
      return key + " belongs to another PD than the queue";
    case Cause::kWrongQp:
      return fmt::format("{} is a window bound to QP {:#x}", key, raw(config.qp));
    case Cause::kNoRight:
      return fmt::format("{} was registered without {}", key, access_flag(fault.right));
    case Cause::kNotInvalidatable:
      return key + " is not a type 2 window, so a send cannot invalidate it";
    case Cause::kOutOfBounds:
      return fmt::format("{} bytes at {:#x} lie outside {}, which covers {} bytes at {:#x}",
                         fault.length, fault.address, key, config.length,
                         config.mode == KeyMode::kDeviceMemory ? 0 : config.start);
    case Cause::kUnmapped:
      return fmt::format("IOVA {:#x} is not mapped for {}", fault.address,
                         writes(fault.right) ? "writing" : "reading");
    case Cause::kNoAddressSpace:
      return "the daemon has no address space left to map the memory: raise its `ulimit -v`";
    case Cause::kOutOfReach:
    case Cause::kOwnerHalted:
      return fmt::format("the process that owns the memory at {:#x} has died or is stopped",
                         fault.address);
    case Cause::kVanished:
      return fmt::format("the memory at {:#x} was unmapped or protected while it was registered",
                         fault.address);
    case Cause::kNotMapped:
      return fmt::format("the {} bytes at {:#x} are paged on demand, and not all mapped for {}",
                         fault.length, fault.address, writes(fault.right) ? "writing" : "reading");
    case Cause::kPageFault:
      return fmt::format("the driver could not bring in the page at {:#x} of {} for {}",
                         fault.address, key, writes(fault.right) ? "writing" : "reading");
    case Cause::kForbidden:
      return fmt::format(
          "the kernel keeps the daemon from the memory at {:#x}: its process must be dumpable "
          "when it opens the device",
          fault.address);
    case Cause::kMalformedWqe:
      return "the WQE is malformed, or its opcode does not suit the QP's transport";
    case Cause::kTooLong:
      return fmt::format("a length of {} bytes is not allowed; the limit is {}, or 8 for an atomic",
                         fault.length, fault.address);
    case Cause::kCqOverrun:
      return fmt::format("CQ {:#x} has overrun: poll it sooner, or make it larger", fault.key);
    case Cause::kCqUnusable:
      return fmt::format("CQ {:#x} overran earlier", fault.key);
  }
  return {};
}

std::string describe(const Core& core, const Qp& qp, const Request& request, Objection objection) {
  const Fault& fault = core.worker.fault;
  switch (objection) {
    case Objection::kFault:
      return describe(core.state, fault);
    case Objection::kNotReady:
      if (receives(qp.state.load())) return fmt::format("the QP is not on port {}", request.port);
      return fmt::format("the QP {}", unready_state(qp.state.load()));
    case Objection::kWrongTransport:
      return "the sender's QP is of another type";
    case Objection::kWrongGid:
      if (request.ethernet) return why_misaddressed(core.state.ports[request.port], qp, request);
      return "the destination GID is not one of the port's";
    case Objection::kWrongPkey:
      return fmt::format("P_Key {:#06x} does not match the QP's {:#06x}", request.pkey,
                         core.state.ports[request.port].pkeys[qp.attributes.pkey_index]);
    case Objection::kWrongQkey:
      return fmt::format("Q_Key {:#x} does not match the QP's {:#x}", request.qkey,
                         qp.attributes.qkey);
    case Objection::kOutOfSequence:
      return fmt::format("PSN {:#x} is not the expected {:#x}", request.psn,
                         u64{qp.sequence.load().psn()});
    case Objection::kBadOpcodeSequence:
      return "the packet does not continue the open message";
    case Objection::kBadLength:
      return fmt::format("a packet of {} bytes {} this QP's path MTU of {}", request.length,
                         request.length > mtu_of(qp) ? "exceeds" : "does not fit its message at",
                         mtu_of(qp));
    case Objection::kOperationDisabled:
      return fmt::format("the QP's qp_access_flags lack {}",
                         access_flag(right_for(request.operation)));
    case Objection::kMisaligned:
      return fmt::format("atomic address {:#x} is not a multiple of 8", request.address);
    case Objection::kBadXrcSrq:
      return fmt::format("SRQ {:#x} is not in the QP's XRC domain", raw(request.xrc_srq));
    case Objection::kReceiveTooShort:
      return fmt::format("the receive holds {} bytes, and the message needs at least {}{}",
                         fault.address, fault.length,
                         request.transport == Transport::kUd ? " with its 40-byte GRH" : "");
    case Objection::kTooManyReads:
      return fmt::format(
          "more than {} READs and atomics arrived at once: the requester's max_rd_atomic "
          "exceeds this QP's max_dest_rd_atomic",
          1U << qp.attributes.log_responder_depth);
  }
  return {};
}

namespace {

std::string peer_name(const RouteTable& routes, const Qp& qp) {
  const Path path = path_of(routes, qp);
  const std::string host = path.obstacle.empty() && path.destination.number != 0
                               ? routes.core().engine.network().name(path.destination.node)
                               : address_of_peer(qp);
  if (qp.config.service == Service::kDci)
    return fmt::format("{} DCT {:#x}", host, raw(qp.dynamic.target));
  return fmt::format("{} QP {:#x}", host, raw(qp.attributes.remote_qp));
}

// Returns a clause that says why a DC initiator's destination does not admit it, or nothing.
std::string why_unadmitted(AdapterState& adapter, const Qp& qp) {
  const Qp& target = adapter.qp(qp.dynamic.target);
  if (target.config.service != Service::kDct || target.number != raw(qp.dynamic.target) ||
      target.public_number() != target.number || target.state.load() != QpState::kRtr) {
    return " does not exist";
  }
  if (target.dynamic.access_key == qp.dynamic.access_key) return {};
  return fmt::format(" has another access key than {:#x}", qp.dynamic.access_key);
}

// Returns a clause that gives the two path MTUs, unless they are equal or the peer is out of sight.
std::string unequal_mtus(const RouteTable& routes, const Qp& qp) {
  const Path path = path_of(routes, qp);
  const RouteTable* theirs =
      path.obstacle.empty() ? routes.core().engine.routes_of(path.destination) : nullptr;
  if (theirs == nullptr) return {};
  const Qp& responder = theirs->core().state.qp(qp.attributes.remote_qp);
  if (raw(responder.attributes.remote_qp) != qp.number || mtu_of(responder) == mtu_of(qp))
    return {};
  return fmt::format(": its path MTU is {}, and this QP's is {}; the two must be equal",
                     mtu_of(responder), mtu_of(qp));
}

// Says why a connected QP's packets get no answer, as far as the whole fabric's state shows.
std::string why_unanswered(const RouteTable& routes, const Qp& qp) {
  const Request addresses = routes.addresses_of(qp);
  if (addresses.ethernet && addresses.ethernet->version == RoceVersion::kNone)
    return fmt::format("GID index {} is empty now", qp.attributes.path.gid_index);
  const Path path = routes.trace(qp, addresses);
  if (!path.obstacle.empty()) return path.obstacle;
  const std::string peer = peer_name(routes, qp);
  if (path.mtu < qp.attributes.mtu) {
    return fmt::format("the way to {} carries at most {} bytes a packet, less than the path MTU",
                       peer, 1U << log_mtu_bytes(path.mtu));
  }
  const RouteTable* theirs = routes.core().engine.routes_of(path.destination);
  if (theirs == nullptr) return peer + " does not answer: no program here runs on that host";

  AdapterState& adapter = theirs->core().state;
  const Qp& responder = adapter.qp(qp.attributes.remote_qp);
  if (qp.config.service == Service::kDci) {
    const std::string cause = why_unadmitted(adapter, qp);
    return peer + (cause.empty() ? " is in another partition, or its answers were lost" : cause);
  }
  const bool exists = raw(qp.attributes.remote_qp) < adapter.qps.size();
  const QpState state = exists ? responder.state.load() : QpState::kReset;
  if (!receives(state)) return fmt::format("{} {}", peer, unready_state(state));
  if (responder.config.service != qp.config.service) return peer + " is of another type";
  if (raw(responder.attributes.remote_qp) != qp.number) {
    return fmt::format("{} is connected to QP {:#x} instead", peer,
                       raw(responder.attributes.remote_qp));
  }
  if (const PortState& port = adapter.ports[responder.attributes.port];
      addresses.ethernet &&
      !is_addressed_to(port, responder, *addresses.grh, *addresses.ethernet)) {
    return fmt::format("{} takes nothing from GID index {}, since {}", peer,
                       qp.attributes.path.gid_index, why_misaddressed(port, responder, addresses));
  }
  const u16 ours = routes.core().state.ports[qp.attributes.port].pkeys[qp.attributes.pkey_index];
  const u16 pkey = adapter.ports[responder.attributes.port].pkeys[responder.attributes.pkey_index];
  if (!pkeys_match(ours, pkey)) {
    return fmt::format("{} has P_Key {:#06x}, which does not match {:#06x}", peer, pkey, ours);
  }
  const Path back = path_of(*theirs, responder);
  if (!back.obstacle.empty()) return "the answers do not return: " + back.obstacle;
  if (back.destination != routes.core().port_of(qp)) {
    return fmt::format("{} answers to {}, which is not this port", peer,
                       address_of_peer(responder));
  }
  const u32 expected = responder.sequence.load().psn();
  const u32 sent = psn_add(qp.send.head_psn, qp.send.delivered);
  if (path.clean && back.clean && expected != sent) {
    return fmt::format("{} expects PSN {:#x}, not {:#x}: its rq_psn must equal this sq_psn", peer,
                       expected, sent);
  }
  return fmt::format("the packets to {}, or its answers, were lost on the way", peer);
}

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

}  // namespace

SendFailure explain_failure(const RouteTable& routes, const Qp& qp, u8 syndrome,
                            const std::string& umr_error) {
  const auto naming_peer = [&](const char* before, const std::string& after = "") {
    return SendFailure{syndrome, before + peer_name(routes, qp) + after};
  };
  switch (syndrome) {
    case 0:
      return local_failure(routes.core());
    case MLX5_CQE_SYNDROME_MW_BIND_ERR:
      return {syndrome, "memory window error: " + umr_error};
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR:
      return {syndrome, "the WQE changed while it was in flight"};
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR:
      return {syndrome, "transport retries exceeded: " + why_unanswered(routes, qp)};
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR:
      return naming_peer("RNR retries exceeded: no receive posted on ");
    case MLX5_CQE_SYNDROME_BAD_RESP_ERR:
      return naming_peer("bad response from ", ": do the two path MTUs differ?");
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:
      return naming_peer("remote invalid request error from ", unequal_mtus(routes, qp));
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:
      return naming_peer("remote access error from ");
    default:
      return naming_peer("remote operation error from ");
  }
}

}  // namespace uhca::model
