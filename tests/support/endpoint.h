// The tests and the benchmarks make and use their verbs objects through these helpers, which need
// nothing but libibverbs. A helper throws if it fails, unless it returns an errno.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/types.h"

namespace uhca::test {

inline constexpr int kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess;
inline constexpr u32 kQkey = 0x11223344;
inline constexpr u32 kGrhBytes = sizeof(ibv_grh);
inline constexpr std::chrono::milliseconds kPatience{60'000};  // for what must happen
inline constexpr std::chrono::milliseconds kQuiet{50};         // for what must not

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

void require(bool holds, const char* what);
void must(int error, const char* what = "a verb");  // It leaves the error in errno too.

// Each of these returns false if it has waited in vain.
bool eventually(const std::function<bool()>& condition,
                std::chrono::milliseconds patience = kPatience);
bool is_readable(int fd, std::chrono::milliseconds patience = kPatience);

// Anonymous pages.
class Pages {
 public:
  explicit Pages(size_t size);
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ~Pages();

  u8* data() const { return bytes_.data(); }
  Bytes bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

// Bytes that depend on the seed and on their position.
void fill(Bytes bytes, u64 seed);
bool holds(ConstBytes bytes, u64 seed);
using Data = std::vector<u8>;
Data pattern(u64 size, u64 seed = 1);

struct Remote {
  u64 address = 0;
  u32 rkey = 0;

  static Remote of(const ibv_mr& mr) { return {reinterpret_cast<u64>(mr.addr), mr.rkey}; }
  Remote operator+(u64 offset) const { return {address + offset, rkey}; }
};

inline ibv_sge part(const ibv_mr& mr, u64 offset, u64 length) {
  return {reinterpret_cast<u64>(mr.addr) + offset, static_cast<u32>(length), mr.lkey};
}

// On Ethernet the helpers use this entry of the GID table: RoCE v2 over IPv4.
inline constexpr u8 kRoceIndex = 3;

struct QpAddress {
  u16 lid = 0;  // On Ethernet it is the end of the host's IPv4 address, or zero for this host.
  u32 qp = 0;
};

ibv_ah_attr address_for(ibv_context* context, u16 lid);

// The attributes with which a QP is connected.
struct Link {
  ibv_mtu mtu = IBV_MTU_4096;
  u32 psn = 0xffff00;  // about to wrap
  u8 timeout = 17;
  u8 retries = 7;
  u8 rnr_retries = 7;
  u8 rnr_timer = 8;
  u8 reads = 16;  // max_rd_atomic and max_dest_rd_atomic
  u8 service_level = 0;
  unsigned access = kRemoteAccess;  // It counts only for a QP that is still in RESET.
  std::optional<ibv_gid> gid;       // With the peer's GID, the packets have a GRH.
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
  u32 qkey = kQkey;
  u32 xrc_srq = 0;
  const decltype(ibv_send_wr::bind_mw)* binding = nullptr;
};

// The first device, with a PD.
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
  Owned<ibv_qp> create_qp(ibv_qp_init_attr shape) const;  // Either form leaves the QP in INIT.
  Owned<ibv_ah> create_ah(u16 lid) const;
  void close();  // Unlike the destructor, it requires success.

 private:
  Owned<ibv_context> context_{nullptr, ibv_close_device};
  Owned<ibv_pd> pd_{nullptr, ibv_dealloc_pd};
  u16 lid_ = 0;
};

// The attributes and the mask that take a QP to INIT, RTR or RTS.
std::pair<ibv_qp_attr, int> transition(const ibv_qp& qp, ibv_qp_state to, QpAddress peer,
                                       const Link& link = {});
// Takes a QP from RESET or INIT to the state `last`.
void connect(ibv_qp* qp, QpAddress peer, const Link& link = {}, ibv_qp_state last = IBV_QPS_RTS);
int move_to(ibv_qp* qp, ibv_qp_state state);

// A `list` that is not empty takes the place of `work.local`.
int try_post(ibv_qp* qp, const Work& work, std::span<ibv_sge> list = {});
void post(ibv_qp* qp, const Work& work, std::span<ibv_sge> list = {});
void perform(ibv_qp* qp, const Work& work);  // posts it, and awaits its success
int receive(ibv_qp* qp, const std::vector<ibv_sge>& list, u64 id = 1);
int receive(ibv_srq* srq, const std::vector<ibv_sge>& list, u64 id = 1);
void post_receive(ibv_qp* qp, ibv_sge where, u64 id = 0);  // to its SRQ, if it has one

std::optional<ibv_wc> poll(ibv_cq* cq);
ibv_wc await(ibv_cq* cq);
ibv_wc await_status(ibv_cq* cq, ibv_wc_status status);
inline ibv_wc await_success(ibv_cq* cq) { return await_status(cq, IBV_WC_SUCCESS); }
ibv_async_event next_event(ibv_context* context, bool acknowledge = true);

struct Shape {
  u64 bytes = kPageSize;  // With none, the endpoint registers nothing.
  u32 depth = 4;
  u32 completions = depth;
  ibv_qp_type type = IBV_QPT_RC;
};

// A QP with a CQ and registered pages of its own.
struct Endpoint {
  explicit Endpoint(const Device& device, const Shape& shape = {});

  Bytes bytes(u64 offset, u64 length) const { return pages.bytes().subspan(offset, length); }
  u64& word(u64 offset) const { return *reinterpret_cast<u64*>(pages.data() + offset); }
  ibv_sge part(u64 offset, u64 length) const { return test::part(*mr, offset, length); }
  Remote remote() const { return Remote::of(*mr); }

  Pages pages;
  Owned<ibv_mr> mr;
  Owned<ibv_cq> cq;
  Owned<ibv_qp> qp;
};

}  // namespace uhca::test
