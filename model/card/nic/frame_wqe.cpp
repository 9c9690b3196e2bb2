#include "model/card/nic/frame_wqe.h"

#include "model/card/nic/offloads.h"
#include "model/memory/buffer.h"
#include "model/network/switching/node.h"

namespace uhca::model {
namespace {

// This segment follows the control segment. It ends with the first bytes of the frame, or a tag.
struct EthernetSegment {
  using FillsTransportChecksum = Field<0x20, 1>;
  using FillsIpChecksum = Field<0x21, 1>;
  using Mss = Field<0x30, 16>;
  using InsertsTag = Field<0x60, 1>;
  using InlineBytes = Field<0x66, 10>;
  using TagIsForService = Field<0x6f, 1>;
  using Tag = Field<0x70, 16>;
  using InlineHeaders = Section<0x70>;
};

constexpr size_t kSegmentAlignment = 16;

Step refuse_wqe(Worker& worker) { return worker.refuse({.cause = Cause::kMalformedWqe}); }

// Appends the bytes of each data segment, which either holds them or points at them.
Step gather_segments(Worker& worker, const Accessor& accessor, ConstBytes segments, u64 longest,
                     Frame& send) {
  while (!segments.empty()) {
    const u32 word = load_be<u32>(segments.data());
    const size_t length = word & ~MLX5_INLINE_SEG;
    const size_t start = send.size();
    const bool is_inline = word != length;
    const size_t taken =
        is_inline ? align_up(sizeof word + length, kSegmentAlignment) : sizeof(mlx5_wqe_data_seg);
    if (taken > segments.size()) return refuse_wqe(worker);
    if (start + length > longest)
      return worker.refuse(
          {.cause = Cause::kTooLong, .address = longest, .length = start + length});
    send.resize(start + length);
    const auto pointer = from_bytes<mlx5_wqe_data_seg>(segments);
    const Buffer from = is_inline ? Buffer::of(segments.data() + sizeof word)
                                  : Buffer{.segments = &pointer, .count = 1, .accessor = accessor};
    STEP(transfer(worker, Buffer::of(send.data()), start, from, 0, length));
    segments = segments.subspan(taken);
  }
  return Step::kDone;
}

// `segments` is all that follows the WQE's control segment.
Step make_frames(Worker& worker, const Accessor& accessor, ConstBytes segments, bool is_large,
                 std::vector<Frame>& frames) {
  using Segment = EthernetSegment;
  const bool inserts_tag = Segment::InsertsTag::get(segments) != 0;
  const size_t inline_bytes = inserts_tag ? 0 : Segment::InlineBytes::get(segments);
  const size_t data = align_up(Segment::InlineHeaders::kBit / 8 + inline_bytes, kSegmentAlignment);
  if (data > segments.size()) return refuse_wqe(worker);
  Frame send = copy_of(Segment::InlineHeaders::of(segments).first(inline_bytes));
  const u64 longest = is_large ? u64{1} << kLogLongestLargeSend : kLongestFrame;
  STEP(gather_segments(worker, accessor, segments.subspan(data), longest, send));
  if (send.size() < EthernetHeader::kUntaggedBytes) return refuse_wqe(worker);

  if (is_large) {
    frames = cut_large_send(send, inline_bytes, Segment::Mss::get(segments));
    if (frames.empty()) return refuse_wqe(worker);
  } else {
    frames.push_back(std::move(send));
  }
  for (Frame& frame : frames) {
    if (is_large || Segment::FillsIpChecksum::get(segments) != 0) fill_ip_checksum(frame);
    if (is_large || Segment::FillsTransportChecksum::get(segments) != 0)
      fill_transport_checksum(frame);
    if (inserts_tag) {
      const bool for_service = Segment::TagIsForService::get(segments) != 0;
      insert_vlan_tag(frame, for_service ? kServiceVlanType : raw(EtherType::kVlan),
                      Segment::Tag::get(segments));
    }
    frame.resize(std::max(frame.size(), kShortestFrameBytes));
  }
  return Step::kDone;
}

}  // namespace

Step take_frames(Worker& worker, AdapterState& adapter, Qp& sq, bool has_tis,
                 std::vector<Frame>& frames) {
  frames.clear();
  Wqe posted;
  STEP(fetch_wqe(worker, adapter, sq, sq.send.head, posted));
  // The program may change the WQE at any time, so all of the checks are made on one copy.
  const std::vector<u8> copy = copy_of(ConstBytes(posted.bytes, posted.size()));
  const Wqe wqe{copy.data()};
  if (copy.empty() || !wqe.is_at(sq.number, sq.send.head)) return refuse_wqe(worker);
  if (wqe.opcode() != MLX5_OPCODE_NOP) {
    const bool is_large = wqe.opcode() == MLX5_OPCODE_TSO;
    if (!has_tis || (!is_large && wqe.opcode() != MLX5_OPCODE_SEND)) return refuse_wqe(worker);
    STEP(make_frames(worker, {&adapter, &sq, sq.config.pd, Right::kLocalRead},
                     ConstBytes(copy).subspan(sizeof(mlx5_wqe_ctrl_seg)), is_large, frames));
  }
  return retire(worker, adapter, sq, wqe, 0, 0);
}

}  // namespace uhca::model
