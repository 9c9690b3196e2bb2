// One end of a connection, on stock libibverbs. Every failure throws.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <memory>
#include <optional>

#include "base/types.h"

namespace uhca::test {

inline constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::chrono::seconds kPatience{60};

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

void require(bool holds, const char* what);

// Anonymous pages.
class Pages {
 public:
  explicit Pages(size_t size);
  Pages(const Pages&) = delete;
  ~Pages();

  u8* data() const { return bytes_.data(); }
  Bytes bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

// Bytes that depend on the seed and on their position.
void fill(Bytes bytes, u64 seed);
bool holds(ConstBytes bytes, u64 seed);

struct Remote {
  u64 address = 0;
  u32 rkey = 0;

  static Remote of(const ibv_mr& mr) { return {reinterpret_cast<u64>(mr.addr), mr.rkey}; }
  Remote operator+(u64 offset) const { return {address + offset, rkey}; }
};

inline ibv_sge part(const ibv_mr& mr, u64 offset, u64 length) {
  return {reinterpret_cast<u64>(mr.addr) + offset, static_cast<u32>(length), mr.lkey};
}

struct QpAddress {
  u16 lid = 0;
  u32 qp = 0;
};

struct Link {
  ibv_mtu mtu = IBV_MTU_4096;
  u32 psn = 0xffff00;  // about to wrap
  u8 timeout = 17;
};

struct Work {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  ibv_sge local{};
  Remote remote;
  u64 id = 0;
  u64 operand = 0;  // the immediate, or what an atomic adds or compares
  u64 swap = 0;
  unsigned flags = IBV_SEND_SIGNALED;
  ibv_ah* ah = nullptr;  // with remote.rkey as the QP's number
};

class Device {
 public:
  Device();

  ibv_context* context() const { return context_.get(); }
  ibv_pd* pd() const { return pd_.get(); }
  QpAddress address_of(const ibv_qp& qp) const { return {lid_, qp.qp_num}; }

  Owned<ibv_mr> register_memory(Bytes bytes, int access = kAllAccess) const;
  Owned<ibv_cq> create_cq(int entries) const;
  Owned<ibv_srq> create_srq(u32 depth) const;
  Owned<ibv_qp> create_qp(ibv_cq* cq, u32 depth, ibv_qp_type type = IBV_QPT_RC,
                          ibv_srq* srq = nullptr) const;
  Owned<ibv_ah> create_ah(u16 lid) const;

 private:
  Owned<ibv_context> context_{nullptr, ibv_close_device};
  Owned<ibv_pd> pd_{nullptr, ibv_dealloc_pd};
  u16 lid_ = 0;
};

void connect(ibv_qp* qp, QpAddress peer, const Link& link = {});
void post(ibv_qp* qp, const Work& work, std::span<ibv_sge> list = {});
void post_receive(ibv_qp* qp, ibv_sge where, u64 id = 0);  // to its SRQ, if it has one
std::optional<ibv_wc> poll(ibv_cq* cq);
ibv_wc await(ibv_cq* cq);
ibv_wc await_success(ibv_cq* cq);
void perform(ibv_qp* qp, const Work& work);  // posts it, and awaits its success

}  // namespace uhca::test
