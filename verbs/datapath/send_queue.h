// ibv_post_send: from work requests to WQEs, a doorbell record and a doorbell.
#pragma once

#include "hw/doorbell.h"
#include "verbs/datapath/wqe.h"

namespace uhca::verbs {

enum class Transport : u8 { kRc, kUc, kUd, kXrc };

// How a transport carries one kind of work request.
struct Operation {
  enum class Form : u8 { kSend, kWrite, kRead, kAtomic, kWindow, kInvalid };

  Form form = Form::kInvalid;
  u8 opcode = 0;
  u8 header_bytes = 0;  // before the data
  bool immediate = false;
};

// The control segment, and the transport's own segment if it has one.
constexpr u32 transport_header_bytes(Transport transport) {
  if (transport == Transport::kUd) return kSegmentBytes + sizeof(mlx5_wqe_datagram_seg);
  return transport == Transport::kXrc ? 2 * kSegmentBytes : kSegmentBytes;
}

using Operations = std::array<Operation, IBV_WR_SEND_WITH_INV + 1>;

constexpr Operations operations_of(Transport transport) {
  using enum Operation::Form;
  const u8 base = transport_header_bytes(transport);
  const u8 remote = base + kSegmentBytes;
  const u8 atomic = remote + kSegmentBytes;
  Operations table{};
  table[IBV_WR_SEND] = {kSend, MLX5_OPCODE_SEND, base};
  table[IBV_WR_SEND_WITH_IMM] = {kSend, MLX5_OPCODE_SEND_IMM, base, true};
  if (transport == Transport::kUd) return table;
  table[IBV_WR_SEND_WITH_INV] = {kSend, MLX5_OPCODE_SEND_INVAL, base, true};
  table[IBV_WR_RDMA_WRITE] = {kWrite, MLX5_OPCODE_RDMA_WRITE, remote};
  table[IBV_WR_RDMA_WRITE_WITH_IMM] = {kWrite, MLX5_OPCODE_RDMA_WRITE_IMM, remote, true};
  table[IBV_WR_BIND_MW] = table[IBV_WR_LOCAL_INV] = {kWindow, MLX5_OPCODE_UMR};
  if (transport == Transport::kUc) return table;
  table[IBV_WR_RDMA_READ] = {kRead, MLX5_OPCODE_RDMA_READ, remote};
  table[IBV_WR_ATOMIC_CMP_AND_SWP] = {kAtomic, MLX5_OPCODE_ATOMIC_CS, atomic};
  table[IBV_WR_ATOMIC_FETCH_AND_ADD] = {kAtomic, MLX5_OPCODE_ATOMIC_FA, atomic};
  return table;
}

template <Transport T>
inline constexpr Operations kOperations = operations_of(T);

struct SendQueueOptions {
  Transport transport = Transport::kRc;
  hw::Uar uar;
  u32 max_inline = 0;
  bool signal_all = false;
  bool windows = false;  // the ring has room for UMR WQEs
};

class SendQueue : public WorkQueue {
 public:
  using Post = int(SendQueue&, ibv_send_wr*, ibv_send_wr**) noexcept;

  SendQueue(const WorkQueueLayout& layout, const SendQueueOptions& options);

  UHCA_INLINE int post(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
    return post_.get()(*this, wr, bad_wr);
  }

