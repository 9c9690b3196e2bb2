// What a program does that builds its own WQEs and reads its own CQEs.
#pragma once

#include <infiniband/mlx5dv.h>

#include <atomic>

#include "base/byte_order.h"
#include "tests/support/fixture.h"

namespace uhca::test {

// A segment of a WQE, as two big-endian words.
using Segment = std::array<u64, 2>;
inline Segment pointer_to(const ibv_sge& sge) {
  return {u64{sge.length} << 32 | sge.lkey, sge.addr};
}
inline Segment remote_at(const Buffer& far) { return {far.address(), u64{far.mr->rkey} << 32}; }

inline void write_segments(u8* to, const std::vector<Segment>& segments) {
  for (size_t i = 0; i < 2 * segments.size(); ++i)
    store_be<u64>(to + 8 * i, segments[i / 2][i % 2]);
}

inline void store_doorbell(void* place, u64 stored) {
  std::atomic_ref(*static_cast<u64*>(place)).store(stored);
}

struct HandSq {
  // Writes a signalled WQE of one block.
  u8* write(u8 opcode, const std::vector<Segment>& segments) {
    last = ring + size_t{posted % blocks} * MLX5_SEND_WQE_BB;
    mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(last), posted++, opcode, 0, number,
                        MLX5_WQE_CTRL_CQ_UPDATE, 1 + segments.size(), 0, 0);
    write_segments(last + sizeof(Segment), segments);
    return last;
  }
  void announce() const { std::atomic_ref(record[MLX5_SND_DBR]).store(big_endian(u32{posted})); }
  void ring_doorbell() const {
    announce();
    store_doorbell(doorbell, big_endian(u64{number} << 8));
  }

  u32 number = 0;
  u8* ring = nullptr;
  u32 blocks = 0;
  u32* record = nullptr;
  void* doorbell = nullptr;
  u16 posted = 0;
  u8* last = nullptr;
};

struct HandCq {
  // Awaits the next CQE.
  mlx5_cqe64 take() {
    auto& cqe = static_cast<mlx5_cqe64*>(cq.buf)[taken % cq.cqe_cnt];
    require(eventually(
                [&] {
                  const u8 last = std::atomic_ref(cqe.op_own).load();
                  return last >> 4 != MLX5_CQE_INVALID && (last & 1) == taken / cq.cqe_cnt % 2;
                },
                std::chrono::seconds(20)),
            "awaiting a CQE");
    const mlx5_cqe64 copy = cqe;
    std::atomic_ref(cq.dbrec[0]).store(big_endian(++taken));
    return copy;
  }
  // Returns the next CQE's syndrome, or zero if it tells of success.
  int outcome() {
    const auto cqe = std::bit_cast<mlx5_err_cqe>(take());
    return cqe.op_own >> 4 >= MLX5_CQE_REQ_ERR ? cqe.syndrome : 0;
  }
  void arm(u32 events_so_far) const {
    const u32 request = events_so_far % 4 << 28 | taken;
    std::atomic_ref(cq.dbrec[1]).store(big_endian(request));
    store_doorbell(static_cast<u8*>(cq.cq_uar) + MLX5_CQ_DOORBELL,
                   big_endian(u64{request} << 32 | cq.cqn));
  }

  mlx5dv_cq cq{};
  u32 taken = 0;
};

}  // namespace uhca::test
