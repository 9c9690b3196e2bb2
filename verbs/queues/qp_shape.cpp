#include "verbs/queues/qp_shape.h"

#include "verbs/datapath/frame.h"

namespace uhca::verbs {
namespace {

Transport transport_of(QpType type) {
  if (is_datagram(type)) return Transport::kUd;
  if (type == QpType::kRawPacket) return Transport::kEthernet;
  if (is_xrc(type)) return Transport::kXrc;
  if (type == QpType::kDci) return Transport::kDc;
  return type == QpType::kUc ? Transport::kUc : Transport::kRc;
}

Result<> check_capacity(std::string_view name, u32 asked, u32 most) {
  if (asked <= most) return {};
  return fail(EINVAL, "{} is at most {}, not {}", name, most, asked);
}

// Every request is given the room of the largest, so that the depth holds for any mix of them.
Result<> shape_send_queue(const Capabilities& caps, const ibv_qp_cap& asked, QpShape& shape) {
  const Operations operations = operations_of(shape.transport);
  const u32 header = shape.transport == Transport::kEthernet
                         ? frame_data_offset(caps.frame_header_bytes)
                         : std::max(operations[IBV_WR_SEND].header_bytes,
                                    operations[IBV_WR_RDMA_WRITE].header_bytes);
  const u32 most_data = caps.max_send_wqe_bytes - header;
  TRY(check_capacity("max_send_wr", asked.max_send_wr, caps.max_send_blocks));
  TRY(check_capacity("max_send_sge", asked.max_send_sge, most_data / kSegmentBytes));
  TRY(check_capacity("max_inline_data", asked.max_inline_data, most_data - kInlineHeaderBytes));

  const u32 sges = std::max(asked.max_send_sge, 1U);
  const u32 largest = align_up(
      std::max({header + sges * kSegmentBytes, header + inline_segment_bytes(asked.max_inline_data),
                operations[IBV_WR_ATOMIC_CMP_AND_SWP].header_bytes + kSegmentBytes,
                shape.windows ? kBindBytes : 0}),
      kBlockBytes);
  const u32 blocks_each = largest / kBlockBytes;
  if (asked.max_send_wr * blocks_each > caps.max_send_blocks) {
    return fail(ENOMEM, "a send queue holds at most {} WQEs of {} bytes, not {}",
                caps.max_send_blocks / blocks_each, largest, asked.max_send_wr);
  }
  shape.send_blocks = std::bit_ceil(asked.max_send_wr * blocks_each);
  shape.capacity.max_send_wr = shape.send_blocks / blocks_each;
  shape.capacity.max_send_sge = sges;
  shape.capacity.max_inline_data = std::min(largest - header, most_data) - kInlineHeaderBytes;
  return {};
}

Result<> shape_receive_queue(const Capabilities& caps, const QpOptions& options, QpShape& shape) {
  const ibv_qp_cap& asked = options.capacity;
  TRY(check_capacity("max_recv_wr", asked.max_recv_wr, caps.device.orig_attr.max_qp_wr));
  TRY(check_capacity("max_recv_sge", asked.max_recv_sge,
                     caps.max_receive_wqe_bytes / kSegmentBytes));
  shape.capacity.max_recv_sge = std::bit_ceil(asked.max_recv_sge);
  shape.receive_stride = shape.capacity.max_recv_sge * kSegmentBytes;
  // The send queue follows, and starts on a block.
  shape.receive_entries =
      std::max(std::bit_ceil(asked.max_recv_wr), kBlockBytes / shape.receive_stride);
  shape.capacity.max_recv_wr = shape.receive_entries;
  // In a ring that is kept full, each post would store to the cache line that the device reads
  // next.
  constexpr u32 kLargestSlackRing = 64 * 1024;
  if (options.spare_receives && 2 * shape.receive_bytes() <= kLargestSlackRing &&
      2 * shape.receive_entries <= static_cast<u32>(caps.device.orig_attr.max_qp_wr)) {
    shape.receive_entries *= 2;
  }
  return {};
}

}  // namespace

Result<QpShape> QpShape::of(const Capabilities& caps, const QpOptions& options) {
  QpShape shape;
  shape.transport = transport_of(options.type);
  shape.windows = options.windows &&
                  operations_of(shape.transport)[IBV_WR_BIND_MW].form == Operation::Form::kWindow &&
                  caps.device.orig_attr.max_mw != 0;
  if (options.type != QpType::kXrcReceive && options.type != QpType::kDct &&
      options.capacity.max_send_wr != 0) {
    TRY(shape_send_queue(caps, options.capacity, shape));
  }
  if (!is_xrc(options.type) && options.srq == nullptr && options.capacity.max_recv_wr != 0) {
    TRY(shape_receive_queue(caps, options, shape));
  }
  return shape;
}

}  // namespace uhca::verbs
