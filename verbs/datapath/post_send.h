// ibv_post_send: from work requests to WQEs.
#pragma once

#include "verbs/datapath/send_queue.h"

namespace uhca::verbs {

// What is known of a request's data when the code is compiled. All but kAny are one SGE that is not
// empty, in a WQE that needs no small fence, which leaves little to decide. The first two are
// short: their data ends in the block where it starts.
enum class Payload : u8 { kOnePointer, kShortInline, kOneInline, kAny };

inline constexpr int kAnyOpcode = -1;

constexpr bool takes_inline(Transport transport, int opcode) {
  return opcode != kAnyOpcode && operations_of(transport)[opcode].form <= Operation::Form::kWrite;
}

// See WorkQueue::post. A Format with a kOpcode is only given requests that have this opcode.
template <class Doorbell, Transport T, class Sharing, Payload P, int kOpcode = kAnyOpcode>
struct SendFormat {
  using enum Operation::Form;
  static constexpr bool kFences = true;
  static constexpr bool kSimple = P != Payload::kAny;
  static constexpr bool kShort = P < Payload::kOneInline;

  SendQueue& queue;

  UHCA_INLINE static u32 opcode_of(const ibv_send_wr& wr) {
    return kOpcode != kAnyOpcode ? kOpcode : static_cast<int>(wr.opcode);
  }

  // A simple request is an atomic only where its opcode is a constant.
  UHCA_INLINE static bool is_atomic(const Operation& operation) {
    return (!kSimple || kOpcode != kAnyOpcode) && operation.form == kAtomic;
  }

  UHCA_INLINE static bool is_inline(const ibv_send_wr& wr, const Operation& operation) {
    if (kSimple) return P != Payload::kOnePointer;
    return (wr.send_flags & IBV_SEND_INLINE) != 0 && operation.form <= kWrite;
  }

  UHCA_INLINE static u32 header_bytes(const Operation& operation) {
    constexpr u32 kLeast = transport_header_bytes(T);
    if (T == Transport::kUd) return kLeast;
    const u32 bytes = operation.header_bytes;
    if (kSimple && !is_atomic(operation) && bytes - kLeast > kSegmentBytes) __builtin_unreachable();
    return bytes;
  }

  UHCA_INLINE static Cursor short_distance(const Operation& operation) {
    return kOneRequest + header_bytes(operation) / kBlockBytes + 1;
  }

  // Most requests of a chain are as simple as a single one.
  UHCA_INLINE static bool has_one_pointer(const ibv_send_wr& wr, const Operation& operation) {
    return wr.num_sge == 1 && (wr.send_flags & IBV_SEND_INLINE) == 0 && operation.form <= kRead &&
           wr.sg_list->length != 0;
  }
  UHCA_INLINE auto for_one_pointer() const {
    return SendFormat<Doorbell, T, Sharing, Payload::kOnePointer>{queue};
  }

  UHCA_INLINE Cursor measure(const ibv_send_wr& wr) const {
    if (opcode_of(wr) >= kOperations<T>.size()) [[unlikely]]
      return 0;
    if (T == Transport::kUd && wr.wr.ud.ah == nullptr) [[unlikely]]
      return 0;
    const Operation& operation = kOperations<T>[opcode_of(wr)];
    if (kSimple) return measure_simple(wr.sg_list->length, operation);
    if (has_one_pointer(wr, operation)) [[likely]]
      return for_one_pointer().measure_simple(wr.sg_list->length, operation);
    return measure_any(wr, operation);
  }

  // Any queue that has room takes one SGE.
  UHCA_INLINE Cursor measure_simple(u32 length, const Operation& operation) const {
    if (length == 0) [[unlikely]]
      return 0;
    if (P == Payload::kOnePointer) return short_distance(operation);
    const u32 room = kBlockBytes - header_bytes(operation) % kBlockBytes - kInlineHeaderBytes;
    if (kShort && length > std::min(room, kMostShortInline)) return 0;
    if (operation.form > kWrite || length > queue.max_inline()) [[unlikely]]
      return 0;
    return kShort ? short_distance(operation)
                  : send_distance(header_bytes(operation) + inline_segment_bytes(length));
  }