  template <class Doorbell, Transport T, class Sharing>
  static int post_as(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept;

  Transport transport() const { return transport_; }
  u32 max_inline() const { return max_inline_; }
  bool takes_windows() const { return windows_; }
  const hw::Uar& uar() const { return uar_; }

  // The second half of a control segment. `immediate` is in wire order.
  UHCA_INLINE void write_flags(u8* wqe, unsigned send_flags, Cursor at, u32 immediate) const {
    static_assert(kFenceNext >> 12 == MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE);
    // A full fence takes the place of a small one.
    const u32 small_fence = (at >> 12) & ~(send_flags << 5) & MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
    store_be<u32>(wqe + 8, control_flags_[send_flags % control_flags_.size()] | small_fence);
    std::memcpy(wqe + 12, &immediate, sizeof immediate);
  }

  // The first half, which is also the value of the doorbell.
  UHCA_INLINE void write_control(u8* wqe, Cursor at, u32 opcode, u32 bytes) const {
    store_be<u32>(wqe, static_cast<u16>(at) << 8 | opcode);
    store_be<u32>(wqe + 4, number() << 8 | bytes / kSegmentBytes);
  }

  template <class Doorbell, class Sharing>
  UHCA_INLINE void ring_doorbell(Cursor last, Cursor end) const {
    // Read it now: once the record is written, the WQE may complete and be overwritten.
    u64 control;
    std::memcpy(&control, ring() + (last * kBlockBytes & byte_mask()), sizeof control);
    set_record(end);
    Sharing::at(Step::kPostRecorded);
    hw::order_writes_before_doorbell();
    Doorbell::write64(uar_, hw::kUarSendDoorbell, control);
  }

  // A CQE says only "UMR", so the queue remembers which verb each of those WQEs stands for.
  void note_window_verb(Cursor at, ibv_wc_opcode verb) const {
    window_verbs_[at & index_mask()].store(verb, std::memory_order_relaxed);
  }
  ibv_wc_opcode window_verb(u32 counter) const {
    return static_cast<ibv_wc_opcode>(
        window_verbs_[counter & index_mask()].load(std::memory_order_relaxed));
  }

  Cursor measure_window(const ibv_send_wr& wr) const;
  Cursor write_window(const ibv_send_wr& wr, Cursor at) const;

  [[gnu::cold]] int refuse_request(const ibv_send_wr& wr) const;
  [[gnu::cold]] int refuse_inline(u64 bytes) const;

 private:
  Dispatch<Post> post_;
  hw::Uar uar_;
  std::array<u8, 8> control_flags_;  // by IBV_SEND_FENCE, _SIGNALED and _SOLICITED
  u32 max_inline_;
  Transport transport_;
  bool windows_;
  std::unique_ptr<std::atomic<u8>[]> window_verbs_;
};

UHCA_INLINE std::span<const ibv_sge> sges_of(const auto& wr) {
  return {wr.sg_list, static_cast<u32>(wr.num_sge)};
}

// See WorkQueue::post. `OneSge` is for a request known to have exactly one.
template <class Doorbell, Transport T, class Sharing, bool OneSge>
struct SendFormat {
  using enum Operation::Form;

  SendQueue& queue;

  UHCA_INLINE static std::span<const ibv_sge> sges(const ibv_send_wr& wr) {
    return OneSge ? std::span<const ibv_sge>(wr.sg_list, 1) : sges_of(wr);
  }

  UHCA_INLINE static bool is_inline(const ibv_send_wr& wr, Operation operation) {
    return (wr.send_flags & IBV_SEND_INLINE) != 0 && operation.form <= kWrite;
  }

  UHCA_INLINE Cursor measure(const ibv_send_wr& wr) const {
    if (static_cast<u32>(wr.opcode) >= kOperations<T>.size()) [[unlikely]]
      return 0;
    const Operation operation = kOperations<T>[wr.opcode];
    if (operation.form >= kAtomic) [[unlikely]] {
      if (operation.form == kWindow) return queue.measure_window(wr);
      if (operation.form == kInvalid || wr.num_sge != 1) return 0;
    }
    if (!queue.takes_sges(sges(wr).size())) [[unlikely]]
      return 0;
    if (T == Transport::kUd && wr.wr.ud.ah == nullptr) [[unlikely]]
      return 0;

    u64 data = 0;
    if (is_inline(wr, operation)) {
      for (const ibv_sge& sge : sges(wr)) data += sge.length;
      if (data > queue.max_inline()) [[unlikely]]
        return 0;
      data = inline_segment_bytes(data);
    } else {
      for (const ibv_sge& sge : sges(wr)) data += sge.length != 0 ? kSegmentBytes : 0;
    }
    return send_distance(operation.header_bytes + data);
  }

