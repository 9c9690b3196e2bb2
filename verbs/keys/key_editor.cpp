#include "verbs/keys/key_editor.h"

#include <thread>

#include "verbs/queues/qp.h"

namespace uhca::verbs {
namespace {

// What mlx5dv.h does not name.
constexpr u8 kUmrCheckInUse = 1 << 6;
constexpr u64 kUmrMaskPd = 1 << 7;

constexpr std::chrono::seconds kUmrPatience{10};

struct KeyChange {
  u32 key;
  u32 pd;
  u32 access;
  bool change_atomic;
  KeyChange* next = nullptr;
};

// See WorkQueue::post.
template <class Doorbell>
struct KeyChangeFormat {
  SendQueue& queue;

  static Cursor measure(const KeyChange& /*change*/) { return send_distance(kInvalidateBytes); }
  bool has_room(Cursor end) const { return queue.has_room(end); }
  void announce(Written written) const { queue.ring_doorbell<Doorbell, Exclusive>(written); }
  int refuse(const KeyChange& /*change*/) const { return ENOMEM; }

  Written write(const KeyChange& change, Cursor at) const {
    u64 fields = kUmrMaskPd | MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |
                 MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
                 MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE;
    if (change.change_atomic) fields |= MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
    mlx5_wqe_umr_ctrl_seg control{};
    control.flags = kUmrCheckInUse | MLX5_WQE_UMR_CTRL_FLAG_INLINE;
    control.mkey_mask = big_endian(fields);
    mlx5_wqe_mkey_context_seg context{};
    context.access_flags = key_rights(change.access);
    context.qpn_mkey = big_endian(~0xffU | change.key);
    context.flags_pd = big_endian(change.pd);

    const WqeWriter wqe(queue.ring(), queue.byte_mask(), at, kInvalidateBytes);
    write_umr_segments(wqe, control, context);
    queue.write_flags(wqe.first_block(), IBV_SEND_SIGNALED, big_endian(change.key));
    const Cursor end = advance(at, measure(change));
    queue.note_request(at, 0, end);
    return {end, queue.write_control(wqe.first_block(), at, MLX5_OPCODE_UMR, wqe.size())};
  }
};

}  // namespace

class KeyEditor {
 public:
  static Result<std::unique_ptr<KeyEditor>> create(Context& context);
  Result<> apply(KeyChange change);

 private:
  std::unique_ptr<Pd> pd_;
  std::unique_ptr<Cq> cq_;
  std::unique_ptr<Qp> qp_;
};

Result<std::unique_ptr<KeyEditor>> KeyEditor::create(Context& context) {
  auto editor = std::make_unique<KeyEditor>();
  editor->pd_ = TRY(Pd::create(context));
  editor->cq_ = TRY(Cq::create(context, {.entries = 1}));
  editor->qp_ = TRY(Qp::create(context, {.type = QpType::kUmr,
                                         .pd = editor->pd_.get(),
                                         .send_cq = editor->cq_.get(),
                                         .receive_cq = editor->cq_.get(),
                                         .capacity = {.max_send_wr = 1}}));
  TRY(editor->qp_->modify({.qp_state = IBV_QPS_INIT, .port_num = 1},
                          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
  TRY(editor->qp_->modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE));
  TRY(editor->qp_->modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN));
  return editor;
}

Result<> KeyEditor::apply(KeyChange change) {
  SendQueue& queue = qp_->send_queue();
  KeyChange* refused = nullptr;
  hw::with_doorbell(queue.uar(), [&]<class Doorbell>(Doorbell) {
    queue.WorkQueue::post<Exclusive>(KeyChangeFormat<Doorbell>{queue}, &change, &refused);
  });
  const auto deadline = std::chrono::steady_clock::now() + kUmrPatience;
  ibv_wc wc{};
  while (cq_->poll(1, &wc) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      return fail(ETIMEDOUT, "the device did not change the key in {} s", kUmrPatience.count());
    }
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  if (wc.status == IBV_WC_SUCCESS) return {};
  return fail(EIO, "the device refused to change the key, with status {}", raw(wc.status));
}

Result<> edit_key(Context& context, u32 key, u32 pd, u32 access, bool change_atomic) {
  const std::lock_guard lock(context.internal_objects().mutex);
  auto& editor = context.internal_objects().key_editor;
  if (!editor) editor = TRY(KeyEditor::create(context));
  Result<> changed = editor->apply({key, pd, access, change_atomic});
  if (!changed) editor.reset();  // Its QP is in error now, so the next change needs a new one.
  return changed;
}

}  // namespace uhca::verbs
