#include "daemon/ip/frame_queue.h"

namespace uhca::daemon {
namespace {

constexpr u32 kFrameSends = 256;
constexpr u32 kFrameReceives = 512;
// A slot takes memory once it has been filled, and most hosts hear only a few broadcasts.
constexpr u32 kFirstReceives = 48;
constexpr size_t kReceiveBatch = 128;

}  // namespace

Result<std::unique_ptr<FrameQueue>> FrameQueue::create(device::HcaPort port, const Shape& shape,
                                                       Listener listener) {
  std::unique_ptr<FrameQueue> made(new FrameQueue(port, shape, std::move(listener)));
  FrameQueue& queue = *made;
  queue.context_ = TRY(verbs::Context::open(port.hca->host()));
  verbs::Context& context = *queue.context_;
  queue.sends_ = std::min<u32>(kFrameSends, context.limits().max_qp_wr);
  queue.receives_ = std::min<u32>(kFrameReceives, context.limits().max_qp_wr);
  queue.receives_in_use_ = std::min(kFirstReceives, queue.receives_);
  const verbs::QueuePolicy one_thread{.exclusive = true};
  queue.pd_ = TRY(verbs::Pd::create(context));
  queue.slots_ = TRY(hw::DmaBuffer::allocate(
      context.bus(), (queue.sends_ + queue.receives_) * queue.slot_bytes()));
  queue.mr_ = TRY(verbs::Mr::create(*queue.pd_, queue.slots_, IBV_ACCESS_LOCAL_WRITE));
  queue.send_cq_ = TRY(verbs::Cq::create(context, {.entries = queue.sends_, .policy = one_thread}));
  queue.receive_cq_ =
      TRY(verbs::Cq::create(context, {.entries = queue.receives_, .policy = one_thread}));
  queue.qp_ = TRY(verbs::Qp::create(context, {.type = shape.type,
                                              .pd = queue.pd_.get(),
                                              .send_cq = queue.send_cq_.get(),
                                              .receive_cq = queue.receive_cq_.get(),
                                              .capacity = {queue.sends_, queue.receives_, 1, 1},
                                              .policy = one_thread}));
  queue.listener_ = std::make_shared<device::Listener>([&queue] { queue.receive(); });
  port.hca->registry()
      .find({device::ObjectType::kCq, raw(queue.receive_cq_->number())})
      ->listeners.push_back(queue.listener_);
  queue.receive_cq_->arm(false);
  return made;
}

Result<> FrameQueue::reset(const Keys& keys) {
  keys_.reset();
  ++resets_;
  unposted_.clear();
  completed_ = added_;
  TRY(qp_->modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE));
  TRY(qp_->modify(
      {.qp_state = IBV_QPS_INIT,
       .qkey = keys.qkey,
       .pkey_index = keys.pkey_index,
       .port_num = port_.number},
      IBV_QP_STATE | IBV_QP_PORT | (is_datagram() ? IBV_QP_PKEY_INDEX | IBV_QP_QKEY : 0)));
  for (u64 index = 0; index < receives_in_use_; ++index) TRY(post_receive(index));
  TRY(qp_->modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE));
  TRY(qp_->modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | (is_datagram() ? IBV_QP_SQ_PSN : 0)));
  keys_ = keys;
  return {};
}

// An error stops the QP. It keeps its number through a reset, so our neighbours notice nothing.
void FrameQueue::recover(ibv_wc_status cause) {
  if (!keys_ || port_.hca->host().failed()) return;
  const Result<> restarted = reset(Keys(*keys_));
  port_.hca->explain(
      fmt::format("an IP frame on port {} completed with status {}: {}", port_.number, raw(cause),
                  restarted ? "its QP has been restarted" : restarted.error().message));
}

bool FrameQueue::has_room() {
  if (added_ - completed_ > sends_ / 2) reap_sends();
  return added_ - completed_ <= sends_ / 2;
}

