// ibv_post_send: from work requests to WQEs.
#pragma once

#include "verbs/datapath/send_queue.h"

namespace uhca::verbs {

// What is known of a request's data when the code is compiled. The first two are for sends, writes
// and reads of one SGE that is not empty, which leaves little to decide.
enum class Payload : u8 { kOnePointer, kOneInline, kAny };

// See WorkQueue::post.
template <class Doorbell, Transport T, class Sharing, Payload P>
struct SendFormat {
  using enum Operation::Form;
  static constexpr bool kFences = true;
  static constexpr bool kSimple = P != Payload::kAny;

  SendQueue& queue;

  UHCA_INLINE static bool is_inline(const ibv_send_wr& wr, Operation operation) {
    if (kSimple) return P == Payload::kOneInline;
    return (wr.send_flags & IBV_SEND_INLINE) != 0 && operation.form <= kWrite;
  }

  UHCA_INLINE static u32 header_bytes(Operation operation) {
    if (kSimple && operation.header_bytes - kSegmentBytes > transport_header_bytes(T)) {
      __builtin_unreachable();
    }
    return operation.header_bytes;
  }

  // Most requests of a chain are as simple as a single one.
  UHCA_INLINE static bool has_one_pointer(const ibv_send_wr& wr, Operation operation) {
    return wr.num_sge == 1 && (wr.send_flags & IBV_SEND_INLINE) == 0 && operation.form <= kRead &&
           wr.sg_list->length != 0;
  }
  UHCA_INLINE auto for_one_pointer() const {
    return SendFormat<Doorbell, T, Sharing, Payload::kOnePointer>{queue};
  }

  UHCA_INLINE Cursor measure(const ibv_send_wr& wr) const {
    if (static_cast<u32>(wr.opcode) >= kOperations<T>.size()) [[unlikely]]
      return 0;
    if (T == Transport::kUd && wr.wr.ud.ah == nullptr) [[unlikely]]
      return 0;
    const Operation operation = kOperations<T>[wr.opcode];
    if (kSimple) return measure_simple(wr.sg_list->length, operation);
    if (has_one_pointer(wr, operation)) [[likely]]
      return for_one_pointer().measure_simple(wr.sg_list->length, operation);
    return measure_any(wr, operation);
  }

  UHCA_INLINE Cursor measure_simple(u32 length, Operation operation) const {
    if (length == 0 || !queue.takes_sges(1)) [[unlikely]]
      return 0;
    if constexpr (P == Payload::kOnePointer) {
      return operation.form <= kRead ? send_distance(header_bytes(operation) + kSegmentBytes) : 0;
    }
    if (operation.form > kWrite || length > queue.max_inline()) [[unlikely]]
      return 0;
    return send_distance(header_bytes(operation) + inline_segment_bytes(length));
  }

  UHCA_INLINE Cursor measure_any(const ibv_send_wr& wr, Operation operation) const {
    if (operation.form >= kAtomic) [[unlikely]] {
      if (operation.form == kWindow) return queue.measure_window(wr);
      if (operation.form == kInvalid || wr.num_sge != 1) return 0;
    }
    if (!queue.takes_sges(sges_of(wr).size())) [[unlikely]]
      return 0;
    u64 data = 0;
    if (is_inline(wr, operation)) {
      for (const ibv_sge& sge : sges_of(wr)) data += sge.length;
      if (data > queue.max_inline()) [[unlikely]]
        return 0;
      data = inline_segment_bytes(data);
    } else {
      for (const ibv_sge& sge : sges_of(wr)) data += sge.length != 0 ? kSegmentBytes : 0;
    }
    return send_distance(operation.header_bytes + data);
  }

  UHCA_INLINE bool has_room(Cursor end) const { return queue.has_room(end); }

  UHCA_INLINE Cursor write(const ibv_send_wr& wr, Cursor at) const {
    const Operation operation = kOperations<T>[wr.opcode];
    if constexpr (!kSimple) {
      if (has_one_pointer(wr, operation)) [[likely]]
        return for_one_pointer().write(wr, at);
      if (T != Transport::kUd && operation.form == kWindow) [[unlikely]]
        return queue.write_window(wr, at);
    }
    WqeWriter wqe(queue.ring(), queue.byte_mask(), at, header_bytes(operation));
    write_headers(wqe.first_block(), wr, operation, at);
    write_data(wqe, wr, operation);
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
    if (!kSimple && operation.form == kAtomic) [[unlikely]] {
      const auto& atomic = wr.wr.atomic;
      const bool swaps = wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
      write_remote_segment(remote, atomic.remote_addr, atomic.rkey);
      write_atomic_segment(remote + kSegmentBytes, swaps ? atomic.swap : atomic.compare_add,
                           swaps ? atomic.compare_add : 0);
    } else if (operation.form != kSend) {
      write_remote_segment(remote, wr.wr.rdma.remote_addr, wr.wr.rdma.rkey);
    }
  }

  UHCA_INLINE static void write_data(WqeWriter& wqe, const ibv_send_wr& wr, Operation operation) {
    const std::span<const ibv_sge> sges =
        kSimple ? std::span<const ibv_sge>(wr.sg_list, 1) : sges_of(wr);
    if (is_inline(wr, operation)) {
      u32 total = 0;
      for (const ibv_sge sge : sges) {
        if (kSimple && sge.length == 0) __builtin_unreachable();
        wqe.copy_inline(total, reinterpret_cast<const void*>(sge.addr), sge.length);
        total += sge.length;
      }
      wqe.close_inline(total);
      return;
    }
    for (const ibv_sge sge : sges) {
      if (kSimple && sge.length == 0) __builtin_unreachable();
      const bool result = !kSimple && operation.form == kAtomic && sge.length != 0;
      wqe.add_pointer(result ? kAtomicBytes : sge.length, sge.lkey, sge.addr);
    }
  }

  UHCA_INLINE void announce(Cursor last, Cursor end) const {
    queue.ring_doorbell<Doorbell, Sharing>(last, end);
  }

  int refuse(const ibv_send_wr& wr) const { return queue.refuse_request(wr); }
};

// Each kind of payload has a function of its own, which saves only the registers that it needs.
template <class Doorbell, Transport T, class Sharing, Payload P>
[[gnu::noinline]] int post_sends(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  const SendFormat<Doorbell, T, Sharing, P> format{queue};
  if constexpr (P == Payload::kAny) {
    return queue.WorkQueue::post<Sharing>(format, wr, bad_wr);
  } else {
    if (queue.try_post_one<Sharing>(format, *wr)) [[likely]]
      return 0;
    return post_sends<Doorbell, T, Sharing, Payload::kAny>(queue, wr, bad_wr);
  }
}

template <class Doorbell, Transport T, class Sharing>
int SendQueue::post_as(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  if (wr == nullptr || wr->next != nullptr || wr->num_sge != 1) {
    return post_sends<Doorbell, T, Sharing, Payload::kAny>(queue, wr, bad_wr);
  }
  if (wr->send_flags & IBV_SEND_INLINE) {
    return post_sends<Doorbell, T, Sharing, Payload::kOneInline>(queue, wr, bad_wr);
  }
  return post_sends<Doorbell, T, Sharing, Payload::kOnePointer>(queue, wr, bad_wr);
}

}  // namespace uhca::verbs
