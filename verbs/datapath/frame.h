// The send WQE of a raw packet QP: a control segment, an Ethernet segment and the frame's data.
//
// Some cards steer a frame before they have fetched it, and so need its headers in the Ethernet
// segment. The driver copies them there, and the data then starts after them.
#pragma once

#include "verbs/datapath/send_queue.h"

namespace uhca::verbs {

// These are a frame's two addresses, a VLAN tag and its type.
inline constexpr u32 kLinkHeaderBytes = 18;
inline constexpr u32 kFrameHeadersAt = kSegmentBytes + offsetof(mlx5_wqe_eth_seg, inline_hdr_start);

// Returns where the data segments start in a WQE that holds so many bytes of headers.
constexpr u32 frame_data_offset(u32 header_bytes) {
  return align_up(kFrameHeadersAt + header_bytes, kSegmentBytes);
}

// A frame as a program gives it. A Piece is an ibv_sge, or an ibv_data_buf of inline data.
template <class Piece>
class Frame {
 public:
  UHCA_INLINE Frame(const SendQueue& queue, std::span<const Piece> pieces, unsigned flags)
      : queue_(queue), pieces_(pieces), flags_(flags) {
    for (const Piece& piece : pieces) length_ += piece.length;
    header_bytes_ = std::min<u64>(length_, queue.frames().header_bytes);
  }

  UHCA_INLINE bool is_valid() const { return fault() == nullptr && !is_too_long(); }

  // Explains why the frame is not valid, and returns the errno.
  int refuse() const {
    return is_too_long() ? queue_.refuse_inline(length_) : queue_.refuse(EINVAL, fault());
  }

  UHCA_INLINE u32 wqe_bytes() const {
    u32 bytes = frame_data_offset(header_bytes_);
    if (is_inline()) return bytes + inline_segment_bytes(length_ - header_bytes_);
    u64 end = 0;
    for (const Piece& piece : pieces_) {
      end += piece.length;
      if (piece.length != 0 && end > header_bytes_) bytes += kSegmentBytes;
    }
    return bytes;
  }

  // Writes all but the control segment of the WQE at a place in a ring, and returns its size.
  UHCA_INLINE u32 write(u8* ring, u32 byte_mask, Cursor at) const {
    const WqeWriter headers(ring, byte_mask, at, kFrameHeadersAt - kInlineHeaderBytes);
    WqeWriter data(ring, byte_mask, at, frame_data_offset(header_bytes_));
    const u64 checksums =
        (flags_ & IBV_SEND_IP_CSUM) != 0 ? MLX5_ETH_WQE_L3_CSUM | MLX5_ETH_WQE_L4_CSUM : 0;
    write_segment(data.at(kSegmentBytes), checksums << 24, header_bytes_ << 16);
    u32 copied = 0;
    u32 inlined = 0;
    for (const Piece& piece : pieces_) {
      const auto* start = reinterpret_cast<const u8*>(piece.addr);
      const u32 head = std::min<u64>(piece.length, header_bytes_ - copied);
      const u32 rest = piece.length - head;
      if (head != 0) headers.copy_inline(copied, start, head);
      copied += head;
      if (is_inline()) {
        data.copy_inline(inlined, start + head, rest);
        inlined += rest;
      } else if constexpr (kHasKeys) {
        data.add_pointer(rest, piece.lkey, piece.addr + head);
      }
    }
    data.close_inline(inlined);
    return data.size();
  }

 private:
  static constexpr bool kHasKeys = std::is_same_v<Piece, ibv_sge>;

  bool is_inline() const { return !kHasKeys || (flags_ & IBV_SEND_INLINE) != 0; }
  bool is_too_long() const { return is_inline() && length_ > queue_.max_inline(); }

  const char* fault() const {
    if ((flags_ & IBV_SEND_IP_CSUM) != 0 && !queue_.frames().checksums) {
      return "the device does not compute checksums (IBV_SEND_IP_CSUM)";
    }
    if (length_ == 0) return "the frame is empty";
    if (queue_.frames().header_bytes != 0 && length_ < kLinkHeaderBytes) {
      return "this device sends no frame shorter than 18 bytes";
    }
    return nullptr;
  }

  const SendQueue& queue_;
  std::span<const Piece> pieces_;
  unsigned flags_;
  u64 length_ = 0;
  u32 header_bytes_ = 0;
};

// See WorkQueue::post.
template <class Doorbell, class Sharing>
struct FrameFormat {
  static constexpr bool kFences = false;

  SendQueue& queue;

  UHCA_INLINE Frame<ibv_sge> frame_of(const ibv_send_wr& wr) const {
    return {queue, sges_of(wr), wr.send_flags};
  }

  UHCA_INLINE Cursor measure(const ibv_send_wr& wr) const {
    if (wr.opcode != IBV_WR_SEND || !queue.takes_sges(sges_of(wr).size())) [[unlikely]]
      return 0;
    const Frame frame = frame_of(wr);
    return frame.is_valid() ? send_distance(frame.wqe_bytes()) : 0;
  }

  UHCA_INLINE bool has_room(Cursor end) const { return queue.has_room(end); }

  UHCA_INLINE Written write(const ibv_send_wr& wr, Cursor at) const {
    const u32 size = frame_of(wr).write(queue.ring(), queue.byte_mask(), at);
    queue.write_flags(queue.block(at), wr.send_flags, 0);
    const u64 control = queue.write_control(queue.block(at), at, MLX5_OPCODE_SEND, size);
    const Cursor end = advance(at, send_distance(size));
    queue.note_request(at, wr.wr_id, end);
    return {end, control};
  }

  UHCA_INLINE void announce(Written written) const {
    queue.ring_doorbell<Doorbell, Sharing>(written);
  }

  int refuse(const ibv_send_wr& wr) const {
    if (wr.opcode == IBV_WR_SEND && queue.takes_sges(sges_of(wr).size())) {
      if (const Frame frame = frame_of(wr); !frame.is_valid()) return frame.refuse();
    }
    return queue.refuse_request(wr);
  }
};

template <class Doorbell, class Sharing>
int post_frames(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  return queue.WorkQueue::post<Sharing>(FrameFormat<Doorbell, Sharing>{queue}, wr, bad_wr);
}

}  // namespace uhca::verbs