std::optional<Bytes> FrameQueue::add(size_t frame_bytes, const Route& route) {
  if (added_ - completed_ == sends_) flush();
  if (added_ - completed_ == sends_ || !keys_ || frame_bytes > frame_in(0).size())
    return std::nullopt;
  // The first slots are the likeliest to be in the cache.
  if (added_ == completed_) next_slot_ = 0;
  const Bytes frame = frame_in(receives_ + next_slot_++ % sends_).first(frame_bytes);
  Unposted& entry = unposted_.emplace_back(
      ibv_send_wr{.wr_id = ++added_, .num_sge = 1, .opcode = IBV_WR_SEND},
      ibv_sge{reinterpret_cast<u64>(frame.data()), static_cast<u32>(frame.size()), mr_->key()},
      route.handle);
  entry.request.wr.ud = {nullptr, raw(route.qp), keys_->qkey};
  return frame;
}

void FrameQueue::flush() {
  // A completion serves only to free slots, and errors come unasked.
  if (!unposted_.empty()) unposted_.back().request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* first = nullptr;
  for (auto entry = unposted_.rbegin(); entry != unposted_.rend(); ++entry) {
    entry->request.sg_list = &entry->buffer;
    entry->request.wr.ud.ah = &entry->handle;
    entry->request.next = std::exchange(first, &entry->request);
  }
  ibv_send_wr* refused = nullptr;
  if (first != nullptr && qp_->post_send(first, &refused) != 0) added_ = refused->wr_id - 1;
  unposted_.clear();
  reap_sends();
}

void FrameQueue::reap_sends() {
  for (ibv_wc wc; send_cq_->poll(1, &wc) > 0; completed_ = wc.wr_id) {
    if (wc.status != IBV_WC_SUCCESS) return recover(wc.status);
  }
}

Result<> FrameQueue::post_receive(u64 slot) {
  const Bytes frame = frame_in(slot);
  ibv_sge buffer{reinterpret_cast<u64>(frame.data() - grh_bytes()),
                 static_cast<u32>(grh_bytes() + frame.size()), mr_->key()};
  ibv_recv_wr request{.wr_id = slot, .sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  const int error = qp_->post_receive(&request, &refused);
  return error == 0 ? Result<>() : fail(error, "port {} cannot post a receive", port_.number);
}

void FrameQueue::repost(std::span<const ibv_wc> taken) {
  for (const ibv_wc& wc : taken) (void)post_receive(wc.wr_id);
  if (taken.size() < receives_in_use_ / 4) return;
  const u32 wanted = std::min(receives_in_use_ * 2, receives_);
  while (receives_in_use_ < wanted) (void)post_receive(receives_in_use_++);
}

// This takes one batch, so that a flood cannot keep the loop. Arming raises the next event at once
// if there are more.
void FrameQueue::receive() {
  receive_cq_->note_event();
  std::array<ibv_wc, kReceiveBatch> batch;
  const auto polled =
      std::span(batch).first(std::max(receive_cq_->poll(batch.size(), batch.data()), 0));
  const auto failed =
      std::ranges::find_if(polled, [](const ibv_wc& wc) { return wc.status != IBV_WC_SUCCESS; });
  if (failed != polled.end()) {
    recover(failed->status);
  } else {
    std::vector<Arrival> arrivals;
    for (const ibv_wc& wc : polled) {
      if (wc.byte_len < grh_bytes() + shape_.header_bytes) continue;
      arrivals.push_back(
          {frame_in(wc.wr_id).first(wc.byte_len - grh_bytes()), Lid{wc.slid}, QpNumber{wc.src_qp}});
    }
    const u32 resets = resets_;
    on_arrival_(arrivals);
    // If the callback met an error, the QP's reset has posted every slot again.
    if (resets_ == resets) repost(polled);
  }
  if (!port_.hca->host().failed()) receive_cq_->arm(false);
}

}  // namespace uhca::daemon
