#include "tests/support/endpoint.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <stdexcept>
#include <string>

namespace uhca::test {
namespace {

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
      byte = 1 + (state >> 32) % 255;  // No byte looks like untouched memory.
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

template <class Queue>
int post_list(Queue* queue, int (*verb)(Queue*, ibv_recv_wr*, ibv_recv_wr**),
              std::span<const ibv_sge> list, u64 id) {
  ibv_recv_wr request{.wr_id = id,
                      .sg_list = const_cast<ibv_sge*>(list.data()),
                      .num_sge = static_cast<int>(list.size())};
  ibv_recv_wr* bad = nullptr;
  return verb(queue, &request, &bad);
}

// It asks only once, since benchmarks time the connecting of QPs.
const std::optional<ibv_gid>& roce_gid(ibv_context* context) {
  static const auto kGid = [context]() -> std::optional<ibv_gid> {
    ibv_port_attr port{};
    require(ibv_query_port(context, 1, &port) == 0, "ibv_query_port");
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET) return std::nullopt;
    ibv_gid gid{};
    require(ibv_query_gid(context, 1, kRoceIndex, &gid) == 0, "ibv_query_gid");
    return gid;
  }();
  return kGid;
}

}  // namespace

ibv_ah_attr address_for(ibv_context* context, u16 lid) {
  std::optional<ibv_gid> gid = roce_gid(context);
  if (!gid) return {.grh = {.hop_limit = 1}, .dlid = lid, .port_num = 1};
  if (lid != 0) std::tie(gid->raw[14], gid->raw[15]) = std::pair<u8, u8>(lid >> 8, lid);
  return {.grh = {.dgid = *gid, .sgid_index = kRoceIndex, .hop_limit = 1},
          .is_global = 1,
          .port_num = 1};
}

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(std::string(what) + " failed; errno: " + strerror(errno));
}

void must(int error, const char* what) {
  errno = error;
  require(error == 0, what);
}

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (u32 attempt = 0; !condition(); ++attempt) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    if (attempt > 64) usleep(20);  // The peer and the daemon may need this CPU.
  }
  return true;
}

bool is_readable(int fd, std::chrono::milliseconds patience) {
  pollfd ready{.fd = fd, .events = POLLIN};
  return ::poll(&ready, 1, static_cast<int>(patience.count())) == 1;
}

Pages::Pages(size_t size) {
  if (size == 0) return;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, "mmap");
  bytes_ = {static_cast<u8*>(pages), size};
}

Pages::~Pages() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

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

Data pattern(u64 size, u64 seed) {
  Data bytes(size);
  fill(bytes, seed);
  return bytes;
}

Device::Device() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  require(devices != nullptr && devices[0] != nullptr, "finding a device");
  context_ = own(ibv_open_device(devices[0]), ibv_close_device, "ibv_open_device");
  ibv_free_device_list(devices);
  pd_ = own(ibv_alloc_pd(context()), ibv_dealloc_pd, "ibv_alloc_pd");
  ibv_port_attr port{};
  require(ibv_query_port(context(), 1, &port) == 0, "ibv_query_port");
  const std::optional<ibv_gid>& gid = roce_gid(context());
  lid_ = gid ? gid->raw[14] << 8 | gid->raw[15] : port.lid;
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
  return create_qp({.send_cq = cq,
                    .recv_cq = cq,
                    .srq = srq,
                    .cap = {depth, srq != nullptr ? 0 : depth, 2, 1, 128},
                    .qp_type = type});
}

Owned<ibv_qp> Device::create_qp(ibv_qp_init_attr shape) const {
  auto qp = own(ibv_create_qp(pd(), &shape), ibv_destroy_qp, "ibv_create_qp");
  connect(qp.get(), {}, {}, IBV_QPS_INIT);
  return qp;
}

Owned<ibv_ah> Device::create_ah(u16 lid) const {
  ibv_ah_attr attr = address_for(context(), lid);
  return own(ibv_create_ah(pd(), &attr), ibv_destroy_ah, "ibv_create_ah");
}

void Device::close() {
  must(ibv_dealloc_pd(pd_.release()), "ibv_dealloc_pd");
  require(ibv_close_device(context_.release()) == 0, "ibv_close_device");
}

