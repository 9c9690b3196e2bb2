#include "verbs/datapath/wqe.h"

namespace uhca::verbs {

u8 key_rights(unsigned access) {
  u8 rights = 0;
  if (access & IBV_ACCESS_LOCAL_WRITE) rights |= MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE;
  if (access & IBV_ACCESS_REMOTE_READ) rights |= MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ;
  if (access & IBV_ACCESS_REMOTE_WRITE) rights |= MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE;
  if (access & IBV_ACCESS_REMOTE_ATOMIC) rights |= MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC;
  return rights;
}

void write_umr_segments(const WqeWriter& wqe, const mlx5_wqe_umr_ctrl_seg& control,
                        const mlx5_wqe_mkey_context_seg& key) {
  static_assert(kSegmentBytes + sizeof control == kBlockBytes && sizeof key == kBlockBytes);
  std::memcpy(wqe.at(kSegmentBytes), &control, sizeof control);
  std::memcpy(wqe.at(kBlockBytes), &key, sizeof key);
}

void write_window_change(WqeWriter wqe, const WindowChange& change, u32 qp_number) {
  constexpr u32 kAnyQp = 0xffffff;
  const bool binds = window_wqe_bytes(change.binding) == kBindBytes;
  const bool tied_to_qp = change.type == IBV_MW_TYPE_2;

  mlx5_wqe_umr_ctrl_seg control{};
  mlx5_wqe_mkey_context_seg key{};
  control.flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE | MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET;
  u64 fields = MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY;
  if (tied_to_qp) {
    fields |= MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN;
    control.flags |= binds ? MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE : MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN;
  }
  key.qpn_mkey =
      big_endian((binds && tied_to_qp ? qp_number : kAnyQp) << 8 | (change.new_key & 0xff));

  if (binds) {
    const ibv_mw_bind_info& binding = *change.binding;
    fields |= MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE |
              MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
    key.access_flags = key_rights(binding.mw_access_flags);
    key.start_addr = binding.mw_access_flags & IBV_ACCESS_ZERO_BASED ? 0 : big_endian(binding.addr);
    key.len = big_endian(binding.length);

    // The translation is one entry that points into the region, padded to a block.
    control.klm_octowords = big_endian<u16>(kBlockBytes / kSegmentBytes);
    u8* entries = wqe.at(2 * kBlockBytes);
    std::memset(entries, 0, kBlockBytes);
    write_data_segment(entries, binding.length, binding.mr->lkey, binding.addr);
  } else {
    key.free = MLX5_WQE_MKEY_CONTEXT_FREE;
  }
  control.mkey_mask = big_endian(fields);
  write_umr_segments(wqe, control, key);
}

const char* bind_fault(const ibv_mw* window, const ibv_mw_bind_info& binding) {
  if (window == nullptr) return "the bind names no window";
  if (binding.length == 0) return nullptr;
  if (binding.mr == nullptr) return "the bind names no memory region";
  if (binding.length > kMaxWindowBytes) return "a window covers at most 2 GiB";
  return nullptr;
}

}  // namespace uhca::verbs
