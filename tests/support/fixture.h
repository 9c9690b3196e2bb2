// The first device's first port, talking to itself through nothing but libibverbs. Tests in this
// folder hold on any ConnectX driver, so Linux's own is the judge of what they expect.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <functional>
#include <optional>
#include <vector>

#include "base/types.h"

namespace uhca::verbs_test {

inline constexpr u32 kQkey = 0x11223344;
inline constexpr u32 kGrhBytes = sizeof(ibv_grh);
inline constexpr int kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr int kFullAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess | IBV_ACCESS_MW_BIND;
inline constexpr int kPatienceMs = 20'000;  // for what must happen
inline constexpr int kQuietMs = 50;         // for what must not

using Data = std::vector<u8>;
Data pattern(size_t size, u8 seed = 1);

struct Buffer {
  u8* data = nullptr;
  size_t size = 0;
  ibv_mr* mr = nullptr;

  u64 address(size_t offset = 0) const { return reinterpret_cast<u64>(data + offset); }
  ibv_sge sge(size_t offset, u32 length) const { return {address(offset), length, mr->lkey}; }
  Data read(size_t offset, size_t length) const { return {data + offset, data + offset + length}; }
  ibv_sge put(size_t offset, const Data& bytes) const;
  u64& word(size_t offset) const { return *reinterpret_cast<u64*>(data + offset); }
};

struct QpSpec {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_qp_cap cap = {16, 16, 3, 3, 96};
  bool signal_all = false;
  u64 send_ops = 0;
  ibv_pd* pd = nullptr;  // null for the fixture's, as are the next two
  ibv_cq* send_cq = nullptr;
  ibv_cq* recv_cq = nullptr;
  ibv_srq* srq = nullptr;
  ibv_xrcd* xrcd = nullptr;
  u32 create_flags = 0;
};

struct LinkSpec {
  ibv_mtu mtu = IBV_MTU_1024;
  u8 timeout = 18;
  u8 retries = 7;
  u8 rnr_retries = 7;
  u8 rnr_timer = 1;
  u32 psn = 0xfffffa;  // about to wrap
  unsigned access = kRemoteAccess;
  bool global = false;
};

struct Side {
  ibv_qp* qp = nullptr;
  ibv_qp_cap cap{};
  Buffer memory;

  ibv_cq* sends() const { return qp->send_cq; }
  ibv_cq* receives() const { return qp->recv_cq; }
};

struct Pair {
  Side a;
  Side b;
};

// A work request that owns its scatter list. Signalled unless told otherwise.
struct Request {
  Request(ibv_wr_opcode opcode, std::vector<ibv_sge> list, u64 id = 1);

  Request& at(const Buffer& remote, size_t offset = 0) {
    return at(remote.address(offset), remote.mr->rkey);
  }
  Request& at(u64 address, u32 rkey);
  Request& to(ibv_ah* ah, u32 qp, u32 qkey = kQkey);
  Request& operands(u64 compare_add, u64 swap = 0);
  Request& immediate(u32 stored);
  Request& flags(unsigned send_flags);
  Request& srq(u32 number);
  int post(ibv_qp* qp);

  std::vector<ibv_sge> sges;
  ibv_send_wr wr{};
};

int receive(ibv_qp* qp, std::vector<ibv_sge> sges, u64 id = 1);
int receive(ibv_srq* srq, std::vector<ibv_sge> sges, u64 id = 1);

// These throw, and so fail the test, if the outcome is another.
void must(int error);
ibv_wc next_completion(ibv_cq* cq);
ibv_wc completes(ibv_cq* cq, ibv_wc_status status = IBV_WC_SUCCESS);
ibv_wc run(const Side& side, Request request, ibv_wc_status status = IBV_WC_SUCCESS);

bool stays_empty(ibv_cq* cq);
bool is_readable(int fd, int patience_ms);
ibv_qp_attr query(ibv_qp* qp);
int move_to(ibv_qp* qp, ibv_qp_state state);

class Verbs : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // What is still owned when the test ends is destroyed in reverse order, and that must succeed.
  template <class T>
  T* own(T* object, int (*destroy)(T*)) {
    remember(object, [=] { return destroy(object); });
    return object;
  }
  int destroy(const void* object);

  u8* allocate(size_t size);  // zeroed pages
  Buffer buffer(size_t size = 16384, int access = kFullAccess, ibv_pd* pd = nullptr);
  ibv_cq* cq(int entries = 128, ibv_comp_channel* channel = nullptr);
  ibv_srq* srq(u32 depth = 16, u32 sges = 1);
  ibv_ah_attr own_address(bool global = false) const;
  ibv_ah* ah(ibv_ah_attr attr);
  Side side(QpSpec spec = {});
  Pair pair(const QpSpec& spec = {}, const LinkSpec& link = {});
  Pair pair(const QpSpec& first, const QpSpec& second, const LinkSpec& link);

  // The attributes and mask that take a QP to INIT, RTR or RTS.
  std::pair<ibv_qp_attr, int> step(ibv_qp* qp, ibv_qp_state to, u32 peer,
                                   const LinkSpec& link = {}) const;
  void connect(ibv_qp* qp, u32 peer, const LinkSpec& link = {},
               ibv_qp_state last = IBV_QPS_RTS) const;

  // Skips events of other types. The caller acknowledges it if `acknowledge` is false.
  ibv_async_event await_event(ibv_event_type type, bool acknowledge = true) const;

  ibv_context* context_ = nullptr;
  ibv_pd* pd_ = nullptr;
  ibv_device_attr_ex device_{};
  ibv_port_attr port_{};

 private:
  void remember(const void* object, std::function<int()> destroy);

  std::vector<std::pair<const void*, std::function<int()>>> owned_;
};

}  // namespace uhca::verbs_test