std::pair<ibv_qp_attr, int> transition(const ibv_qp& qp, ibv_qp_state to, QpAddress peer,
                                       const Link& link) {
  const ibv_qp_type type = qp.qp_type;
  ibv_ah_attr path = address_for(qp.context, peer.lid);
  path.sl = link.service_level;
  if (link.gid) std::tie(path.is_global, path.grh.dgid) = std::pair(1, *link.gid);
  const ibv_qp_attr attr{
      .qp_state = to,
      .path_mtu = link.mtu,
      .qkey = kQkey,
      .rq_psn = link.psn,
      .sq_psn = link.psn,
      .dest_qp_num = peer.qp,
      .qp_access_flags = type == IBV_QPT_UC ? link.access & IBV_ACCESS_REMOTE_WRITE : link.access,
      .ah_attr = path,
      .max_rd_atomic = link.reads,
      .max_dest_rd_atomic = link.reads,
      .min_rnr_timer = link.rnr_timer,
      .port_num = 1,
      .timeout = link.timeout,
      .retry_cnt = link.retries,
      .rnr_retry = link.rnr_retries};
  int mask = IBV_QP_STATE;
  if (type == IBV_QPT_RAW_PACKET) {
    mask |= to == IBV_QPS_INIT ? IBV_QP_PORT : 0;
  } else if (to == IBV_QPS_INIT) {
    mask |=
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  } else if (to == IBV_QPS_RTR && type != IBV_QPT_UD) {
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

void connect(ibv_qp* qp, QpAddress peer, const Link& link, ibv_qp_state last) {
  for (int state = qp->state == IBV_QPS_INIT ? IBV_QPS_RTR : IBV_QPS_INIT; state <= last; ++state) {
    auto [attr, mask] = transition(*qp, static_cast<ibv_qp_state>(state), peer, link);
    must(ibv_modify_qp(qp, &attr, mask), "ibv_modify_qp");
  }
}

int move_to(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr attr{.qp_state = state};
  return ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

int try_post(ibv_qp* qp, const Work& work, std::span<ibv_sge> list) {
  ibv_sge only = work.local;
  if (list.empty() && only.length != 0) list = {&only, 1};
  ibv_send_wr request{.wr_id = work.id,
                      .sg_list = list.data(),
                      .num_sge = static_cast<int>(list.size()),
                      .opcode = work.opcode,
                      .send_flags = work.flags};
  request.imm_data = work.operand;
  request.qp_type.xrc.remote_srqn = work.xrc_srq;
  if (work.binding != nullptr) request.bind_mw = *work.binding;
  if (work.ah != nullptr) {
    request.wr.ud = {work.ah, work.remote.rkey, work.qkey};
  } else if (work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
             work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    request.wr.atomic = {work.remote.address, work.operand, work.swap, work.remote.rkey};
  } else {
    request.wr.rdma = {work.remote.address, work.remote.rkey};
  }
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(qp, &request, &bad);
  require(bad == (error != 0 ? &request : nullptr), "naming the refused request, and no other");
  return error;
}

void post(ibv_qp* qp, const Work& work, std::span<ibv_sge> list) {
  must(try_post(qp, work, list), "ibv_post_send");
}

int receive(ibv_qp* qp, const std::vector<ibv_sge>& list, u64 id) {
  return post_list(qp, ibv_post_recv, list, id);
}

int receive(ibv_srq* srq, const std::vector<ibv_sge>& list, u64 id) {
  return post_list(srq, ibv_post_srq_recv, list, id);
}

void post_receive(ibv_qp* qp, ibv_sge where, u64 id) {
  const std::span list(&where, where.length != 0 ? 1 : 0);
  must(qp->srq != nullptr ? post_list(qp->srq, ibv_post_srq_recv, list, id)
                          : post_list(qp, ibv_post_recv, list, id),
       "posting a receive");
}

std::optional<ibv_wc> poll(ibv_cq* cq) {
  ibv_wc completion{};
  const int found = ibv_poll_cq(cq, 1, &completion);
  require(found >= 0, "ibv_poll_cq");
  return found == 0 ? std::nullopt : std::optional(completion);
}

ibv_wc await(ibv_cq* cq) {
  std::optional<ibv_wc> completion = poll(cq);
  if (completion || eventually([&] { return (completion = poll(cq)).has_value(); }))
    return *completion;
  throw std::runtime_error("no completion came");
}

ibv_wc await_status(ibv_cq* cq, ibv_wc_status status) {
  const ibv_wc completion = await(cq);
  if (completion.status == status) return completion;
  throw std::runtime_error("request " + std::to_string(completion.wr_id) + " ended in '" +
                           ibv_wc_status_str(completion.status) + "', not '" +
                           ibv_wc_status_str(status) + "'");
}

void perform(ibv_qp* qp, const Work& work) {
  post(qp, work);
  await_success(qp->send_cq);
}

ibv_async_event next_event(ibv_context* context, bool acknowledge) {
  ibv_async_event event{};
  require(is_readable(context->async_fd) && ibv_get_async_event(context, &event) == 0,
          "awaiting an event");
  if (acknowledge) ibv_ack_async_event(&event);
  return event;
}

Endpoint::Endpoint(const Device& device, const Shape& shape)
    : pages(shape.bytes),
      mr(shape.bytes != 0 ? device.register_memory(pages.bytes())
                          : Owned<ibv_mr>(nullptr, nullptr)),
      cq(device.create_cq(static_cast<int>(shape.completions))),
      qp(device.create_qp(cq.get(), shape.depth, shape.type)) {}

}  // namespace uhca::test
