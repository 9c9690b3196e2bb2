#include "tests/support/fixture.h"

#include <poll.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <system_error>

namespace uhca::verbs_test {
namespace {

std::optional<ibv_wc> poll_for(ibv_cq* cq, int patience_ms) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(patience_ms);
  for (ibv_wc wc{}; Clock::now() < deadline; sched_yield()) {
    const int count = ibv_poll_cq(cq, 1, &wc);
    if (count < 0) throw std::runtime_error("ibv_poll_cq failed");
    if (count == 1) return wc;
  }
  return std::nullopt;
}

ibv_recv_wr receive_request(std::vector<ibv_sge>& sges, u64 id) {
  return {.wr_id = id, .sg_list = sges.data(), .num_sge = static_cast<int>(sges.size())};
}

}  // namespace

Data pattern(size_t size, u8 seed) {
  Data bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = 1 + (seed * 37 + i * 7 + i / 251) % 255;
  return bytes;
}

ibv_sge Buffer::put(size_t offset, const Data& bytes) const {
  std::ranges::copy(bytes, data + offset);
  return sge(offset, bytes.size());
}

Request::Request(ibv_wr_opcode opcode, std::vector<ibv_sge> list, u64 id)
    : sges(std::move(list)), wr{.wr_id = id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED} {}

Request& Request::at(u64 address, u32 rkey) {
  if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    wr.wr.atomic.remote_addr = address;
    wr.wr.atomic.rkey = rkey;
  } else {
    wr.wr.rdma = {address, rkey};
  }
  return *this;
}

Request& Request::to(ibv_ah* ah, u32 qp, u32 qkey) {
  wr.wr.ud = {ah, qp, qkey};
  return *this;
}

Request& Request::operands(u64 compare_add, u64 swap) {
  wr.wr.atomic.compare_add = compare_add;
  wr.wr.atomic.swap = swap;
  return *this;
}

Request& Request::immediate(u32 stored) {
  wr.imm_data = stored;
  return *this;
}

Request& Request::flags(unsigned send_flags) {
  wr.send_flags = send_flags;
  return *this;
}

Request& Request::srq(u32 number) {
  wr.qp_type.xrc.remote_srqn = number;
  return *this;
}

int Request::post(ibv_qp* qp) {
  wr.sg_list = sges.data();
  wr.num_sge = sges.size();
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(qp, &wr, &bad);
  EXPECT_EQ(bad, error != 0 ? &wr : nullptr);
  return error;
}

int receive(ibv_qp* qp, std::vector<ibv_sge> sges, u64 id) {
  ibv_recv_wr wr = receive_request(sges, id);
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(qp, &wr, &bad);
}

int receive(ibv_srq* srq, std::vector<ibv_sge> sges, u64 id) {
  ibv_recv_wr wr = receive_request(sges, id);
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(srq, &wr, &bad);
}

void must(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category(), "a verb failed");
}

ibv_wc next_completion(ibv_cq* cq) {
  const std::optional<ibv_wc> wc = poll_for(cq, kPatienceMs);
  if (!wc) throw std::runtime_error("no completion came");
  return *wc;
}

ibv_wc completes(ibv_cq* cq, ibv_wc_status status) {
  const ibv_wc wc = next_completion(cq);
  if (wc.status != status) {
    throw std::runtime_error("request " + std::to_string(wc.wr_id) + " ended in '" +
                             ibv_wc_status_str(wc.status) + "', not '" + ibv_wc_status_str(status) +
                             "'");
  }
  return wc;
}

ibv_wc run(const Side& side, Request request, ibv_wc_status status) {
  must(request.post(side.qp));
  const ibv_wc wc = completes(side.sends(), status);
  EXPECT_EQ(wc.wr_id, request.wr.wr_id);
  EXPECT_EQ(wc.qp_num, side.qp->qp_num);
  return wc;
}

bool stays_empty(ibv_cq* cq) { return !poll_for(cq, kQuietMs); }

bool is_readable(int fd, int patience_ms) {
  pollfd watch{fd, POLLIN, 0};
  return poll(&watch, 1, patience_ms) == 1;
}

ibv_qp_attr query(ibv_qp* qp) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
  return attr;
}

int move_to(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attr{.qp_state = state};
  return ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

void Verbs::SetUp() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  ASSERT_TRUE(devices != nullptr && devices[0] != nullptr) << "there is no RDMA device";
  context_ = own(ibv_open_device(devices[0]), ibv_close_device);
  ibv_free_device_list(devices);
  must(ibv_query_device_ex(context_, nullptr, &device_));
  must(ibv_query_port(context_, 1, &port_));
  ASSERT_EQ(port_.state, IBV_PORT_ACTIVE);
  pd_ = own(ibv_alloc_pd(context_), ibv_dealloc_pd);
}

void Verbs::TearDown() {
  for (; !owned_.empty(); owned_.pop_back()) {
    EXPECT_EQ(owned_.back().second(), 0) << "destroying object " << owned_.size();
  }
}

void Verbs::remember(const void* object, std::function<int()> destroy) {
  if (object == nullptr) {
    throw std::system_error(errno, std::generic_category(), "an object was not created");
  }
  owned_.emplace_back(object, std::move(destroy));
}

int Verbs::destroy(const void* object) {
  const auto found =
      std::ranges::find(owned_, object, [](const auto& entry) { return entry.first; });
  const int error = found->second();
  if (error == 0) owned_.erase(found);
  return error;
}

