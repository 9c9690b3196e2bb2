// A completion queue's life. Polling it is datapath/completion_queue.h.
#pragma once

#include <list>
#include <optional>

#include "verbs/context.h"
#include "verbs/datapath/completion_queue.h"
#include "verbs/datapath/wide_ring.h"

namespace uhca::verbs {

struct CqOptions {
  u32 entries = 0;
  bool ignore_overrun = false;
  bool wide = false;        // Its CQEs have 128 bytes.
  bool timestamps = false;  // Its polls report when each request completed.
  QueuePolicy policy;
};

class Cq : public Usable {
 public:
  static Result<std::unique_ptr<Cq>> create(Context& context, const CqOptions& options);
  Result<> destroy();

  CqNumber number() const { return CqNumber{object_.number()}; }
  u32 capacity() const { return current_->view.size - 1; }
  CompletionQueue& datapath() { return *queue_; }

  UHCA_INLINE int poll(int count, ibv_wc* wc) { return queue_->poll(count, wc); }

  // Asks for one completion event. Call note_event() for each that arrives, before arming again.
  void arm(bool solicited_only) { queue_->arm(solicited_only); }
  void note_event() { queue_->note_event(); }

  Result<> resize(u32 entries);
  Result<> moderate(u32 count, u32 period_us);

  // Drops the unpolled completions of a queue that produces no more. Once it has succeeded, no
  // poll of this CQ is looking at that queue.
  Result<> purge(u32 user_index);

  // From now on the program may poll the ring by itself, so purge() leaves the CQEs where they are.
  void hand_to_program(mlx5dv_cq& out);

 private:
  struct Buffer {
    Ring memory;
    CqRing view;
  };

  Cq(Context& context, RingAllocator* allocator) : context_(context), allocator_(allocator) {}
  Result<Buffer*> prepare_buffer(u32 entries, bool wide = false);
  Result<> replace_ring(const Buffer& next);
  template <class Action>
  Result<> while_frozen(Action action);

  std::optional<CompletionQueue> queue_;
  Context& context_;
  RingAllocator* allocator_;
  std::mutex resize_mutex_;
  std::list<Buffer> buffers_;  // one of each size that the CQ has had
  const Buffer* current_ = nullptr;
  std::optional<WideRing> wide_;
  std::atomic<bool> polled_by_program_ = false;
  RecordPool::Record record_;
  FirmwareObject object_;
};

}  // namespace uhca::verbs
