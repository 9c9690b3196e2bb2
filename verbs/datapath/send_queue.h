// A QP's send queue: its control segments, and its doorbell.
#pragma once

#include "hw/doorbell.h"
#include "verbs/datapath/wqe.h"

namespace uhca::verbs {

enum class Transport : u8 { kRc, kUc, kUd, kXrc, kEthernet, kDc };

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
  if (transport == Transport::kUd || transport == Transport::kDc)
    return kSegmentBytes + sizeof(mlx5_wqe_datagram_seg);
  const bool has_segment = transport == Transport::kXrc || transport == Transport::kEthernet;
  return has_segment ? 2 * kSegmentBytes : kSegmentBytes;
}

using Operations = std::array<Operation, IBV_WR_SEND_WITH_INV + 1>;

constexpr Operations operations_of(Transport transport) {
  using enum Operation::Form;
  const u8 base = transport_header_bytes(transport);
  const u8 remote = base + kSegmentBytes;
  const u8 atomic = remote + kSegmentBytes;
  Operations table;
  table.fill({});  // g++ 12 would zero some of a table that is only value-initialised
  table[IBV_WR_SEND] = {kSend, MLX5_OPCODE_SEND, base};
  if (transport == Transport::kEthernet) return table;
  table[IBV_WR_SEND_WITH_IMM] = {kSend, MLX5_OPCODE_SEND_IMM, base, true};
  if (transport == Transport::kUd) return table;
  table[IBV_WR_SEND_WITH_INV] = {kSend, MLX5_OPCODE_SEND_INVAL, base, true};
  table[IBV_WR_RDMA_WRITE] = {kWrite, MLX5_OPCODE_RDMA_WRITE, remote};
  table[IBV_WR_RDMA_WRITE_WITH_IMM] = {kWrite, MLX5_OPCODE_RDMA_WRITE_IMM, remote, true};
  if (transport != Transport::kDc)
    table[IBV_WR_BIND_MW] = table[IBV_WR_LOCAL_INV] = {kWindow, MLX5_OPCODE_UMR};
  if (transport == Transport::kUc) return table;
  table[IBV_WR_RDMA_READ] = {kRead, MLX5_OPCODE_RDMA_READ, remote};
  table[IBV_WR_ATOMIC_CMP_AND_SWP] = {kAtomic, MLX5_OPCODE_ATOMIC_CS, atomic};
  table[IBV_WR_ATOMIC_FETCH_AND_ADD] = {kAtomic, MLX5_OPCODE_ATOMIC_FA, atomic};
  return table;
}

template <Transport T>
inline constexpr Operations kOperations = operations_of(T);

// What a card asks of the frames of Transport::kEthernet, and what it offers them.
struct FrameOptions {
  u8 header_bytes = 0;  // So many of a frame's first bytes go into its WQE.
  bool checksums = false;
};

struct SendQueueOptions {
  Transport transport = Transport::kRc;
  hw::Uar uar;
  u32 max_inline = 0;
  bool signal_all = false;
  bool windows = false;  // the ring has room for UMR WQEs
  FrameOptions frames;
};

class SendQueue;

// The instances of ibv_post_send for one kind of queue.
struct SendPosts {
  using Post = int(SendQueue&, ibv_send_wr*, ibv_send_wr**) noexcept;

  constexpr explicit SendPosts(Post* for_any) : any(for_any) { one_sge.fill(for_any); }

  UHCA_INLINE int post(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) const {
    if (wr != nullptr && wr->next == nullptr && wr->num_sge == 1 &&
        static_cast<u32>(wr->opcode) < one_sge.size()) [[likely]] {
      return one_sge[wr->opcode](queue, wr, bad_wr);
    }
    return any(queue, wr, bad_wr);
  }

  std::array<Post*, Operations().size()> one_sge{};  // for a single request, by its opcode
  Post* any;
};

class SendQueue : public WorkQueue {
 public:
  SendQueue(const WorkQueueLayout& layout, const SendQueueOptions& options);

  void set_number(u32 number) {
    WorkQueue::set_number(number);
    number_bits_ = u64{number} << 8;
  }

  UHCA_INLINE int post(ibv_send_wr* wr, ibv_send_wr** bad_wr) {
    return posts_.get()->post(*this, wr, bad_wr);
  }

  Transport transport() const { return transport_; }
  u32 max_inline() const { return max_inline_; }
  bool takes_windows() const { return windows_; }
  FrameOptions frames() const { return frames_; }
  const hw::Uar& uar() const { return uar_; }

  UHCA_INLINE u8* block(Cursor at) const {
    return ring() + (static_cast<u32>(at) * kBlockBytes & byte_mask());
  }

  // The second half of a control segment. `immediate` is in wire order.
  UHCA_INLINE void write_flags(u8* wqe, unsigned send_flags, u32 immediate) const {
    const u64 word = control_flags_[send_flags % control_flags_.size()] | join_words(0, immediate);
    std::memcpy(wqe + 8, &word, sizeof word);
  }

  // Adds to those flags the small fence that `at` may ask for. A full fence takes its place.
  UHCA_INLINE static void write_fence(u8* wqe, Cursor at) {
    u8& flags = wqe[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)];
    if ((at & kFenceNext) != 0 && (flags & MLX5_WQE_CTRL_FENCE) == 0) [[unlikely]]
      flags |= MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
  }

  // Writes the first half, and returns it for the doorbell.
  UHCA_INLINE u64 write_control(u8* wqe, Cursor at, u8 opcode, u64 bytes) const {
    const u64 counter_bits = std::rotr(u64{static_cast<u16>(at)}, 64 - 40);
    const u64 control =
        big_endian(counter_bits + (u64{opcode} << 32) + number_bits_ + bytes / kSegmentBytes);
    std::memcpy(wqe, &control, sizeof control);
    return control;
  }

  template <class Doorbell, class Sharing>
  UHCA_INLINE void ring_doorbell(Written written) const {
    set_record(written.end);
    Sharing::at(Step::kPostRecorded);
    hw::order_writes_before_doorbell();
    Doorbell::write64(uar_, hw::kUarSendDoorbell, written.control);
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
  Written write_window(const ibv_send_wr& wr, Cursor at) const;

  [[gnu::cold]] int refuse_request(const ibv_send_wr& wr) const;
  [[gnu::cold]] int refuse_inline(u64 bytes) const;

 private:
  Dispatch<const SendPosts> posts_;
  hw::Uar uar_;
  u64 number_bits_ = 0;  // The QP's number, at its place in the first half of a control segment.
  // The second half in wire order, by IBV_SEND_FENCE, _SIGNALED and _SOLICITED.
  std::array<u64, 8> control_flags_;
  u32 max_inline_;
  Transport transport_;
  bool windows_;
  FrameOptions frames_;
  std::unique_ptr<std::atomic<u8>[]> window_verbs_;
};

UHCA_INLINE std::span<const ibv_sge> sges_of(const auto& wr) {
  return {wr.sg_list, static_cast<u32>(wr.num_sge)};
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
    case Transport::kEthernet:
      return action.template operator()<Transport::kEthernet>();
    case Transport::kDc:
      return action.template operator()<Transport::kDc>();
    default:
      return action.template operator()<Transport::kRc>();
  }
}

}  // namespace uhca::verbs
