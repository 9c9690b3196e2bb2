#include "verbs/datapath/send_queue.h"

#include <cerrno>

#include "verbs/datapath/frame.h"
#include "verbs/datapath/post_send.h"

namespace uhca::verbs {
namespace {

const ibv_mw_bind_info* binding_of(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_BIND_MW ? &wr.bind_mw.bind_info : nullptr;
}

const char* window_fault(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_BIND_MW ? bind_fault(wr.bind_mw.mw, wr.bind_mw.bind_info) : nullptr;
}

// An ibv_send_wr has no room for a DC target's number and key.
int refuse_post(SendQueue& queue, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  *bad_wr = wr;
  return queue.refuse(EOPNOTSUPP, "a DC initiator takes ibv_wr_* and mlx5dv_wr_set_dc_addr alone");
}

constexpr SendPosts kRefusals(refuse_post);

template <class Doorbell, class Sharing>
constexpr SendPosts kFramePosts(post_frames<Doorbell, Sharing>);

}  // namespace

SendQueue::SendQueue(const WorkQueueLayout& layout, const SendQueueOptions& options)
    : WorkQueue(Kind::kSend, layout),
      uar_(options.uar),
      max_inline_(options.max_inline),
      transport_(options.transport),
      windows_(options.windows),
      frames_(options.frames),
      window_verbs_(std::make_unique<std::atomic<u8>[]>(layout.entries)) {
  for (unsigned flags = 0; flags < control_flags_.size(); ++flags) {
    const bool signalled = options.signal_all || (flags & IBV_SEND_SIGNALED) != 0;
    const u64 bits = (flags & IBV_SEND_FENCE ? MLX5_WQE_CTRL_FENCE : 0) |
                     (signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
                     (flags & IBV_SEND_SOLICITED ? MLX5_WQE_CTRL_SOLICITED : 0);
    control_flags_[flags] = big_endian(bits << 32);
  }
  posts_ = hw::with_doorbell(uar_, [&]<class Doorbell>(Doorbell) {
    return with_transport(transport_, [&]<Transport T>() -> Dispatch<const SendPosts> {
      if constexpr (T == Transport::kEthernet) {
        return {layout.exclusive, &kFramePosts<Doorbell, Shared>,
                &kFramePosts<Doorbell, Exclusive>};
      } else if constexpr (T == Transport::kDc) {
        return {true, &kRefusals, &kRefusals};
      } else {
        return {layout.exclusive, &kSendPosts<Doorbell, T, Shared>,
                &kSendPosts<Doorbell, T, Exclusive>};
      }
    });
  });
}

// What follows a change of key may use the key, so it waits behind a fence.
Cursor SendQueue::measure_window(const ibv_send_wr& wr) const {
  if (!windows_ || !takes_sges(0) || window_fault(wr) != nullptr) return 0;
  return send_distance(window_wqe_bytes(binding_of(wr))) | kFenceNext;
}

Written SendQueue::write_window(const ibv_send_wr& wr, Cursor at) const {
  const ibv_mw_bind_info* binding = binding_of(wr);
  const WqeWriter wqe(ring(), byte_mask(), at, window_wqe_bytes(binding));
  const WindowChange change =
      binding ? WindowChange{wr.bind_mw.mw->type, wr.bind_mw.rkey, binding} : WindowChange{};
  write_window_change(wqe, change, number());
  write_flags(wqe.first_block(), wr.send_flags,
              big_endian(binding ? wr.bind_mw.mw->rkey : wr.invalidate_rkey));
  write_fence(wqe.first_block(), at);
  const u64 control = write_control(wqe.first_block(), at, MLX5_OPCODE_UMR, wqe.size());
  note_window_verb(at, binding ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV);
  const Cursor end = advance(at, send_distance(wqe.size()) | kFenceNext);
  note_request(at, wr.wr_id, end);
  return {end, control};
}

int SendQueue::refuse_request(const ibv_send_wr& wr) const {
  using enum Operation::Form;
  const Operations operations = operations_of(transport_);
  const Operation::Form form =
      static_cast<u32>(wr.opcode) < operations.size() ? operations[wr.opcode].form : kInvalid;
  if (!takes_sges(0)) return refuse_sges(0);
  if (form == kInvalid) return refuse(EINVAL, "the QP's transport does not have this opcode");
  if (form == kWindow) {
    if (!windows_) return refuse(EINVAL, "send_ops_flags did not ask for memory windows");
    const char* fault = window_fault(wr);
    return fault != nullptr ? refuse(EINVAL, fault) : refuse_full();
  }
  if (!takes_sges(sges_of(wr).size())) return refuse_sges(wr.num_sge);
  if (form == kAtomic && wr.num_sge != 1) {
    return refuse(EINVAL, "an atomic operation takes exactly one SGE");
  }
  if (transport_ == Transport::kUd && wr.wr.ud.ah == nullptr) {
    return refuse(EINVAL, "a datagram needs an address handle");
  }
  if ((wr.send_flags & IBV_SEND_INLINE) != 0 && form <= kWrite) {
    u64 bytes = 0;
    for (const ibv_sge& sge : sges_of(wr)) bytes += sge.length;
    if (bytes > max_inline_) return refuse_inline(bytes);
  }
  return refuse_full();
}

int SendQueue::refuse_inline(u64 bytes) const {
  std::array<char, 96> text{};
  fmt::format_to_n(text.data(), text.size() - 1,
                   "{} inline bytes are more than the QP's max_inline_data of {}", bytes,
                   max_inline_);
  return refuse(ENOMEM, text.data());
}

}  // namespace uhca::verbs
