#include "mad/qps/mad_queue.h"

namespace uhca::mad {
namespace {

constexpr size_t kLongestBacklog = 65'536;

}  // namespace

Result<std::unique_ptr<MadQueue>> MadQueue::create(verbs::Pd& pd, const Shape& shape,
                                                   Arrival arrival) {
  verbs::Context& context = pd.context();
  std::unique_ptr<MadQueue> queue(new MadQueue(context.host(), shape, std::move(arrival)));
  const u32 slots = shape.sends + shape.receives;
  const verbs::QueuePolicy one_thread{.exclusive = true};
  queue->slots_ = TRY(hw::DmaBuffer::allocate(context.bus(), slots * sizeof(Slot)));
  queue->mr_ = TRY(verbs::Mr::create(pd, queue->slots_, IBV_ACCESS_LOCAL_WRITE));
  queue->cq_ = TRY(verbs::Cq::create(context, {.entries = slots, .policy = one_thread}));
  queue->qp_ = TRY(verbs::Qp::create(context, {.type = shape.type,
                                               .pd = &pd,
                                               .send_cq = queue->cq_.get(),
                                               .receive_cq = queue->cq_.get(),
                                               .capacity = {shape.sends, shape.receives, 1, 1},
                                               .source_qp1 = shape.type == verbs::QpType::kUd,
                                               .policy = one_thread}));
  TRY(queue->start());
  queue->cq_->arm(false);
  return queue;
}

Result<> MadQueue::start() {
  const u32 qkey = shape_.type == verbs::QpType::kSmi ? 0 : ib::kGsiQkey;
  TRY(qp_->modify({.qp_state = IBV_QPS_INIT,
                   .qkey = qkey,
                   .pkey_index = shape_.pkey_index,
                   .port_num = shape_.port},
                  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
  for (u64 index = 0; index < shape_.receives; ++index) TRY(post_receive(index));
  TRY(qp_->modify({.qp_state = IBV_QPS_RTR}, IBV_QP_STATE));
  return qp_->modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

// An error stops a QP, and a port must not stay deaf. What was under way is lost, as MADs may be.
void MadQueue::restart(ibv_wc_status cause) {
  Result<> restarted = qp_->modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
  completed_ = posted_;
  backlog_.clear();
  if (restarted) restarted = start();
  host_.explain(fmt::format("a MAD on port {} completed with status {}: {}", shape_.port,
                            raw(cause),
                            restarted ? "its QP has been restarted" : restarted.error().message));
}

Result<> MadQueue::post_receive(u64 index) {
  ibv_sge buffer{reinterpret_cast<u64>(&slot(index)), sizeof(Slot), mr_->key()};
  ibv_recv_wr request{.wr_id = index, .sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int error = qp_->post_receive(&request, &refused)) {
    return fail(error, "port {} cannot post a receive for a MAD", shape_.port);
  }
  return {};
}

Result<> MadQueue::post_send(const Outgoing& outgoing) {
  const u64 index = shape_.receives + posted_ % shape_.sends;
  slot(index).mad = outgoing.mad;
  verbs::AddressHandle to = outgoing.to;
  ibv_sge buffer{reinterpret_cast<u64>(&slot(index).mad), ib::kMadBytes, mr_->key()};
  // A completion costs an interrupt, and serves only to free slots. Errors come unasked.
  const bool signaled = (posted_ + 1) % std::max(shape_.sends / 2, 1U) == 0;
  ibv_send_wr request{.wr_id = shape_.receives + posted_,
                      .sg_list = &buffer,
                      .num_sge = 1,
                      .opcode = IBV_WR_SEND,
                      .send_flags = signaled ? unsigned{IBV_SEND_SIGNALED} : 0};
  request.wr.ud = {&to, raw(outgoing.qp), outgoing.qkey};
  ibv_send_wr* refused = nullptr;
  if (const int error = qp_->post_send(&request, &refused)) {
    return fail(error, "port {} cannot post a MAD", shape_.port);
  }
  ++posted_;
  return {};
}

Result<> MadQueue::send(const Outgoing& outgoing) {
  if (backlog_.empty() && posted_ - completed_ < shape_.sends) return post_send(outgoing);
  if (backlog_.size() >= kLongestBacklog) {
    return fail(ENOMEM, "{} MADs wait to leave port {}", kLongestBacklog, shape_.port);
  }
  backlog_.push_back(outgoing);
  return {};
}

void MadQueue::completion_event() {
  cq_->note_event();
  // A completion that arrives between the last poll and the arming raises the next event at once.
  if (drain()) cq_->arm(false);
}

// Takes at most a queue's worth, so that a flood cannot keep the loop. False if the device is dead.
bool MadQueue::drain() {
  std::array<ibv_wc, 16> batch;
  for (u32 taken = 0; taken < shape_.sends + shape_.receives;) {
    const int count = cq_->poll(batch.size(), batch.data());
    if (count <= 0) break;
    taken += count;
    for (const ibv_wc& wc : std::span(batch).first(count)) {
      if (wc.status != IBV_WC_SUCCESS) {
        if (!host_.failed()) restart(wc.status);
        return !host_.failed();
      }
      if (wc.wr_id >= shape_.receives) {
        completed_ = wc.wr_id - shape_.receives + 1;
        continue;
      }
      if (wc.byte_len == sizeof(Slot)) arrival_(wc, slot(wc.wr_id).grh, slot(wc.wr_id).mad);
      static_cast<void>(post_receive(wc.wr_id));  // it has just left room
    }
  }
  for (; !backlog_.empty() && posted_ - completed_ < shape_.sends; backlog_.pop_front()) {
    if (const auto sent = post_send(backlog_.front()); !sent) host_.explain(sent.error().message);
  }
  return true;
}

}  // namespace uhca::mad
