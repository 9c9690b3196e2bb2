#include "verbs/datapath/send_batch.h"

#include <cerrno>

#include "verbs/datapath/frame.h"

namespace uhca::verbs {

// Like the ring, the draft has room for `depth` of the largest WQEs. A first one is begun even if
// the depth is zero.
SendBatch::SendBatch(SendQueue& queue, bool raw_wqes)
    : queue_(queue),
      drafts_(std::make_unique_for_overwrite<Draft[]>(queue.index_mask() + 1 +
                                                      kBindBytes / kBlockBytes)),
      unused_(drafts_[0].bytes()),
      latest_(drafts_.get()),
      short_inline_(std::min(queue.max_inline(), kMostShortInline)),
      solitude_(queue.solitude()),
      raw_controls_(raw_wqes ? queue.index_mask() + 1 : 0) {}

// Counts the latest WQE as whole.
void SendBatch::seal() {
  if (data_ != nullptr) close(data_);
  latest_->segments = (std::exchange(end_, nullptr) - latest_->bytes()) / kSegmentBytes;
  distance_ = advance(distance_, latest_->distance());
}

u8* SendBatch::next_place() {
  if (error_ != 0 || unused_ != nullptr) return unused_;
  seal();
  if (distance_ / kOneRequest < queue_.depth()) {
    latest_ += latest_->blocks();
    return latest_->bytes();
  }
  fail(queue_.takes_sges(0) ? queue_.refuse_full() : queue_.refuse_sges(0));
  return nullptr;
}

// A change of window is local, and has no such segment.
void SendBatch::set_xrc_srq(u32 srq) const {
  if (unused_ != nullptr || error_ != 0 || latest_->opcode == MLX5_OPCODE_UMR) return;
  write_xrc_segment(latest_->bytes() + kSegmentBytes, srq);
}

void SendBatch::set_dc_target(const ibv_ah* ah, u32 target, u64 access_key) {
  if (queue_.transport() != Transport::kDc || ah == nullptr)
    return refuse("mlx5dv_wr_set_dc_addr needs a DC initiator and an address handle");
  if (unused_ == nullptr && error_ == 0)
    write_dynamic_segment(latest_->bytes() + kSegmentBytes, ah, target, access_key);
}

void SendBatch::set_pointers(std::span<const ibv_sge> sges) {
  u8* segment = data_;
  if (segment == nullptr) return;
  if (!queue_.takes_sges(sges.size())) return fail(queue_.refuse_sges(sges.size()));
  if (sges.size() > 1 &&
      (latest_->opcode == MLX5_OPCODE_ATOMIC_CS || latest_->opcode == MLX5_OPCODE_ATOMIC_FA)) {
    return refuse("an atomic operation takes exactly one SGE");
  }
  for (const ibv_sge& sge : sges) {
    if (sge.length == 0) continue;  // to the device, that would mean 2 GiB
    write_data_segment(segment, sge.length, sge.lkey, sge.addr);
    segment += kSegmentBytes;
  }
  close(segment);
}

void SendBatch::set_inline(std::span<const ibv_data_buf> buffers) {
  u8* const segment = data_;
  if (segment == nullptr) return;
  if (latest_->opcode >= MLX5_OPCODE_RDMA_READ) {
    return refuse("only a send or an RDMA write takes inline data");
  }
  u32 total = 0;
  for (const ibv_data_buf& buffer : buffers) {
    if (buffer.length > queue_.max_inline() - total) {
      return fail(queue_.refuse_inline(total + buffer.length));
    }
    copy_bytes(segment + kInlineHeaderBytes + total, static_cast<const u8*>(buffer.addr),
               buffer.length);
    total += buffer.length;
  }
  if (total != 0) store_be<u32>(segment, total | MLX5_INLINE_SEG);
  close(segment + inline_segment_bytes(total));
}

void SendBatch::set_long_inline(void* data, size_t length) {
  const ibv_data_buf buffer{data, length};
  set_inline({&buffer, 1});
}

template <class Piece>
void SendBatch::write_frame(std::span<const Piece> pieces) {
  constexpr u32 kNeverWraps = ~0U >> 1;
  if (data_ == nullptr) return;
  // Only the choice of setter says whether the data is inline.
  const Frame frame(queue_, pieces, latest_->send_flags & ~IBV_SEND_INLINE);
  if (!frame.is_valid()) return fail(frame.refuse());
  close(latest() + frame.write(latest(), kNeverWraps, 0));
}

void SendBatch::set_frame(std::span<const ibv_sge> sges) {
  if (data_ != nullptr && !queue_.takes_sges(sges.size())) {
    return fail(queue_.refuse_sges(sges.size()));
  }
  write_frame(sges);
}

void SendBatch::set_frame(std::span<const ibv_data_buf> buffers) { write_frame(buffers); }

void SendBatch::change_window(const WindowChange& change, u32 key, u64 wr_id, unsigned flags) {
  if (!queue_.takes_windows()) return refuse("send_ops_flags did not ask for memory windows");
  u8* wqe = next_place();
  if (wqe == nullptr) return;
  const u32 size = window_wqe_bytes(change.binding);
  open(wqe, MLX5_OPCODE_UMR, size, wr_id, flags, big_endian(key));
  latest_->verb = change.binding != nullptr ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV;
  write_window_change(WqeWriter(wqe, ~0U, 0, size), change, queue_.number());
  close(wqe + size);
}

void SendBatch::add_raw(const u8* wqe, u64 wr_id) {
  if (raw_controls_.empty()) return refuse("send_ops_flags lacks MLX5DV_QP_EX_WITH_RAW_WQE");
  mlx5_wqe_ctrl_seg control;
  std::memcpy(&control, wqe, sizeof control);
  const u32 size = (big_endian(control.qpn_ds) & 0x3f) * kSegmentBytes;
  if (size == 0) return refuse("the WQE's control segment counts no segments");
  if (u64{size} * queue_.depth() > queue_.byte_mask() + 1)
    return refuse("the WQE is larger than the QP's max_send_sge and max_inline_data allow for");
  u8* place = next_place();
  if (place == nullptr) return;
  open(place, kRawDraft, size, wr_id, 0, 0);
  raw_controls_[latest_ - drafts_.get()] = control;
  std::memcpy(place + kSegmentBytes, wqe + kSegmentBytes, size - kSegmentBytes);
  close(place + size);
}

Written SendBatch::write_all(Cursor start) const {
  Written written{start};
  for (const Draft* draft = drafts_.get(); draft <= latest_; draft += draft->blocks()) {
    const Cursor at = written.end;
    if (draft->opcode == MLX5_OPCODE_UMR) {
      queue_.note_window_verb(at, static_cast<ibv_wc_opcode>(draft->verb));
    } else if (!raw_controls_.empty()) {
      queue_.note_window_verb(at, draft->opcode == kRawDraft ? kRawWqeVerb : IBV_WC_SEND);
    }
    for (u32 block = 1; block < draft->blocks(); ++block) {
      std::memcpy(queue_.block(at + block), draft + block, kBlockBytes);
    }
    written = write_first_block(queue_, *draft, draft->size(), at, advance(at, draft->distance()));
    SendQueue::write_fence(queue_.block(at), at);
    if (draft->opcode == kRawDraft) {
      std::memcpy(queue_.block(at), &raw_controls_[draft - drafts_.get()], kSegmentBytes);
      store_be<u16>(queue_.block(at) + 1, at);
      std::memcpy(&written.control, queue_.block(at), sizeof written.control);
    }
  }
  return written;
}

void SendBatch::abort() {
  latest_ = drafts_.get();
  unused_ = latest_->bytes();
  data_ = end_ = nullptr;
  distance_ = 0;
  error_ = 0;
  gate_.leave();
}

void SendBatch::refuse(std::string_view cause) {
  if (error_ == 0) fail(queue_.refuse(EINVAL, cause));
}

void SendBatch::fail(int error) {
  error_ = error;
  unused_ = data_ = end_ = nullptr;
}

}  // namespace uhca::verbs