u8* Verbs::allocate(size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  remember(memory == MAP_FAILED ? nullptr : memory, [=] { return munmap(memory, size); });
  return static_cast<u8*>(memory);
}

Buffer Verbs::buffer(size_t size, int access, ibv_pd* pd) {
  u8* data = allocate(size);
  return {data, size, own(ibv_reg_mr(pd != nullptr ? pd : pd_, data, size, access), ibv_dereg_mr)};
}

ibv_cq* Verbs::cq(int entries, ibv_comp_channel* channel) {
  return own(ibv_create_cq(context_, entries, this, channel, 0), ibv_destroy_cq);
}

ibv_srq* Verbs::srq(u32 depth, u32 sges) {
  ibv_srq_init_attr attr{.attr = {depth, sges}};
  return own(ibv_create_srq(pd_, &attr), ibv_destroy_srq);
}

ibv_ah_attr Verbs::own_address(bool global) const {
  ibv_ah_attr attr{.dlid = port_.lid, .is_global = global, .port_num = 1};
  attr.grh.hop_limit = 1;
  if (global) must(ibv_query_gid(context_, 1, 0, &attr.grh.dgid));
  return attr;
}

ibv_ah* Verbs::ah(ibv_ah_attr attr) { return own(ibv_create_ah(pd_, &attr), ibv_destroy_ah); }

Side Verbs::side(QpSpec spec) {
  if (spec.pd == nullptr) spec.pd = pd_;
  const Buffer memory = buffer(16384, kFullAccess, spec.pd);
  ibv_qp_init_attr_ex attr{.qp_type = spec.type, .sq_sig_all = spec.signal_all};
  if (spec.type == IBV_QPT_XRC_RECV) {
    attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    attr.xrcd = spec.xrcd;
  } else {
    attr.comp_mask =
        IBV_QP_INIT_ATTR_PD | (spec.send_ops != 0 ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
    if (spec.create_flags != 0) attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    attr.create_flags = spec.create_flags;
    attr.pd = spec.pd;
    attr.send_ops_flags = spec.send_ops;
    attr.srq = spec.srq;
    attr.cap = spec.cap;
    attr.send_cq = spec.send_cq != nullptr ? spec.send_cq : cq();
    if (spec.type != IBV_QPT_XRC_SEND) attr.recv_cq = spec.recv_cq != nullptr ? spec.recv_cq : cq();
    if (spec.type == IBV_QPT_XRC_SEND || spec.srq != nullptr) {
      attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    }
  }
  ibv_qp* qp = own(ibv_create_qp_ex(context_, &attr), ibv_destroy_qp);
  return {qp, attr.cap, memory};
}

Pair Verbs::pair(const QpSpec& spec, const LinkSpec& link) { return pair(spec, spec, link); }

Pair Verbs::pair(const QpSpec& first, const QpSpec& second, const LinkSpec& link) {
  const Pair made{side(first), side(second)};
  connect(made.a.qp, made.b.qp->qp_num, link);
  connect(made.b.qp, made.a.qp->qp_num, link);
  return made;
}

std::pair<ibv_qp_attr, int> Verbs::step(ibv_qp* qp, ibv_qp_state to, u32 peer,
                                        const LinkSpec& link) const {
  const ibv_qp_type type = qp->qp_type;
  const bool datagram = type == IBV_QPT_UD;
  const ibv_qp_attr attr{
      .qp_state = to,
      .path_mtu = link.mtu,
      .qkey = kQkey,
      .rq_psn = link.psn,
      .sq_psn = link.psn,
      .dest_qp_num = peer,
      .qp_access_flags = type == IBV_QPT_UC ? link.access & IBV_ACCESS_REMOTE_WRITE : link.access,
      .ah_attr = own_address(link.global),
      .max_rd_atomic = 4,
      .max_dest_rd_atomic = 4,
      .min_rnr_timer = link.rnr_timer,
      .port_num = 1,
      .timeout = link.timeout,
      .retry_cnt = link.retries,
      .rnr_retry = link.rnr_retries};
  int mask = IBV_QP_STATE;
  if (to == IBV_QPS_INIT) {
    mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  } else if (to == IBV_QPS_RTR && !datagram) {
    mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV) {
      mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    }
  } else if (to == IBV_QPS_RTS) {
    mask |= IBV_QP_SQ_PSN | (type == IBV_QPT_XRC_RECV ? IBV_QP_TIMEOUT : 0);
    if (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND) {
      mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
  }
  return {attr, mask};
}

void Verbs::connect(ibv_qp* qp, u32 peer, const LinkSpec& link, ibv_qp_state last) const {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state > last) break;
    auto [attr, mask] = step(qp, state, peer, link);
    must(ibv_modify_qp(qp, &attr, mask));
  }
}

ibv_async_event Verbs::await_event(ibv_event_type type, bool acknowledge) const {
  while (is_readable(context_->async_fd, kPatienceMs)) {
    ibv_async_event event{};
    must(ibv_get_async_event(context_, &event));
    if (acknowledge || event.event_type != type) ibv_ack_async_event(&event);
    if (event.event_type == type) return event;
  }
  throw std::runtime_error(std::string("no event came: ") + ibv_event_type_str(type));
}

}  // namespace uhca::verbs_test
