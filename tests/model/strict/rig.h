// Two connected QPs in one process, which is what each of these programs begins with.
#pragma once

#include "tests/support/endpoint.h"

namespace uhca::test {

inline constexpr u64 kGuilty = 4242;  // A finding must name the request with this wr_id.
inline constexpr u32 kLength = 512;
inline constexpr Shape kRoomy{.bytes = 4 * kPageSize, .depth = 16, .completions = 64};

struct Rig {
  explicit Rig(const Shape& shape = kRoomy, const Link& ours = {}, const Link& theirs = {})
      : a(device, shape), b(device, shape) {
    connect(a.qp.get(), device.address_of(*b.qp), ours);
    connect(b.qp.get(), device.address_of(*a.qp), theirs);
    if (shape.type == IBV_QPT_UD) ah = device.create_ah(device.address_of(*b.qp).lid);
  }

  // These describe a request from `a` to `b`.
  Work send(u64 id = kGuilty) const {
    return {.local = a.part(0, kLength), .remote = {0, b.qp->qp_num}, .id = id, .ah = ah.get()};
  }
  Work access(ibv_wr_opcode opcode, u64 id = kGuilty, u64 offset = 0) const {
    const u32 length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? sizeof(u64) : kLength;
    return {opcode, a.part(offset, length), b.remote() + offset, id};
  }

  void post(const Work& work) const { test::post(a.qp.get(), work); }
  void expect_message() const { post_receive(b.qp.get(), b.part(2 * kPageSize, kPageSize)); }
  // Takes completions of `a`, whether or not they are good.
  void complete(int count = 1) const {
    for (; count > 0; --count) await(a.cq.get());
  }

  Device device;
  Endpoint a;
  Endpoint b;
  Owned<ibv_ah> ah{nullptr, nullptr};
};

inline Shape of_type(ibv_qp_type type) {
  Shape shape = kRoomy;
  shape.type = type;
  return shape;
}

inline Work with_flags(Work work, unsigned flags) {
  work.flags = flags;
  return work;
}

// Does two things in this order if the program is cured, and otherwise in the other.
inline void in_order(bool cured, const std::function<void()>& first,
                     const std::function<void()>& second) {
  (cured ? first : second)();
  (cured ? second : first)();
}

}  // namespace uhca::test
