// The layout of a send WQE, fetching one, and retiring the one at the head of its queue.
#pragma once

#include <optional>

#include "model/transport/rings/completion.h"

namespace uhca::model {

// What a WQE's opcode asks the transport to do.
struct Verb {
  Operation operation;
  Extra extra = Extra::kNone;
};

constexpr std::optional<Verb> verb_of(u8 opcode) {
  switch (opcode) {
    case MLX5_OPCODE_SEND:
      return Verb{Operation::kSend};
    case MLX5_OPCODE_SEND_IMM:
      return Verb{Operation::kSend, Extra::kImmediate};
    case MLX5_OPCODE_SEND_INVAL:
      return Verb{Operation::kSend, Extra::kInvalidate};
    case MLX5_OPCODE_RDMA_WRITE:
      return Verb{Operation::kWrite};
    case MLX5_OPCODE_RDMA_WRITE_IMM:
      return Verb{Operation::kWrite, Extra::kImmediate};
    case MLX5_OPCODE_RDMA_READ:
      return Verb{Operation::kRead};
    case MLX5_OPCODE_ATOMIC_CS:
      return Verb{Operation::kCompareSwap};
    case MLX5_OPCODE_ATOMIC_FA:
      return Verb{Operation::kFetchAdd};
    default:
      return std::nullopt;
  }
}

// The offset of each segment in a WQE. A segment that the WQE lacks takes no room.
struct WqeLayout {
  static constexpr u32 kDestination = sizeof(mlx5_wqe_ctrl_seg);  // UD, DC and XRC have one.
  static constexpr u32 kCompactAddressBytes = 16;  // Such an address vector ends before the GRH.

  constexpr WqeLayout(Transport transport, Operation operation, bool compact = false)
      : remote(kDestination + (has_address(transport)
                                   ? (compact ? kCompactAddressBytes : sizeof(mlx5_wqe_av))
                               : transport == Transport::kXrc ? 16
                                                              : 0)),
        operands(remote + (operation != Operation::kSend ? sizeof(mlx5_wqe_raddr_seg) : 0)),
        data(operands + (is_atomic(operation) ? sizeof(mlx5_wqe_atomic_seg) : 0)) {}

  static constexpr bool has_address(Transport transport) {
    return transport == Transport::kUd || transport == Transport::kDc;
  }

  u32 remote;
  u32 operands;
  u32 data;
};

// The fields of a WQE whose bytes are contiguous. The program may change them at any time, so a
// caller reads a size once, and both checks and uses that value.
struct Wqe {
  const u8* bytes = nullptr;

  template <class Segment>
  UHCA_INLINE const Segment& at(u32 offset) const {
    return *reinterpret_cast<const Segment*>(bytes + offset);
  }

  // Says whether the control segment names this place in this QP's queue.
  UHCA_INLINE bool is_at(u32 qp, u16 counter) const {
    return (load_be<u64>(bytes) & 0x00ffff00'ffffff00) == (u64{counter} << 40 | qp << 8);
  }
  UHCA_INLINE u8 opcode() const { return bytes[3]; }
  UHCA_INLINE u32 size() const { return (bytes[7] & 0x3f) * 16; }
  UHCA_INLINE u16 blocks() const { return (size() + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB; }
  UHCA_INLINE bool signaled() const { return (control().fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0; }
  UHCA_INLINE bool solicited() const { return (control().fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0; }
  UHCA_INLINE bool fenced() const { return (control().fm_ce_se & MLX5_WQE_CTRL_FENCE) != 0; }
  UHCA_INLINE u32 immediate() const { return big_endian(control().imm); }

  // These two are for a WQE that has an address vector.
  bool is_compact() const {
    return (big_endian(at<mlx5_wqe_av>(WqeLayout::kDestination).dqp_dct) & MLX5_EXTENDED_UD_AV) ==
           0;
  }
  mlx5_wqe_av destination() const {
    mlx5_wqe_av vector = at<mlx5_wqe_av>(WqeLayout::kDestination);
    if (is_compact()) {
      std::ranges::fill(writable_bytes_of(vector).subspan(WqeLayout::kCompactAddressBytes), 0);
    }
    return vector;
  }

  // The data, at offset `data`, is a gather list. A length and that many inline bytes may come
  // before it, or in its place.
  UHCA_INLINE u32 first_length(u32 data) const {
    return load_be<u32>(bytes + data) & ~MLX5_INLINE_SEG;
  }
  UHCA_INLINE bool is_inline(u32 data) const {
    return load_be<u32>(bytes + data) != first_length(data);
  }
  // Returns null if the inline bytes overrun the WQE.
  UHCA_INLINE u8* inline_bytes(u32 data, u32 length) const {
    const u32 start = data + sizeof(mlx5_wqe_inl_data_seg);
    return start + length <= size() ? const_cast<u8*>(bytes) + start : nullptr;
  }
  // Returns null unless the inline bytes end in the WQE's last segment.
  UHCA_INLINE u8* sole_inline_bytes(u32 data, u32 length) const {
    const u32 start = data + sizeof(mlx5_wqe_inl_data_seg);
    const u32 padding = size() - start - length;
    return padding < sizeof(mlx5_wqe_data_seg) ? const_cast<u8*>(bytes) + start : nullptr;
  }

 private:
  UHCA_INLINE const mlx5_wqe_ctrl_seg& control() const { return at<mlx5_wqe_ctrl_seg>(0); }
};

// Returns kEmpty if the queue has nothing at `counter`. A WQE that is longer than the ring, or than
// what the doorbell record announces, comes back with a size of zero. It then fails as one block,
// so the head never passes the record.
Step fetch_wqe(Worker& worker, const AdapterState& adapter, const Qp& qp, u16 counter, Wqe& wqe);

// Describes the completion of the WQE at the head.
UHCA_INLINE Cqe send_cqe(const Qp& qp, u32 user_index, Wqe wqe, u32 length, u8 syndrome = 0) {
  return {.op_own = static_cast<u8>((syndrome == 0 ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR) << 4),
          .wqe_opcode = wqe.opcode(),
          .syndrome = syndrome,
          .wqe_counter = qp.send.head,
          .qp = qp.number,
          .user_index = user_index,
          .length = length};
}

// Moves the head past a WQE that has used `packets` PSNs.
UHCA_INLINE void pass_head(SendState& send, u16 blocks, u32 packets) {
  send.head += blocks;
  send.head_psn = psn_add(send.head_psn, packets);
  send.delivered = 0;
}

// Writes the CQE of the WQE at the head, if it asked for one or has a syndrome, and passes it.
Step retire(Worker& worker, AdapterState& adapter, Qp& qp, Wqe wqe, u32 packets, u32 length,
            u8 syndrome = 0);

// The holder of the send queue's claim calls this before it looks at the queue.
inline void follow_epoch(Qp& qp) {
  SendState& send = qp.send;
  const u32 epoch = qp.epoch.load(std::memory_order_acquire);
  if (send.epoch == epoch) [[likely]]
    return;
  send.head = 0;
  send.head_psn = qp.attributes.send_psn;
  send.delivered = 0;
  send.rnr_retries = 0;
  send.waiting_until = 0;
  send.rnr_counted_until = 0;
  send.epoch = epoch;
}

}  // namespace uhca::model
