#include "cli/hardware/loopback.h"

#include <sys/eventfd.h>

#include <algorithm>

namespace uhca::cli {
namespace {

constexpr u32 kLoopbackAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

}  // namespace

Result<> Loopback::connect(u8 port) {
  const ibv_port_attr link = TRY(host_.query_port(port));
  if (link.state != IBV_PORT_ACTIVE) {
    return fail(ENETDOWN, "port {} is not active: it needs a cable{}", port,
                host_.info().is_ethernet() ? "" : " and a subnet manager");
  }
  context_ = TRY(verbs::Context::open(host_));
  pd_ = TRY(verbs::Pd::create(*context_));
  mr_ = TRY(verbs::Mr::create(*pd_, writable_bytes_of(*memory_),
                              reinterpret_cast<u64>(memory_.get()), kLoopbackAccess));
  cq_ = TRY(verbs::Cq::create(*context_, {.entries = 16}));
  const verbs::QpOptions options{
      .pd = pd_.get(),
      .send_cq = cq_.get(),
      .receive_cq = cq_.get(),
      .capacity = {.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1},
      .signal_all = true};
  requester_ = TRY(verbs::Qp::create(*context_, options));
  responder_ = TRY(verbs::Qp::create(*context_, options));
  TRY(connect_one(*requester_, *responder_, port, link));
  return connect_one(*responder_, *requester_, port, link);
}

Result<> Loopback::connect_one(verbs::Qp& qp, const verbs::Qp& peer, u8 port,
                               const ibv_port_attr& link) {
  TRY(qp.modify({.qp_state = IBV_QPS_INIT, .qp_access_flags = kLoopbackAccess, .port_num = port},
                IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  ibv_ah_attr path{.dlid = link.lid, .port_num = port};
  if ((link.flags & IBV_QPF_GRH_REQUIRED) != 0) {
    path.is_global = 1;
    // On Ethernet, the second entry is the same GID for RoCE v2.
    const u8 index =
        host_.info().is_ethernet() && TRY(host_.query_gids(port)).at(1).raw[0] != 0 ? 1 : 0;
    path.grh = {.dgid = TRY(host_.query_gids(port)).at(index), .sgid_index = index, .hop_limit = 1};
  }
  TRY(qp.modify({.qp_state = IBV_QPS_RTR,
                 .path_mtu = link.active_mtu,
                 .dest_qp_num = raw(peer.number()),
                 .ah_attr = path,
                 .max_dest_rd_atomic = 1,
                 .min_rnr_timer = 12},
                IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  return qp.modify(
      {.qp_state = IBV_QPS_RTS, .max_rd_atomic = 1, .timeout = 14, .retry_cnt = 7, .rnr_retry = 6},
      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
          IBV_QP_MAX_QP_RD_ATOMIC);
}

ibv_sge Loopback::entry(Bytes bytes) const {
  return {reinterpret_cast<u64>(bytes.data()), static_cast<u32>(bytes.size()), mr_->key()};
}

Result<> Loopback::send() {
  ibv_sge buffer = entry(memory_->destination);
  ibv_recv_wr request{.sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int error = responder_->post_receive(&request, &refused)) {
    return fail(error, "the receive was refused");
  }
  return transfer(IBV_WR_SEND, 0);
}

Result<> Loopback::refuse_bad_key() {
  return transfer(IBV_WR_RDMA_WRITE, mr_->key() ^ 1, IBV_WC_REM_ACCESS_ERR);
}

// Moves a new pattern from the source to the destination, unless it is expected to fail.
Result<> Loopback::transfer(ibv_wr_opcode opcode, u32 key, ibv_wc_status expected) {
  Memory& memory = *memory_;
  ++pattern_;
  for (size_t i = 0; i < kMessageBytes; ++i) memory.source[i] = i % 251 + pattern_;
  const auto wanted = expected == IBV_WC_SUCCESS ? memory.source : memory.destination;
  const bool reading = opcode == IBV_WR_RDMA_READ;
  ibv_send_wr request{.opcode = opcode};
  request.wr.rdma = {entry(reading ? memory.source : memory.destination).addr, key};
  TRY(run(request, reading ? memory.destination : memory.source, expected));
  if (opcode == IBV_WR_SEND) TRY(await_completion(IBV_WC_SUCCESS));
  const auto [ours, theirs] = std::ranges::mismatch(memory.destination, wanted);
  if (theirs == wanted.end()) return {};
  return fail(EIO, "byte {} is {:#x}, and should be {:#x}", theirs - wanted.begin(), *ours,
              *theirs);
}

// No byte of the values is like another, so that a mistake in byte order shows.
Result<> Loopback::atomics() {
  constexpr u64 kStart = 0x0102'0304'0506'0708;
  constexpr u64 kSwapped = 0x1112'1314'1516'1718;
  memory_->counter = kStart;
  TRY(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 0xff, 0, kStart + 0xff));
  return atomic(IBV_WR_ATOMIC_CMP_AND_SWP, kStart + 0xff, kSwapped, kSwapped);
}

Result<> Loopback::atomic(ibv_wr_opcode opcode, u64 compare_add, u64 swap, u64 expected) {
  const u64 before = memory_->counter;
  ibv_send_wr request{.opcode = opcode};
  request.wr.atomic = {reinterpret_cast<u64>(&memory_->counter), compare_add, swap, mr_->key()};
  TRY(run(request, writable_bytes_of(memory_->fetched), IBV_WC_SUCCESS));
  if (memory_->fetched == before && memory_->counter == expected) return {};
  return fail(EIO, "it fetched {:#x} and left {:#x}, in place of {:#x} and {:#x}", memory_->fetched,
              memory_->counter, before, expected);
}

Result<> Loopback::interrupt() {
  const Fd channel(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!channel) return fail_errno("creating an eventfd");
  const verbs::ObjectId cq{verbs::ObjectKind::kCq, raw(cq_->number())};
  TRY(host_.subscribe(cq, 1, channel.get()));
  cq_->arm(false);
  TRY(write());
  eventfd_t events = 0;
  TRY(await("interrupt", [&] { return eventfd_read(channel.get(), &events) == 0; }));
  cq_->note_event();
  TRY(host_.unsubscribe(cq));
  return {};
}

Result<> Loopback::run(ibv_send_wr request, Bytes local, ibv_wc_status expected) {
  ibv_sge buffer = entry(local);
  request.sg_list = &buffer;
  request.num_sge = 1;
  ibv_send_wr* refused = nullptr;
  if (const int error = requester_->post_send(&request, &refused)) {
    return fail(error, "the work request was refused");
  }
  return await_completion(expected);
}

Result<> Loopback::await_completion(ibv_wc_status expected) {
  ibv_wc completion{};
  TRY(await("completion", [&] { return cq_->poll(1, &completion) == 1; }));
  if (completion.status == expected) return {};
  return fail(EIO, "the completion has status {} (vendor syndrome {:#x}), in place of {}",
              raw(completion.status), completion.vendor_err, raw(expected));
}

Result<> Loopback::await(const char* what, const std::function<bool()>& happened) {
  constexpr auto kPatience = 10s;
  for (const auto deadline = Clock::now() + kPatience; !happened(); loop_.run_once(1ms)) {
    if (Clock::now() > deadline) return fail(ETIMEDOUT, "no {} came in {} s", what, kPatience / 1s);
  }
  return {};
}

}  // namespace uhca::cli
