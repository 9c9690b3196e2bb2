// The GoogleTest fixture: the first device's first port, talking to itself through nothing but
// libibverbs. It works on any ConnectX driver, so Linux's own can judge what a test expects.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/endpoint.h"

namespace uhca::test {

inline constexpr int kFullAccess = kAllAccess | IBV_ACCESS_MW_BIND;

inline constexpr u8 kFewReads = 4;  // Even the smallest card allows this many at once.

// On this link a short message has several packets, and the first messages wrap the PSN.
inline constexpr Link kSmallPackets{
    .mtu = IBV_MTU_1024, .psn = 0xfffffa, .timeout = 18, .rnr_timer = 1, .reads = kFewReads};

struct Buffer {
  u8* data = nullptr;
  size_t size = 0;
  ibv_mr* mr = nullptr;

  u64 address(size_t offset = 0) const { return reinterpret_cast<u64>(data + offset); }
  ibv_sge sge(size_t offset, u32 length) const { return {address(offset), length, mr->lkey}; }
  Data read(size_t offset, size_t length) const { return {data + offset, data + offset + length}; }
  ibv_sge put(size_t offset, const Data& bytes) const {
    std::ranges::copy(bytes, data + offset);
    return sge(offset, bytes.size());
  }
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

struct XrcSrq {
  ibv_srq* srq;
  ibv_cq* cq;
  u32 number;
};

// Builds a Work with a scatter list of any length.
struct Request {
  Request(ibv_wr_opcode opcode, std::vector<ibv_sge> list, u64 id = 1)
      : work{.opcode = opcode, .id = id}, sges(std::move(list)) {}

  Request& at(u64 address, u32 rkey) { return with(work.remote, {address, rkey}); }
  Request& at(const Buffer& far, size_t offset = 0) {
    return at(far.address(offset), far.mr->rkey);
  }
  Request& to(ibv_ah* ah, u32 qp, u32 qkey = kQkey) {
    return with(work.ah, ah).with(work.qkey, qkey).at(0, qp);
  }
  Request& operands(u64 first, u64 swap = 0) { return immediate(first).with(work.swap, swap); }
  Request& immediate(u64 stored) { return with(work.operand, stored); }
  Request& flags(unsigned send_flags) { return with(work.flags, send_flags); }
  Request& srq(u32 number) { return with(work.xrc_srq, number); }
  int post(ibv_qp* qp) { return try_post(qp, work, sges); }

  template <class T>
  Request& with(T& field, T value) {
    field = value;
    return *this;
  }

  Work work;
  std::vector<ibv_sge> sges;
};

// Posts the request, and expects its completion.
ibv_wc run(const Side& side, Request request, ibv_wc_status status = IBV_WC_SUCCESS);
bool stays_empty(ibv_cq* cq);
ibv_qp_attr query(ibv_qp* qp);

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
  ibv_xrcd* xrc_domain();
  XrcSrq xrc_srq(ibv_xrcd* domain);
  bool is_ethernet() const { return port_.link_layer == IBV_LINK_LAYER_ETHERNET; }
  ibv_ah_attr own_address(bool global = false) const;
  ibv_ah* ah(ibv_ah_attr attr);
  Side side(QpSpec spec = {});
  Pair pair(const QpSpec& spec = {}, const Link& link = kSmallPackets);
  Pair pair(const QpSpec& first, const QpSpec& second, const Link& link = kSmallPackets);
  Pair xrc_pair(ibv_xrcd* domain) {
    return pair({.type = IBV_QPT_XRC_SEND}, {.type = IBV_QPT_XRC_RECV, .xrcd = domain});
  }

  // These are transition() and connect() for a peer on the same port.
  std::pair<ibv_qp_attr, int> step(ibv_qp* qp, ibv_qp_state to, u32 peer) const {
    return transition(*qp, to, {port_.lid, peer}, kSmallPackets);
  }
  void connect(ibv_qp* qp, u32 peer, const Link& link = kSmallPackets,
               ibv_qp_state last = IBV_QPS_RTS) const {
    test::connect(qp, {port_.lid, peer}, link, last);
  }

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

}  // namespace uhca::test
