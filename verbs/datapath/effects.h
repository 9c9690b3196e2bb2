// What taking a completion does: it copies a payload that came in the CQE, and frees a place in a
// queue. On a shared CQ, both wait until the CQE is claimed.
#pragma once

#include "verbs/datapath/directory.h"
#include "verbs/datapath/receive_queue.h"

namespace uhca::verbs {

inline constexpr u32 kCqeScatterBytes = 32;

UHCA_INLINE void deliver(const KeyDirectory& keys, KeyDirectory::Place to, const u8* data,
                         u32 length) {
  if (to.backing == KeyDirectory::Backing::kHost) [[likely]] {
    if (length > kCqeScatterBytes) __builtin_unreachable();
    copy_bytes(reinterpret_cast<u8*>(to.address), data, length);
  } else {
    keys.write_elsewhere(to, {data, length});
  }
}

// `mark` is where the request ends or, in an SRQ, the index of its WQE.
UHCA_INLINE void retire(WorkQueue& queue, u64 mark, bool resident) {
  if (queue.kind() == WorkQueue::Kind::kSharedReceive) {
    static_cast<SharedReceiveQueue&>(queue).recycle(mark);
  } else if (resident) [[likely]] {
    queue.retire(mark);
  } else {
    queue.retire_as_guest(mark);
  }
}

// For a poller that has the CQ to itself.
struct ImmediateEffects {
  static constexpr bool has_room() { return true; }
  UHCA_INLINE static void copy(const KeyDirectory& keys, KeyDirectory::Place to, const u8* data,
                               u32 length) {
    deliver(keys, to, data, length);
  }
  UHCA_INLINE static void finish(WorkQueue& queue, u64 mark) { retire(queue, mark, true); }
};

// Those of a single plain completion.
class DeferredEffect {
 public:
  using Payload = std::array<u8, kCqeScatterBytes>;

  UHCA_INLINE explicit DeferredEffect(Payload& payload) : payload_(payload) {}

  UHCA_INLINE void copy(const KeyDirectory& /*keys*/, KeyDirectory::Place to, const u8* data,
                        u32 length) {
    std::memcpy(payload_.data(), data, payload_.size());
    to_ = reinterpret_cast<u8*>(to.address);
    length_ = length;
  }
  UHCA_INLINE void finish(WorkQueue& queue, u64 mark) {
    queue_ = &queue;
    mark_ = mark;
  }

  UHCA_INLINE void apply() const {
    if (length_ > kCqeScatterBytes) __builtin_unreachable();
    copy_bytes(to_, payload_.data(), length_);
    retire(*queue_, mark_, true);
  }

 private:
  Payload& payload_;
  u8* to_ = nullptr;
  u32 length_ = 0;
  WorkQueue* queue_ = nullptr;
  u64 mark_ = 0;
};

class DeferredEffects {
 public:
  static constexpr int kMaxCompletions = 64;

  struct Copy {
    KeyDirectory::Place to;
    u32 length;
    std::array<u8, kCqeScatterBytes> data;
  };
  struct Finish {
    WorkQueue* queue;
    u64 mark;
  };
  struct Storage {
    std::array<Finish, 1 + kMaxCompletions> finishes;  // after one of no queue
    // After has_room() may come a run of plain CQEs with a copy each, or one with a copy per byte.
    std::array<Copy, kMaxCompletions + std::max<u32>(kMaxCompletions, kCqeScatterBytes)> copies;
  };

  UHCA_INLINE explicit DeferredEffects(Storage& storage)
      : storage_(&storage), copy_(storage.copies.data()), finish_(storage.finishes.data()) {
    finish_->queue = nullptr;
  }

  UHCA_INLINE bool has_room() const { return copy_ <= storage_->copies.data() + kMaxCompletions; }

  UHCA_INLINE void copy(const KeyDirectory& /*keys*/, KeyDirectory::Place to, const u8* data,
                        u32 length) {
    Copy& copy = *copy_++;
    copy.to = to;
    copy.length = length;
    std::memcpy(copy.data.data(), data, copy.data.size());
  }

  // In a ring, the end of a later request stands for that of an earlier one.
  UHCA_INLINE void finish(WorkQueue& queue, u64 mark) {
    if (finish_->queue != &queue || queue.kind() == WorkQueue::Kind::kSharedReceive) {
      (++finish_)->queue = &queue;
    }
    finish_->mark = mark;
  }

  UHCA_INLINE void apply(const KeyDirectory& keys, bool resident) const {
    for (const Copy* copy = storage_->copies.data(); copy != copy_; ++copy) {
      deliver(keys, copy->to, copy->data.data(), copy->length);
    }
    for (const Finish* finish = storage_->finishes.data(); finish++ != finish_;) {
      retire(*finish->queue, finish->mark, resident);
    }
  }

 private:
  Storage* storage_;
  Copy* copy_;
  Finish* finish_;
};

}  // namespace uhca::verbs
