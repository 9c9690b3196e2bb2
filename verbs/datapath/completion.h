// From one CQE to an ibv_wc.
//
// On a shared CQ this runs before the CQE is claimed. If another thread takes it first, the CQE
// and its WQE may change underfoot, so every index is masked and every effect is held back.
#pragma once

#include "verbs/datapath/effects.h"
#include "verbs/datapath/send_queue.h"

namespace uhca::verbs {

// A poster may be writing the WQE for its next lap. The claim then fails, and this read is dropped.
[[gnu::no_sanitize_thread]] inline mlx5_wqe_data_seg read_speculatively(const u8* segment) {
  const auto* from = reinterpret_cast<const mlx5_wqe_data_seg*>(segment);
  return {from->byte_count, from->lkey, from->addr};
}

// Copies a CQE's payload to the scatter list that starts `offset` bytes into the queue's ring.
template <class Effects>
ibv_wc_status scatter(const KeyDirectory& keys, const WorkQueue& queue, u32 offset,
                      const mlx5_cqe64& cqe, u32 length, Effects& effects) {
  const u8* data = reinterpret_cast<const u8*>(&cqe);
  if (length > kCqeScatterBytes) [[unlikely]]
    return IBV_WC_LOC_LEN_ERR;
  for (u32 entries = queue.max_sge(); length != 0; --entries, offset += kSegmentBytes) {
    const mlx5_wqe_data_seg entry = read_speculatively(queue.ring() + (offset & queue.byte_mask()));
    const u32 part = std::min(length, big_endian(entry.byte_count));
    if (entries == 0 || part == 0) [[unlikely]]
      return IBV_WC_LOC_LEN_ERR;
    KeyDirectory::Place to;
    if (!keys.translate(big_endian(entry.lkey), big_endian(entry.addr), part, to)) [[unlikely]] {
      return IBV_WC_LOC_PROT_ERR;
    }
    effects.copy(keys, to, data, part);
    data += part;
    length -= part;
  }
  return IBV_WC_SUCCESS;
}

struct CompletionKind {
  ibv_wc_opcode opcode;
  u32 flags;
};

// By the low five bits of the WQE's opcode.
inline constexpr auto kSendCompletions = [] {
  std::array<CompletionKind, 32> table{};
  table[MLX5_OPCODE_SEND] = table[MLX5_OPCODE_SEND_INVAL] = {IBV_WC_SEND};
  table[MLX5_OPCODE_SEND_IMM] = {IBV_WC_SEND, IBV_WC_WITH_IMM};
  table[MLX5_OPCODE_RDMA_WRITE] = {IBV_WC_RDMA_WRITE};
  table[MLX5_OPCODE_RDMA_WRITE_IMM] = {IBV_WC_RDMA_WRITE, IBV_WC_WITH_IMM};
  table[MLX5_OPCODE_RDMA_READ] = {IBV_WC_RDMA_READ};
  table[MLX5_OPCODE_ATOMIC_CS] = {IBV_WC_COMP_SWAP};
  table[MLX5_OPCODE_ATOMIC_FA] = {IBV_WC_FETCH_ADD};
  table[MLX5_OPCODE_UMR % 32] = {IBV_WC_BIND_MW};
  return table;
}();

// By the CQE's opcode.
inline constexpr std::array<CompletionKind, MLX5_CQE_RESP_SEND_INV + 1> kReceiveCompletions = {{
    {},
    {IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM},
    {IBV_WC_RECV, 0},
    {IBV_WC_RECV, IBV_WC_WITH_IMM},
    {IBV_WC_RECV, IBV_WC_WITH_INV},
}};

[[gnu::cold]] void describe_failure(const mlx5_cqe64& cqe, bool receive, ibv_wc& wc);

// Describes any CQE of a raw packet QP's RQ.
void describe_frame(const WorkQueue& queue, const mlx5_cqe64& cqe, u8 op_own, ibv_wc& wc);

UHCA_INLINE void describe_success(const mlx5_cqe64& cqe, const CompletionKind& kind, ibv_wc& wc) {
  wc.status = IBV_WC_SUCCESS;
  wc.opcode = kind.opcode;
  wc.vendor_err = 0;
  wc.byte_len = big_endian(cqe.byte_cnt);
  wc.qp_num = big_endian(cqe.sop_drop_qpn) & 0xffffff;
  wc.wc_flags = kind.flags;
}

UHCA_INLINE const CompletionKind& kind_of_send(const mlx5_cqe64& cqe) {
  return kSendCompletions[(big_endian(cqe.sop_drop_qpn) >> 24) % 32];
}

UHCA_INLINE void describe_receive(const mlx5_cqe64& cqe, u64 op_own, bool scattered, ibv_wc& wc) {
  constexpr u32 kGrhBits = 3 << 28;
  const CompletionKind& kind = kReceiveCompletions[op_own >> 4];
  describe_success(cqe, kind, wc);
  const u32 word = cqe.imm_inval_pkey;
  wc.imm_data = word;
  if (kind.flags == IBV_WC_WITH_INV) [[unlikely]]
    wc.invalidated_rkey = big_endian(word);
  // A payload in the CQE lies where the sender is described, which only a datagram's needs to be.
  if (scattered) {
    wc.src_qp = wc.pkey_index = wc.slid = wc.sl = wc.dlid_path_bits = 0;
    return;
  }
  const u32 source = big_endian(cqe.flags_rqpn);
  wc.wc_flags = kind.flags | ((source & kGrhBits) != 0 ? IBV_WC_GRH : 0);
  wc.pkey_index = big_endian(word);
  wc.src_qp = source & 0xffffff;
  wc.sl = source >> 24 & 0xf;
  wc.slid = big_endian(cqe.slid);
  wc.dlid_path_bits = cqe.ml_path & 0x7f;
}

constexpr bool is_receive(u8 op_own) {
  return op_own >> 4 != MLX5_CQE_REQ && op_own >> 4 != MLX5_CQE_REQ_ERR;
}

// Gives the completion its wr_id, and returns the mark at which the request retires.
UHCA_INLINE u64 read_slot(const WorkQueue& queue, u64 counter, ibv_wc& wc) {
  const WorkQueue::Slot& slot = queue.slot(counter);
  wc.wr_id = slot.wr_id.load(std::memory_order_acquire);
  return slot.end.load(std::memory_order_relaxed);
}

constexpr bool is_good_send(u8 op_own) { return op_own < (MLX5_CQE_REQ + 1) << 4; }
constexpr bool is_good_receive(u8 op_own) {
  return !is_good_send(op_own) && op_own < (MLX5_CQE_RESP_SEND_INV + 1) << 4;
}
constexpr bool is_scattered(u8 op_own) { return (op_own & MLX5_INLINE_SCATTER_32) != 0; }

// Where the receive after this one points, if it has been posted.
[[gnu::no_sanitize_thread]] inline u64 next_buffer(const WorkQueue& queue, u64 counter) {
  const u8* link = queue.scatter_list(counter) - sizeof(mlx5_wqe_srq_next_seg);
  u64 next = counter + 1;
  if (queue.kind() == WorkQueue::Kind::kSharedReceive) [[unlikely]]
    next = big_endian(reinterpret_cast<const mlx5_wqe_srq_next_seg*>(link)->next_wqe_index);
  __builtin_prefetch(&queue.slot(next));
  return big_endian(read_speculatively(queue.scatter_list(next)).addr);
}

inline constexpr u32 kAddressBits = 48;

// A plain completion is a success that takes no loop and no call.
enum class Plain : u8 {
  kSend,       // of a send, a write or a read, with no payload in the CQE
  kReceive,    // of a receive, with no payload in the CQE
  kScattered,  // of a receive whose payload is in the CQE, and fits its first SGE in host memory
};

// Calls `action` with the kind that a CQE has if it is plain, as a compile-time constant. For a CQE
// that cannot be plain, it calls `other`.
template <class Action, class Other>
UHCA_INLINE int with_plain_kind(u8 op_own, Action action, Other other) {
  if (is_good_send(op_own)) {
    if (!is_scattered(op_own)) [[likely]]
      return action.template operator()<Plain::kSend>();
  } else if (is_good_receive(op_own)) [[likely]] {
    return is_scattered(op_own) ? action.template operator()<Plain::kScattered>()
                                : action.template operator()<Plain::kReceive>();
  }
  return other();
}

// False, with no effect, if the completion is not plain. `upcoming`, if given, learns where the
// next scattered payload may go. After a CQE that was withheld, whose payload the poll copied too,
// the bits above kAddressBits say how long that may be.
template <Plain kKind, bool kWasWithheld = false, class Effects>
UHCA_INLINE bool describe_plain(const QueueDirectory& queues, const KeyDirectory& keys,
                                const mlx5_cqe64& cqe, u64 op_own, ibv_wc& wc, Effects& effects,
                                std::atomic<u64>* upcoming = nullptr) {
  if constexpr (kKind == Plain::kSend) {
    const CompletionKind& kind = kind_of_send(cqe);
    if (kind.opcode > IBV_WC_RDMA_READ) [[unlikely]]
      return false;
    describe_success(cqe, kind, wc);
  } else {
    describe_receive(cqe, op_own, kKind == Plain::kScattered, wc);
  }
  WorkQueue* queue = queues.find(big_endian(cqe.srqn_uidx), kKind != Plain::kSend);
  if (queue == nullptr) [[unlikely]]
    return false;
  const u64 counter = big_endian(cqe.wqe_counter);
  const u8* list = queue->scatter_list(counter);
  const u64 mark = read_slot(*queue, counter, wc);
  if constexpr (kKind == Plain::kScattered) {
    const u32 length = wc.byte_len;
    const mlx5_wqe_data_seg first = read_speculatively(list);
    KeyDirectory::Place to;
    if (length - 1 >= kCqeScatterBytes || length > big_endian(first.byte_count) ||
        !keys.translate(big_endian(first.lkey), big_endian(first.addr), length, to) ||
        to.backing != KeyDirectory::Backing::kHost) [[unlikely]] {
      return false;
    }
    effects.copy(keys, to, reinterpret_cast<const u8*>(&cqe), length);
    if (upcoming != nullptr)
      upcoming->store(next_buffer(*queue, counter), std::memory_order_relaxed);
  } else if (kKind == Plain::kReceive && kWasWithheld) {
    upcoming->store(u64{big_endian(cqe.byte_cnt)} << kAddressBits |
                        next_buffer(*queue, counter) % (u64{1} << kAddressBits),
                    std::memory_order_relaxed);
  }
  effects.finish(*queue, mark);
  return true;
}

template <class Effects>
void describe_send(const KeyDirectory& keys, const SendQueue& queue, const mlx5_cqe64& cqe,
                   u8 op_own, ibv_wc& wc, Effects& effects) {
  const u32 counter = big_endian(cqe.wqe_counter);
  describe_success(cqe, kind_of_send(cqe), wc);
  if (wc.opcode < IBV_WC_RDMA_READ) return;
  if (wc.opcode == IBV_WC_BIND_MW) {
    wc.opcode = queue.window_verb(counter);
    return;
  }
  const bool atomic = wc.opcode != IBV_WC_RDMA_READ;
  if (atomic) wc.byte_len = kAtomicBytes;
  if (is_scattered(op_own)) {
    const u32 list = transport_header_bytes(Transport::kRc) + (atomic ? 2 : 1) * kSegmentBytes;
    wc.status = scatter(keys, queue, counter * kBlockBytes + list, cqe, wc.byte_len, effects);
  }
}

template <class Effects>
[[gnu::noinline]] void describe_any(const QueueDirectory& queues, const KeyDirectory& keys,
                                    const mlx5_cqe64& cqe, u8 op_own, ibv_wc& wc,
                                    Effects& effects) {
  WorkQueue* queue = queues.find(big_endian(cqe.srqn_uidx), is_receive(op_own));
  const u32 counter = big_endian(cqe.wqe_counter);
  const bool may_be_raw = queue == nullptr && !is_receive(op_own);
  if (may_be_raw) queue = queues.find_raw_sender(big_endian(cqe.srqn_uidx));
  if (queue != nullptr && is_good_send(op_own)) {
    const auto& sends = static_cast<SendQueue&>(*queue);
    describe_send(keys, sends, cqe, op_own, wc, effects);
    if (may_be_raw && sends.window_verb(counter) == kRawWqeVerb) wc.opcode = kRawWqeVerb;
  } else if (queue != nullptr && is_good_receive(op_own)) {
    describe_receive(cqe, op_own, is_scattered(op_own), wc);
    if (is_scattered(op_own)) {
      const u32 list = queue->scatter_list(counter) - queue->ring();
      wc.status = scatter(keys, *queue, list, cqe, wc.byte_len, effects);
    }
  } else if (queue == nullptr && is_receive(op_own)) {
    queue = queues.find_raw_receiver(big_endian(cqe.srqn_uidx));
    queue != nullptr ? describe_frame(*queue, cqe, op_own, wc) : describe_failure(cqe, true, wc);
  } else {
    describe_failure(cqe, is_receive(op_own), wc);
  }
  if (queue != nullptr) effects.finish(*queue, read_slot(*queue, counter, wc));
}

}  // namespace uhca::verbs
