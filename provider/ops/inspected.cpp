// The datapath's verbs under --strict. Each does its ordinary work, and tells the inspector.
#include "provider/ops/polling.h"

namespace uhca::provider {
namespace {

StrictContext& strict_of(ibv_context* context) { return *Session::of(context).strict(); }

// Runs `post`, and tells of the requests that it has added to the QP's send queue.
template <class Post>
int inspect_sends(ibv_qp* qp, Post post) {
  StrictContext& strict = strict_of(qp->context);
  const verbs::SendQueue& queue = ours(qp).object->send_queue();
  const auto turn = strict.take_turn();
  const hw::CallSite site = strict.site_of_post();
  verbs::Cursor start = queue.head();
  const int error = post();
  for (const verbs::Cursor last_end = queue.head(); start != last_end;) {
    const verbs::WorkQueue::Slot& slot = queue.slot(start);
    strict.inspector().posted_send(QpNumber{qp->qp_num}, start, slot.end, slot.wr_id, site);
    start = slot.end;
  }
  return error;
}

void note_inline(ibv_qp* qp, u64 wr_id, const void* data, size_t length) {
  strict_of(qp->context)
      .inspector()
      .inlining(QpNumber{qp->qp_num}, wr_id, {static_cast<const u8*>(data), length});
}

void set_inline_frame(ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
  for (const ibv_data_buf& each : std::span(buffers, count))
    note_inline(&qp->qp_base, qp->wr_id, each.addr, each.length);
  ours(qp).batch->set_frame(std::span(buffers, count));
}

bool is_inline(const ibv_send_wr& wr) {
  return (wr.send_flags & IBV_SEND_INLINE) != 0 && wr.opcode != IBV_WR_RDMA_READ &&
         wr.opcode != IBV_WR_ATOMIC_CMP_AND_SWP && wr.opcode != IBV_WR_ATOMIC_FETCH_AND_ADD &&
         wr.opcode != IBV_WR_BIND_MW && wr.opcode != IBV_WR_LOCAL_INV;
}

// A chain is posted a request at a time, so that each is judged by those before it.
int inspected_post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad_wr) noexcept {
  StrictContext& strict = strict_of(qp->context);
  const auto turn = strict.take_turn();
  for (ibv_send_wr* wr = first; wr != nullptr; wr = wr->next) {
    ibv_send_wr alone = *wr;
    alone.next = nullptr;
    if (const int error = inspect_sends(qp, [&] {
          const int refusal = ours(qp).object->post_send(&alone, bad_wr);
          if (refusal != 0 || !is_inline(alone)) return refusal;
          for (const ibv_sge& sge : verbs::sges_of(alone))
            note_inline(qp, alone.wr_id, reinterpret_cast<const void*>(sge.addr), sge.length);
          return 0;
        })) {
      *bad_wr = wr;
      return error;
    }
  }
  return 0;
}

int inspected_bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) noexcept {
  return inspect_sends(qp, [&] { return bind_mw(qp, mw, bind); });
}

// `counter_at(cursor)` gives the WQE counter of the request that was posted there.
template <class Queue, class CounterAt>
int inspect_receives(ibv_context* context, hw::ReceiveQueueId id, Queue& queue, ibv_recv_wr* wr,
                     ibv_recv_wr** bad_wr, CounterAt counter_at) {
  StrictContext& strict = strict_of(context);
  const auto turn = strict.take_turn();
  const hw::CallSite site = strict.site_of_post();
  verbs::Cursor at = queue.head();
  const int error = queue.post(wr, bad_wr);
  for (; at != queue.head(); at = verbs::advance(at, verbs::kOneRequest + 1), wr = wr->next)
    strict.inspector().posted_receive(id, counter_at(at), *wr, site);
  return error;
}

int inspected_post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  return inspect_receives(qp->context, {false, qp->qp_num}, ours(qp).object->receive_queue(), wr,
                          bad_wr, [](verbs::Cursor at) { return static_cast<u16>(at); });
}

