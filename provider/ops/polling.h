// ibv_start_poll, ibv_next_poll and ibv_end_poll. The caller is the CQ's resident in between.
#pragma once

#include "provider/ops/handles.h"

namespace uhca::provider {

int next_poll(ibv_cq_ex* base) noexcept;

template <class Doorbell, auto kNextPoll = next_poll>
int start_poll(ibv_cq_ex* base, ibv_poll_cq_attr* attr) noexcept {
  verbs::CompletionQueue& queue = ours(base).object->datapath();
  if (attr->comp_mask != 0) [[unlikely]]
    return errno = EINVAL;
  if (!queue.has_entry() && !queue.failed()) {
    Doorbell::idle(queue.uar());
    return ENOENT;
  }
  queue.residence().enter(queue.alone());
  const int error = kNextPoll(base);
  if (error != 0) [[unlikely]]
    queue.residence().leave();
  return error;
}

}  // namespace uhca::provider
