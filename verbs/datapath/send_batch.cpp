#include "verbs/datapath/send_batch.h"

#include <cerrno>
#include <utility>

namespace uhca::verbs {

SendBatch::SendBatch(SendQueue& queue) : queue_(queue) {
  wqe_ = WqeWriter(discard_.data(), 0, 0, 0);
  if (queue.exclusive()) return;
  draft_ = std::make_unique_for_overwrite<u8[]>(queue.byte_mask() + 1);
  draft_slots_ = std::make_unique<WorkQueue::Slot[]>(queue.index_mask() + 1);
}

void SendBatch::change_window(const WindowChange& change, u32 key, u64 wr_id, unsigned flags) {
  if (!queue_.takes_windows()) return refuse("send_ops_flags did not ask for memory windows");
  u8* block =
      open(MLX5_OPCODE_UMR, window_wqe_bytes(change.binding), wr_id, flags, big_endian(key));
  if (!is_open()) return;
  write_window_change(wqe_, change, queue_.number());
  close(wqe_, kFenceNext);
  // The signature byte of a draft is free to carry the verb to its place in the ring.
  const ibv_wc_opcode verb = change.binding != nullptr ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV;
  if (in_place_) {
    queue_.note_window_verb(last_, verb);
  } else {
    block[offsetof(mlx5_wqe_ctrl_seg, signature)] = verb;
  }
}

void SendBatch::note_window(Cursor at, u8* wqe) const {
  u8& verb = wqe[offsetof(mlx5_wqe_ctrl_seg, signature)];
  queue_.note_window_verb(at, static_cast<ibv_wc_opcode>(std::exchange(verb, 0)));
}

void SendBatch::abort() {
  opcode_ = kNoWqe;
  wqe_ = WqeWriter(discard_.data(), 0, 0, 0);
  gate_.leave();
}

void SendBatch::refuse(std::string_view cause) {
  if (opcode_ != kFailed) fail(queue_.refuse(EINVAL, cause));
}

void SendBatch::fail(int error) {
  error_ = error;
  opcode_ = kFailed;
  wqe_ = WqeWriter(discard_.data(), 0, 0, 0);
}

bool SendBatch::recover() {
  if (is_open()) close(wqe_);  // a request with no data
  if (opcode_ == kFailed) return false;
  if (!queue_.takes_sges(0)) {
    fail(queue_.refuse_sges(0));
  } else if (!queue_.has_room(next_ + kOneRequest) ||
             next_ - start_ + kOneRequest / 2 > queue_.depth() * kOneRequest) {
    fail(queue_.refuse_full());
  }
  return opcode_ != kFailed;
}

// Another thread has posted since the batch began, so its WQEs get other numbers.
bool SendBatch::claim_elsewhere(Cursor& start, Cursor& end) {
  const Cursor requests = align_down(next_, kOneRequest) - align_down(start_, kOneRequest);
  const u16 blocks = next_ - start_;
  do {
    end = advance(start, requests + blocks + (next_ & kFenceNext));
    if (!queue_.has_room(end)) return false;
  } while (!queue_.claim<Shared>(start, end));

  for (u32 block = 0; block < blocks;) {
    u8* wqe = ring_ + block * kBlockBytes;
    store_be<u16>(wqe + 1, start + block);
    block += blocks_of(wqe);
  }
  u8& flags = ring_[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)];
  if ((start & kFenceNext) != 0 && (flags & MLX5_WQE_CTRL_FENCE) == 0) {
    flags |= MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
  }
  return true;
}

}  // namespace uhca::verbs