  UHCA_INLINE Cursor measure_any(const ibv_send_wr& wr, const Operation& operation) const {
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

  UHCA_INLINE Written write(const ibv_send_wr& wr, Cursor at) const {
    const Operation& operation = kOperations<T>[opcode_of(wr)];
    if constexpr (!kSimple) {
      if ((at & kFenceNext) == 0 && has_one_pointer(wr, operation)) [[likely]]
        return for_one_pointer().write(wr, at);
      if (T != Transport::kUd && operation.form == kWindow) [[unlikely]]
        return queue.write_window(wr, at);
    }
    u8* const wqe = queue.block(at);
    write_headers(wqe, wr, operation);
    if (!kSimple) queue.write_fence(wqe, at);
    const u32 size = kShort ? write_short(wqe, wr, operation, at) : write_data(wr, operation, at);
    const Cursor end =
        kShort ? advance_unfenced(at, short_distance(operation)) : advance(at, send_distance(size));
    queue.note_request(at, wr.wr_id, end);
    return {end, queue.write_control(wqe, at, operation.opcode, size)};
  }

  UHCA_INLINE void write_headers(u8* wqe, const ibv_send_wr& wr, const Operation& operation) const {
    u32 immediate = 0;
    if (operation.immediate) [[unlikely]] {
      immediate =
          opcode_of(wr) == IBV_WR_SEND_WITH_INV ? big_endian(wr.invalidate_rkey) : wr.imm_data;
    }
    queue.write_flags(wqe, wr.send_flags, immediate);
    if constexpr (T == Transport::kUd) {
      write_datagram_segment(wqe + kSegmentBytes, wr.wr.ud.ah, wr.wr.ud.remote_qpn,
                             wr.wr.ud.remote_qkey);
      return;
    }
    if (T == Transport::kXrc) write_xrc_segment(wqe + kSegmentBytes, wr.qp_type.xrc.remote_srqn);
    u8* remote = wqe + transport_header_bytes(T);
    if (is_atomic(operation)) [[unlikely]] {
      const auto& atomic = wr.wr.atomic;
      const bool swaps = opcode_of(wr) == IBV_WR_ATOMIC_CMP_AND_SWP;
      write_remote_segment(remote, atomic.remote_addr, atomic.rkey);
      write_atomic_segment(remote + kSegmentBytes, swaps ? atomic.swap : atomic.compare_add,
                           swaps ? atomic.compare_add : 0);
    } else if (operation.form != kSend) {
      write_remote_segment(remote, wr.wr.rdma.remote_addr, wr.wr.rdma.rkey);
    }
  }

  // This and write_data() return the size of the whole WQE.
  UHCA_INLINE u32 write_short(u8* wqe, const ibv_send_wr& wr, const Operation& operation,
                              Cursor at) const {
    const u32 header = header_bytes(operation);
    u8* segment = header < kBlockBytes ? wqe + header : queue.block(at + 1) + header % kBlockBytes;
    const ibv_sge sge = *wr.sg_list;
    if (is_inline(wr, operation))
      return header +
             write_short_inline(segment, reinterpret_cast<const u8*>(sge.addr), sge.length);
    write_data_segment(segment, is_atomic(operation) ? kAtomicBytes : sge.length, sge.lkey,
                       sge.addr);
    return header + kSegmentBytes;
  }

  UHCA_INLINE u32 write_data(const ibv_send_wr& wr, const Operation& operation, Cursor at) const {
    WqeWriter wqe(queue.ring(), queue.byte_mask(), at, header_bytes(operation));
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
      return wqe.size();
    }
    for (const ibv_sge sge : sges) {
      const bool result = is_atomic(operation) && sge.length != 0;
      wqe.add_pointer(result ? kAtomicBytes : sge.length, sge.lkey, sge.addr);
    }
    return wqe.size();
  }

  UHCA_INLINE void announce(Written written) const {
    queue.ring_doorbell<Doorbell, Sharing>(written);
  }

  int refuse(const ibv_send_wr& wr) const { return queue.refuse_request(wr); }
};

// Each kind of payload has a function of its own, which saves only the registers that it needs.
// A function passes any request that it cannot handle to a more general one.
template <class Doorbell, Transport T, class Sharing, Payload P, int kOpcode = kAnyOpcode>
[[gnu::noinline]] int post_sends(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  const SendFormat<Doorbell, T, Sharing, P, kOpcode> format{queue};
  if constexpr (P == Payload::kAny) {
    return queue.WorkQueue::post<Sharing>(format, wr, bad_wr);
  } else {
    if constexpr (P == Payload::kOnePointer && takes_inline(T, kOpcode)) {
      if (wr->send_flags & IBV_SEND_INLINE)
        return post_sends<Doorbell, T, Sharing, Payload::kShortInline, kOpcode>(queue, wr, bad_wr);
    }
    if (queue.try_post_one<Sharing>(format, *wr)) [[likely]]
      return 0;
    constexpr Payload kNext = P == Payload::kShortInline ? Payload::kOneInline : Payload::kAny;
    return post_sends<Doorbell, T, Sharing, kNext>(queue, wr, bad_wr);
  }
}

// Returns the table with its entries from kOpcode on.
template <class Doorbell, Transport T, class Sharing, int kOpcode = 0>
constexpr SendPosts send_posts() {
  if constexpr (kOpcode == kOperations<T>.size()) {
    return SendPosts(post_sends<Doorbell, T, Sharing, Payload::kAny>);
  } else {
    SendPosts posts = send_posts<Doorbell, T, Sharing, kOpcode + 1>();
    if constexpr (kOperations<T>[kOpcode].form <= Operation::Form::kAtomic)
      posts.one_sge[kOpcode] = post_sends<Doorbell, T, Sharing, Payload::kOnePointer, kOpcode>;
    return posts;
  }
}

template <class Doorbell, Transport T, class Sharing>
inline constexpr SendPosts kSendPosts = send_posts<Doorbell, T, Sharing>();

}  // namespace uhca::verbs
