#include "tests/support/endpoint.h"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <stdexcept>
#include <string>

namespace uhca::test {
namespace {

constexpr u32 kDatagramQkey = 0x1234;
constexpr size_t kPatternPeriod = 65521;  // prime, so no misplaced page or packet goes unseen

template <class T>
Owned<T> own(T* object, int (*destroy)(T*), const char* what) {
  require(object != nullptr, what);
  return {object, destroy};
}

// Calls `visit(offset, bytes)` for the pieces of a pattern.
template <class Visitor>
void for_each_piece(size_t size, u64 seed, Visitor visit) {
  static const auto kNoise = [] {
    auto noise = std::make_unique<std::array<u8, kPatternPeriod>>();
    u64 state = 1;
    for (u8& byte : *noise) {
      state = state * 6364136223846793005 + 1442695040888963407;
      byte = state >> 56;
    }
    return noise;
  }();
  size_t start = seed * 7919 % kPatternPeriod;
  for (size_t offset = 0; offset < size; start = 0) {
    const ConstBytes piece =
        ConstBytes(*kNoise).subspan(start, std::min(kPatternPeriod - start, size - offset));
    visit(offset, piece);
    offset += piece.size();
  }
}

}  // namespace

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(std::string(what) + " failed; errno: " + strerror(errno));
}

Pages::Pages(size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, "mmap");
  bytes_ = {static_cast<u8*>(pages), size};
}

Pages::~Pages() { munmap(bytes_.data(), bytes_.size()); }

void fill(Bytes bytes, u64 seed) {
  for_each_piece(bytes.size(), seed, [&](size_t offset, ConstBytes piece) {
    std::memcpy(&bytes[offset], piece.data(), piece.size());
  });
}

bool holds(ConstBytes bytes, u64 seed) {
  bool same = true;
  for_each_piece(bytes.size(), seed, [&](size_t offset, ConstBytes piece) {
    same &= std::memcmp(&bytes[offset], piece.data(), piece.size()) == 0;
  });
  return same;
}

Device::Device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  require(devices != nullptr && devices[0] != nullptr, "finding a device");
  context_ = own(ibv_open_device(devices[0]), ibv_close_device, "ibv_open_device");
  ibv_free_device_list(devices);
  pd_ = own(ibv_alloc_pd(context()), ibv_dealloc_pd, "ibv_alloc_pd");
  ibv_port_attr port{};
  require(ibv_query_port(context(), 1, &port) == 0, "ibv_query_port");
  lid_ = port.lid;
}

Owned<ibv_mr> Device::register_memory(Bytes bytes, int access) const {
  return own(ibv_reg_mr(pd(), bytes.data(), bytes.size(), access), ibv_dereg_mr, "ibv_reg_mr");
}

Owned<ibv_cq> Device::create_cq(int entries) const {
  return own(ibv_create_cq(context(), entries, nullptr, nullptr, 0), ibv_destroy_cq,
             "ibv_create_cq");
}

Owned<ibv_srq> Device::create_srq(u32 depth) const {
  ibv_srq_init_attr attr{.attr = {.max_wr = depth, .max_sge = 1}};
  return own(ibv_create_srq(pd(), &attr), ibv_destroy_srq, "ibv_create_srq");
}

