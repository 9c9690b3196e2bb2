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

struct DeferredCopy {
  KeyDirectory::Place to;
  u32 length;
  std::array<u8, kCqeScatterBytes> data;

  UHCA_INLINE void hold(KeyDirectory::Place place, const u8* bytes, u32 size) {
    to = place;
    length = size;
    std::memcpy(data.data(), bytes, kCqeScatterBytes);
  }
  UHCA_INLINE void apply(const KeyDirectory& keys) const { deliver(keys, to, data.data(), length); }
};

// Those of a single completion whose payload, if it has one, goes to a single place.
class DeferredEffect {
 public:
  UHCA_INLINE explicit DeferredEffect(DeferredCopy& storage) : copy_(storage) {}

  UHCA_INLINE void copy(const KeyDirectory& /*keys*/, KeyDirectory::Place to, const u8* data,
                        u32 length) {
    copy_.hold(to, data, length);
    ++copies_;
  }
  UHCA_INLINE void finish(WorkQueue& queue, u64 mark) {
    queue_ = &queue;
    mark_ = mark;
  }

  UHCA_INLINE bool is_whole() const { return copies_ <= 1; }

  UHCA_INLINE void apply(const KeyDirectory& keys) const {
    if (copies_ != 0) copy_.apply(keys);
    retire(*queue_, mark_, true);
  }

 private:
  DeferredCopy& copy_;
  u32 copies_ = 0;
  WorkQueue* queue_ = nullptr;
  u64 mark_ = 0;
};

class DeferredEffects {
 public:
  static constexpr int kMaxCompletions = 64;

  using Copy = DeferredCopy;
  struct Finish {
    WorkQueue* queue;
    u64 mark;
  };
  struct Storage {
    std::array<Finish, kMaxCompletions> finishes;
    std::array<Copy, kMaxCompletions + kCqeScatterBytes> copies;  // a CQE may fill an SGE per byte
  };

  UHCA_INLINE explicit DeferredEffects(Storage& storage)
      : storage_(storage), copy_(storage.copies.data()), finish_(storage.finishes.data()) {}

  UHCA_INLINE bool has_room() const { return copy_ <= storage_.copies.data() + kMaxCompletions; }

  UHCA_INLINE void copy(const KeyDirectory& /*keys*/, KeyDirectory::Place to, const u8* data,
                        u32 length) {
    copy_++->hold(to, data, length);
  }
  UHCA_INLINE void finish(WorkQueue& queue, u64 mark) { *finish_++ = {&queue, mark}; }

  UHCA_INLINE void apply(const KeyDirectory& keys, bool resident) const {
    for (const Copy* copy = storage_.copies.data(); copy != copy_; ++copy) {
      copy->apply(keys);
    }
    for (const Finish* finish = storage_.finishes.data(); finish != finish_; ++finish) {
      retire(*finish->queue, finish->mark, resident);
    }
  }

 private:
  Storage& storage_;
  Copy* copy_;
  Finish* finish_;
};

}  // namespace uhca::verbs
