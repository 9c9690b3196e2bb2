#include "verbs/datapath/receive_queue.h"

namespace uhca::verbs {

ReceiveQueue::ReceiveQueue(const WorkQueueLayout& layout)
    : WorkQueue(Kind::kReceive, layout),
      post_(layout.exclusive, post_receives<ReceiveQueue, Shared>,
            post_receives<ReceiveQueue, Exclusive>) {}

SharedReceiveQueue::SharedReceiveQueue(const WorkQueueLayout& layout)
    : WorkQueue(Kind::kSharedReceive, layout),
      post_(layout.exclusive, post_receives<SharedReceiveQueue, Shared>,
            post_receives<SharedReceiveQueue, Exclusive>),
      order_(std::make_unique<std::atomic<u64>[]>(layout.entries)),
      next_place_(layout.entries * kOneRequest) {
  for (u32 index = 0; index < layout.entries; ++index) {
    order_[index] = index * kOneRequest | index;
    slot(index).end = index;  // what a poll hands to recycle()
  }
  accept_posts(true);
}

}  // namespace uhca::verbs
