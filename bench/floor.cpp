// A provider that does nothing, which shows what perftest's own loop costs. It is preloaded into
// ib_write_bw, ib_send_bw, ib_write_lat or ib_send_lat, with one RC QP and one thread. The real
// provider opens the device and makes the queues. This library then takes over posting and polling.
//
// By default nothing is carried: a request or a receive completes as soon as it is posted.
//
// A ping-pong needs an answer, so there $UHCA_FLOOR_WIRE names an empty file that both ends map.
// A WRITE is then one copy into the peer's buffer, and a SEND is one store of a count.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>

#include "base/types.h"

namespace uhca::bench {
namespace {

// The file that the two ends of a ping-pong share.
struct Wire {
  struct End {
    alignas(kPageSize) std::array<u8, 16 * kPageSize> buffer;
    std::atomic<u64> sends_arrived;
  };
  std::array<End, 2> ends;
  std::atomic<u32> ends_taken;
};

Wire::End* g_own = nullptr;
Wire::End* g_peer = nullptr;
ibv_mr g_region;
ibv_qp_ex g_builder;
ibv_cq* g_send_cq = nullptr;
u64 g_sends_posted = 0;
u64 g_signalled = 0;
u64 g_signalled_polled = 0;
u64 g_receives_posted = 0;
u64 g_receives_polled = 0;
u8* g_write_target = nullptr;  // It is null for a request whose bytes go nowhere.

// Takes one end of the wire, and puts that end's buffer in the place of the program's.
bool join_wire(const char* path, void* buffer, size_t length) {
  if (length > sizeof(Wire::End::buffer) || length % kPageSize != 0) {
    errno = EINVAL;
    return false;
  }
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return false;
  constexpr int kAccess = PROT_READ | PROT_WRITE;
  void* memory = ftruncate(file, sizeof(Wire)) == 0
                     ? mmap(nullptr, sizeof(Wire), kAccess, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (memory != MAP_FAILED) {
    auto& wire = *static_cast<Wire*>(memory);
    const u32 side = wire.ends_taken++ % 2;
    g_own = &wire.ends[side];
    g_peer = &wire.ends[1 - side];
    memory = mmap(buffer, length, kAccess, MAP_SHARED | MAP_FIXED, file, side * sizeof(Wire::End));
  }
  close(file);
  return memory != MAP_FAILED;
}

// A region's key is the low half of its address, so the peer can work out an offset from it.
ibv_mr* register_region(void* buffer, size_t length) {
  const char* wire = std::getenv("UHCA_FLOOR_WIRE");
  if (wire != nullptr && !join_wire(wire, buffer, length)) return nullptr;
  const auto key = static_cast<u32>(reinterpret_cast<u64>(buffer));
  g_region = {.addr = buffer, .length = length, .lkey = key, .rkey = key};
  return &g_region;
}

void begin_write(unsigned flags, u32 rkey, u64 address) {
  g_signalled += (flags & IBV_SEND_SIGNALED) != 0;
  if (g_peer != nullptr) g_write_target = &g_peer->buffer[static_cast<u32>(address) - rkey];
}

void begin_send(unsigned flags) {
  g_signalled += (flags & IBV_SEND_SIGNALED) != 0;
  if (g_peer != nullptr) g_peer->sends_arrived.store(++g_sends_posted, std::memory_order_release);
}

void carry(u64 address, size_t length) {
  if (g_write_target != nullptr) {
    std::memcpy(g_write_target, reinterpret_cast<const void*>(address), length);
  }
}

int post_send(ibv_qp* /*qp*/, ibv_send_wr* request, ibv_send_wr** /*bad*/) {
  for (; request != nullptr; request = request->next) {
    if (request->opcode == IBV_WR_SEND) {
      begin_send(request->send_flags);
    } else {
      begin_write(request->send_flags, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
      carry(request->sg_list->addr, request->sg_list->length);
    }
  }
  return 0;
}

int post_recv(ibv_qp* /*qp*/, ibv_recv_wr* request, ibv_recv_wr** /*bad*/) {
  for (; request != nullptr; request = request->next) ++g_receives_posted;
  return 0;
}

u64 receives_completed() {
  return g_own != nullptr ? g_own->sends_arrived.load(std::memory_order_acquire)
                          : g_receives_posted;
}

// perftest reads only a completion's status and its wr_id, which is the index of the QP.
int poll_cq(ibv_cq* cq, int most, ibv_wc* completions) {
  const bool sends = cq == g_send_cq;
  u64& polled = sends ? g_signalled_polled : g_receives_polled;
  const u64 count = std::min<u64>(most, (sends ? g_signalled : receives_completed()) - polled);
  for (u64 i = 0; i < count; ++i) {
    completions[i].wr_id = 0;
    completions[i].status = IBV_WC_SUCCESS;
  }
  polled += count;
  return static_cast<int>(count);
}

void take_over(ibv_qp& qp) {
  g_send_cq = qp.send_cq;
  qp.context->ops.post_send = post_send;
  qp.context->ops.post_recv = post_recv;
  qp.context->ops.poll_cq = poll_cq;
}

ibv_qp_ex* builder() {
  g_builder.wr_start = [](ibv_qp_ex*) {};
  g_builder.wr_send = [](ibv_qp_ex* qp) { begin_send(qp->wr_flags); };
  g_builder.wr_rdma_write = [](ibv_qp_ex* qp, u32 rkey, u64 address) {
    begin_write(qp->wr_flags, rkey, address);
  };
  g_builder.wr_set_sge = [](ibv_qp_ex*, u32, u64 address, u32 length) { carry(address, length); };
  g_builder.wr_set_inline_data = [](ibv_qp_ex*, void* bytes, size_t length) {
    carry(reinterpret_cast<u64>(bytes), length);
  };
  g_builder.wr_complete = [](ibv_qp_ex*) { return 0; };
  return &g_builder;
}

}  // namespace
}  // namespace uhca::bench

// These take the place of libibverbs' functions.
#undef ibv_reg_mr
extern "C" {

[[gnu::visibility("default")]] ibv_mr* ibv_reg_mr(ibv_pd* /*pd*/, void* buffer, size_t length,
                                                  int /*access*/) {
  return uhca::bench::register_region(buffer, length);
}

[[gnu::visibility("default")]] ibv_mr* ibv_reg_mr_iova2(ibv_pd* /*pd*/, void* buffer, size_t length,
                                                        uint64_t /*iova*/, unsigned /*access*/) {
  return uhca::bench::register_region(buffer, length);
}

[[gnu::visibility("default")]] int ibv_dereg_mr(ibv_mr* /*mr*/) { return 0; }

[[gnu::visibility("default")]] int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* /*attr*/, int /*mask*/) {
  uhca::bench::take_over(*qp);
  return 0;
}

[[gnu::visibility("default")]] ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* /*qp*/) {
  return uhca::bench::builder();
}

}  // extern "C"