  UHCA_INLINE bool has_room(Cursor end) const { return queue.has_room(end); }

  UHCA_INLINE Cursor write(const ibv_send_wr& wr, Cursor at) const {
    const Operation operation = kOperations<T>[wr.opcode];
    if (T != Transport::kUd && operation.form == kWindow) [[unlikely]] {
      return queue.write_window(wr, at);
    }
    WqeWriter wqe(queue.ring(), queue.byte_mask(), at, operation.header_bytes);
    write_headers(wqe.first_block(), wr, operation, at);
    if (is_inline(wr, operation)) {
      u32 total = 0;
      for (const ibv_sge& sge : sges(wr)) {
        wqe.copy_inline(total, reinterpret_cast<const void*>(sge.addr), sge.length);
        total += sge.length;
      }
      wqe.close_inline(total);
    } else {
      for (const ibv_sge& sge : sges(wr)) {
        const bool result = operation.form == kAtomic && sge.length != 0;
        wqe.add_pointer(result ? kAtomicBytes : sge.length, sge.lkey, sge.addr);
      }
    }
    queue.write_control(wqe.first_block(), at, operation.opcode, wqe.size());
    const Cursor end = advance(at, send_distance(wqe.size()));
    queue.note_request(at, wr.wr_id, end);
    return end;
  }

  UHCA_INLINE void write_headers(u8* wqe, const ibv_send_wr& wr, Operation operation,
                                 Cursor at) const {
    u32 immediate = 0;
    if (operation.immediate) [[unlikely]] {
      immediate = wr.opcode == IBV_WR_SEND_WITH_INV ? big_endian(wr.invalidate_rkey) : wr.imm_data;
    }
    queue.write_flags(wqe, wr.send_flags, at, immediate);
    if constexpr (T == Transport::kUd) {
      write_datagram_segment(wqe + kSegmentBytes, wr.wr.ud.ah, wr.wr.ud.remote_qpn,
                             wr.wr.ud.remote_qkey);
      return;
    }
    if (T == Transport::kXrc) write_xrc_segment(wqe + kSegmentBytes, wr.qp_type.xrc.remote_srqn);
    u8* remote = wqe + transport_header_bytes(T);
    if (operation.form == kAtomic) [[unlikely]] {
      const auto& atomic = wr.wr.atomic;
      const bool swaps = wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
      write_remote_segment(remote, atomic.remote_addr, atomic.rkey);
      write_atomic_segment(remote + kSegmentBytes, swaps ? atomic.swap : atomic.compare_add,
                           swaps ? atomic.compare_add : 0);
    } else if (operation.form != kSend) {
      write_remote_segment(remote, wr.wr.rdma.remote_addr, wr.wr.rdma.rkey);
    }
  }

  UHCA_INLINE void announce(Cursor last, Cursor end) const {
    queue.ring_doorbell<Doorbell, Sharing>(last, end);
  }

  int refuse(const ibv_send_wr& wr) const { return queue.refuse_request(wr); }
};

template <class Doorbell, Transport T, class Sharing>
int SendQueue::post_as(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  return queue.WorkQueue::post<Sharing>(SendFormat<Doorbell, T, Sharing, false>{queue}, wr, bad_wr);
}

// Calls `action` with the transport as a compile-time constant.
template <class Action>
decltype(auto) with_transport(Transport transport, Action action) {
  switch (transport) {
    case Transport::kUc:
      return action.template operator()<Transport::kUc>();
    case Transport::kUd:
      return action.template operator()<Transport::kUd>();
    case Transport::kXrc:
      return action.template operator()<Transport::kXrc>();
    default:
      return action.template operator()<Transport::kRc>();
  }
}

}  // namespace uhca::verbs