Owned<ibv_qp> Device::create_qp(ibv_cq* cq, u32 depth, ibv_qp_type type, ibv_srq* srq) const {
  ibv_qp_init_attr init{.send_cq = cq,
                        .recv_cq = cq,
                        .srq = srq,
                        .cap = {depth, srq != nullptr ? 0 : depth, 2, 1, 128},
                        .qp_type = type};
  auto qp = own(ibv_create_qp(pd(), &init), ibv_destroy_qp, "ibv_create_qp");
  ibv_qp_attr attr{
      .qp_state = IBV_QPS_INIT,
      .qkey = kDatagramQkey,
      .qp_access_flags = type == IBV_QPT_RC ? kAllAccess : unsigned{IBV_ACCESS_REMOTE_WRITE},
      .port_num = 1};
  const int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                   (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  require(ibv_modify_qp(qp.get(), &attr, mask) == 0, "RESET to INIT");
  return qp;
}

Owned<ibv_ah> Device::create_ah(u16 lid) const {
  ibv_ah_attr attr{.dlid = lid, .port_num = 1};
  return own(ibv_create_ah(pd(), &attr), ibv_destroy_ah, "ibv_create_ah");
}

void connect(ibv_qp* qp, QpAddress peer, const Link& link) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTR,
                   .path_mtu = link.mtu,
                   .rq_psn = link.psn,
                   .sq_psn = link.psn,
                   .dest_qp_num = peer.qp,
                   .ah_attr = {.dlid = peer.lid, .port_num = 1},
                   .max_rd_atomic = 16,
                   .max_dest_rd_atomic = 16,
                   .min_rnr_timer = 8,
                   .timeout = link.timeout,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
  int receiving = IBV_QP_STATE;
  int sending = IBV_QP_STATE | IBV_QP_SQ_PSN;
  if (qp->qp_type != IBV_QPT_UD)
    receiving |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (qp->qp_type == IBV_QPT_RC) {
    receiving |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    sending |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  }
  require(ibv_modify_qp(qp, &attr, receiving) == 0, "INIT to RTR");
  attr.qp_state = IBV_QPS_RTS;
  require(ibv_modify_qp(qp, &attr, sending) == 0, "RTR to RTS");
}

void post(ibv_qp* qp, const Work& work, std::span<ibv_sge> list) {
  ibv_sge only = work.local;
  if (list.empty() && only.length != 0) list = {&only, 1};
  ibv_send_wr request{.wr_id = work.id,
                      .sg_list = list.data(),
                      .num_sge = static_cast<int>(list.size()),
                      .opcode = work.opcode,
                      .send_flags = work.flags};
  request.imm_data = work.operand;
  if (work.ah != nullptr) {
    request.wr.ud = {work.ah, work.remote.rkey, kDatagramQkey};
  } else if (work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
             work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    request.wr.atomic = {work.remote.address, work.operand, work.swap, work.remote.rkey};
  } else {
    request.wr.rdma = {work.remote.address, work.remote.rkey};
  }
  ibv_send_wr* bad = nullptr;
  errno = ibv_post_send(qp, &request, &bad);
  require(errno == 0, "ibv_post_send");
}

void post_receive(ibv_qp* qp, ibv_sge where, u64 id) {
  ibv_recv_wr request{.wr_id = id, .sg_list = &where, .num_sge = where.length != 0 ? 1 : 0};
  ibv_recv_wr* bad = nullptr;
  errno = qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &request, &bad)
                             : ibv_post_recv(qp, &request, &bad);
  require(errno == 0, "posting a receive");
}

std::optional<ibv_wc> poll(ibv_cq* cq) {
  ibv_wc completion{};
  const int found = ibv_poll_cq(cq, 1, &completion);
  require(found >= 0, "ibv_poll_cq");
  return found == 0 ? std::nullopt : std::optional(completion);
}

ibv_wc await(ibv_cq* cq) {
  if (const auto completion = poll(cq)) return *completion;
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (u32 attempt = 0; std::chrono::steady_clock::now() < deadline; ++attempt) {
    if (const auto completion = poll(cq)) return *completion;
    // The peer and the daemon may need this CPU.
    const timespec pause{.tv_nsec = 20'000};
    if (attempt > 64) nanosleep(&pause, nullptr);
  }
  throw std::runtime_error("no completion came");
}

ibv_wc await_success(ibv_cq* cq) {
  const ibv_wc completion = await(cq);
  if (completion.status != IBV_WC_SUCCESS)
    throw std::runtime_error(ibv_wc_status_str(completion.status));
  return completion;
}

void perform(ibv_qp* qp, const Work& work) {
  post(qp, work);
  await_success(qp->send_cq);
}

}  // namespace uhca::test