int inspected_post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  verbs::SharedReceiveQueue& queue = ours(srq).object->datapath();
  return inspect_receives(srq->context, {true, raw(ours(srq).object->number())}, queue, wr, bad_wr,
                          [&](verbs::Cursor at) { return queue.index_at(at); });
}

// The CQE of a frame has a flow's tag where others have their QP's number.
void name_raw_packet_qp(ibv_context* context, mlx5_cqe64& cqe) {
  const verbs::QueueDirectory& queues = Session::of(context).context().queues();
  if (const verbs::WorkQueue* queue = queues.find_raw_receiver(big_endian(cqe.srqn_uidx)))
    cqe.sop_drop_qpn = big_endian(queue->number());
}

// Has `take` poll for one completion, unless the card is not to show that yet. It returns null if
// it finds none.
template <class Take>
bool inspect_completion(CqHandle& cq, Take take) {
  const verbs::CompletionQueue& queue = cq.object->datapath();
  if (!queue.has_entry()) return queue.failed() && take() != nullptr;
  StrictContext& strict = strict_of(cq.context);
  const auto turn = strict.take_turn();
  std::optional<mlx5_cqe64> cqe = queue.peek();
  if (cqe) name_raw_packet_qp(cq.context, *cqe);
  // An event promises its completions, so only a CQ with no channel may keep them back.
  if (!cqe || (cq.channel == nullptr &&
               cq.polls_missed++ < strict.inspector().polls_to_miss(*cqe, cq.completions))) {
    return false;
  }
  const ibv_wc* wc = take();
  if (wc == nullptr) return false;
  cq.polls_missed = 0;
  ++cq.completions;
  strict.inspector().polled(*cqe, wc->wr_id);
  return true;
}

int inspected_poll_cq(ibv_cq* base, int count, ibv_wc* wc) noexcept {
  CqHandle& cq = ours(base);
  strict_of(base->context).inspector().polling(ours(base).object->number());
  int taken = 0;
  const auto take = [&] { return cq.object->poll(1, wc + taken) == 1 ? wc + taken : nullptr; };
  while (taken < count && inspect_completion(cq, take)) ++taken;
  if (taken == 0) hw::TrappedDoorbell::idle(cq.object->datapath().uar());
  return taken;
}

int inspected_next_poll(ibv_cq_ex* base) noexcept {
  CqHandle& cq = ours(base);
  const auto take = [&] { return next_poll(base) == 0 ? &cq.current : nullptr; };
  return inspect_completion(cq, take) ? 0 : ENOENT;
}

}  // namespace

void inspect_polling(CqHandle& cq) {
  cq.next_poll = inspected_next_poll;
  cq.start_poll = [](ibv_cq_ex* base, ibv_poll_cq_attr* attr) noexcept {
    strict_of(base->context).inspector().polling(ours(base).object->number());
    return start_poll<hw::TrappedDoorbell, inspected_next_poll>(base, attr);
  };
}

void inspect_work_requests(QpHandle& handle) {
  handle.wr_complete = [](ibv_qp_ex* qp) {
    return inspect_sends(&qp->qp_base,
                         [&] { return ours(qp).batch->complete<hw::TrappedDoorbell>(); });
  };
  if (handle.object->type() == verbs::QpType::kRawPacket) {
    handle.wr_set_inline_data_list = set_inline_frame;
    handle.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
      const ibv_data_buf buffer{address, length};
      set_inline_frame(qp, 1, &buffer);
    };
    return;
  }
  handle.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    for (const ibv_data_buf& each : std::span(buffers, count))
      note_inline(&qp->qp_base, qp->wr_id, each.addr, each.length);
    ours(qp).batch->set_inline({buffers, count});
  };
  handle.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    note_inline(&qp->qp_base, qp->wr_id, address, length);
    ours(qp).batch->set_inline(address, length);
  };
}

abi::Ops inspected_ops() {
  return {{"post_send", inspected_post_send},
          {"bind_mw", inspected_bind_mw},
          {"post_recv", inspected_post_recv},
          {"post_srq_recv", inspected_post_srq_recv},
          {"poll_cq", inspected_poll_cq}};
}

}  // namespace uhca::provider
