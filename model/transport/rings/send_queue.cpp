#include "model/transport/rings/send_queue.h"

namespace uhca::model {
namespace {

[[gnu::noinline]] Step complete_head(Worker& worker, AdapterState& adapter, const Qp& qp, Wqe wqe,
                                     u32 length, u8 syndrome) {
  return with_cq(worker, adapter, adapter.cq(qp.config.send_cq), [&](const auto& writer) {
    return writer.add(send_cqe(qp, qp.config.user_index, wqe, length, syndrome));
  });
}

}  // namespace

Step fetch_wqe(Worker& worker, const AdapterState& adapter, const Qp& qp, u16 counter, Wqe& wqe) {
  const AnyRing ring = send_ring(adapter, qp);
  u32 posted = 0;
  STEP(ring.read_counter(worker, posted));
  if (static_cast<u16>(posted) == counter) return Step::kEmpty;
  const Bytes scratch(worker.send_wqe);
  STEP(ring.view(worker, counter, scratch, wqe.bytes));
  const u32 blocks = wqe.blocks();
  const bool wraps = (counter & ring.mask) + blocks > ring.mask + 1;
  if (blocks <= 1) [[likely]]
    return Step::kDone;
  if (blocks > std::min<u32>(static_cast<u16>(posted - counter), ring.mask + 1)) [[unlikely]] {
    std::memmove(scratch.data(), wqe.bytes, MLX5_SEND_WQE_BB);
    scratch[offsetof(mlx5_wqe_ctrl_seg, qpn_ds) + 3] = 0;
    wqe.bytes = scratch.data();
    return Step::kDone;
  }
  if (wqe.bytes != scratch.data() && !wraps) return Step::kDone;

  for (u32 index = 0; index < blocks; ++index) {
    const Bytes block = scratch.subspan(index * MLX5_SEND_WQE_BB, MLX5_SEND_WQE_BB);
    const u8* bytes = nullptr;
    STEP(ring.view(worker, counter + index, block, bytes));
    std::memmove(block.data(), bytes, block.size());
  }
  wqe.bytes = scratch.data();
  return Step::kDone;
}

Step retire(Worker& worker, AdapterState& adapter, Qp& qp, Wqe wqe, u32 packets, u32 length,
            u8 syndrome) {
  // The driver may overwrite the WQE once its CQE is visible.
  const u16 blocks = std::max<u16>(wqe.blocks(), 1);
  if (wqe.signaled() || syndrome != 0)
    STEP(complete_head(worker, adapter, qp, wqe, length, syndrome));
  pass_head(qp.send, blocks, packets);
  return Step::kDone;
}

}  // namespace uhca::model
