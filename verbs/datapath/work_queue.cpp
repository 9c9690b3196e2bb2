#include "verbs/datapath/work_queue.h"

#include <cerrno>

namespace uhca::verbs {

WorkQueue::WorkQueue(Kind kind, const WorkQueueLayout& layout)
    : ring_(layout.ring),
      lists_(ring_ + (kind == Kind::kSharedReceive ? sizeof(mlx5_wqe_srq_next_seg) : 0)),
      slots_(std::make_unique<Slot[]>(layout.entries)),
      record_(layout.record),
      mask_(layout.entries - 1),
      byte_mask_((layout.entries << layout.log_stride) - 1),
      stride_(1 << layout.log_stride),
      solitude_(layout.exclusive),
      kind_(kind),
      depth_(layout.depth),
      max_sge_(layout.max_sge),
      notes_(std::make_unique<std::atomic<Cursor>[]>(layout.entries)),
      explainer_(layout.explainer) {}

void WorkQueue::accept_posts(bool accept) {
  window_.store(accept ? depth_ * kOneRequest + kOneRequest / 2 : 0);
  sge_limit_.store(accept && depth() > 0 ? max_sge_ + 1 : 0);
}

void WorkQueue::reset() {
  accept_posts(false);
  head_ = published_ = tail_ = guest_tail_ = 0;
  if (record_ != nullptr) set_record(0);
}

bool WorkQueue::take_note(Cursor start, Cursor& end) {
  std::atomic<Cursor>& note = notes_[start & mask_];
  end = note.load();
  // A note further away than the queue is deep belongs to a later lap: the turn has moved on.
  return end != 0 && end - start < window() && note.compare_exchange_strong(end, 0);
}

// The device orders this read before the WQE's next use, which ThreadSanitizer cannot see.
[[gnu::no_sanitize_thread]] u64 WorkQueue::last_control(Cursor start, Cursor end) const {
  for (Cursor next; (next = slot(start).end.load(std::memory_order_relaxed)) != end;) start = next;
  using Word [[gnu::may_alias]] = u64;
  return *reinterpret_cast<const Word*>(ring_ + (start & mask_) * stride_);
}

void WorkQueue::retire_as_guest(Cursor end) {
  Cursor known = guest_tail_.load();
  while (known - end > head_.load() - end && !guest_tail_.compare_exchange_weak(known, end)) {
  }
}

bool WorkQueue::abandon_oldest(u64& wr_id) {
  const Cursor published = published_.load();
  Cursor oldest = tail_.load();
  if (const Cursor guest = guest_tail_.load(); published - guest < published - oldest) {
    oldest = guest;
  }
  if (static_cast<std::int64_t>(published - oldest) <= 0) return false;
  wr_id = slot(oldest).wr_id.load();
  retire(slot(oldest).end.load());
  return true;
}

int WorkQueue::refuse(int code, std::string_view cause) const {
  static constexpr std::array<std::string_view, 3> kVerbs = {"post_send QP", "post_recv QP",
                                                             "post_srq_recv SRQ"};
  return errno = explainer_->refuse(code, "{} {:#x}: {}", kVerbs[raw(kind_)], number_, cause);
}

int WorkQueue::refuse_sges(std::int64_t count) const {
  if (depth() == 0) {
    return refuse(EINVAL, kind_ == Kind::kSend
                              ? "the QP has no send queue"
                              : "the QP has no receive queue; if it has an SRQ, post to that");
  }
  if (!takes_sges(0)) {
    return refuse(EINVAL, kind_ == Kind::kSend ? "the QP has not reached RTS"
                                               : "the QP is in RESET; move it to INIT first");
  }
  std::array<char, 96> text{};
  fmt::format_to_n(text.data(), text.size() - 1, "{} SGEs are more than the queue's limit of {}",
                   count, max_sge_);
  // These are the numbers that rdma-core's mlx5 provider gives.
  return refuse(kind_ == Kind::kSend ? ENOMEM : EINVAL, text.data());
}

int WorkQueue::refuse_full() const {
  // Some programs post until they are refused, so only the first time is news.
  if (explained_full_.load(std::memory_order_relaxed)) return errno = ENOMEM;
  explained_full_.store(true, std::memory_order_relaxed);
  std::array<char, 160> text{};
  fmt::format_to_n(
      text.data(), text.size() - 1,
      "the queue is full with {} requests; a place is free only once {} is polled", depth(),
      kind_ == Kind::kSend ? "its completion, or a later signalled one," : "its completion");
  return refuse(ENOMEM, text.data());
}

}  // namespace uhca::verbs
