// What a poll looks up by number: the queues behind a user index, and the memory behind a local
// key. Pollers read without a lock, so entries are atomic and stay where they are.
#pragma once

#include <mutex>
#include <vector>

#include "base/result.h"
#include "hw/bus.h"
#include "verbs/datapath/work_queue.h"

namespace uhca::verbs {

class CompletionQueue;

// The device copies a QP's or an XRC SRQ's user index into each of its CQEs.
class QueueDirectory {
 public:
  static constexpr u32 kCapacity = 1 << 18;

  struct Side {
    WorkQueue* queue = nullptr;
    const CompletionQueue* cq = nullptr;
  };

  QueueDirectory();

  Result<u32> add(Side send, Side receive, bool raw_wqes = false);
  void hide(u32 user_index);
  void remove(u32 user_index);  // once no CQ holds a CQE with this index

  UHCA_INLINE WorkQueue* find(u32 user_index, bool receive) const {
    return std::atomic_ref(entries_[user_index % kCapacity].queues[receive])
        .load(std::memory_order_acquire);
  }

  // The RQ of a raw packet QP has an index of its own, and stands on that entry's send side. A poll
  // therefore finds no queue for its CQEs at first, and other queues' polls need no test for them.
  WorkQueue* find_raw_receiver(u32 user_index) const {
    WorkQueue* queue = find(user_index, false);
    return queue != nullptr && queue->kind() == WorkQueue::Kind::kReceive ? queue : nullptr;
  }

  // In the same way, a send queue that takes WQEs built by the program stands in a second table.
  WorkQueue* find_raw_sender(u32 user_index) const {
    return std::atomic_ref(entries_[kCapacity + user_index % kCapacity].queues[0]).load();
  }

  // Calls `visit` for the queues that complete to `cq`, for as long as it returns true.
  template <class Visit>
  void for_each(const CompletionQueue* cq, Visit visit) const {
    for (u32 index = 0; index < used_.load(); ++index) {
      for (const bool receive : {false, true}) {
        if (std::atomic_ref(entries_[index].cqs[receive]).load() != cq) continue;
        WorkQueue* queue = find(index, receive);
        if (queue == nullptr && !receive) queue = find_raw_sender(index);
        if (queue != nullptr && std::atomic_ref(entries_[index].cqs[receive]).load() == cq &&
            !visit(*queue)) {
          return;
        }
      }
    }
  }

 private:
  struct Entry {
    std::array<WorkQueue*, 2> queues;
    std::array<const CompletionQueue*, 2> cqs;
  };
  static constexpr size_t kMappedBytes = 2 * sizeof(Entry) * kCapacity;
  struct Unmap {
    void operator()(Entry* entries) const;
  };

  void store(u32 user_index, Side send, Side receive);

  std::unique_ptr<Entry[], Unmap> entries_;  // pages that no index reaches stay untouched
  std::atomic<u32> used_{0};
  std::mutex mutex_;
  std::vector<u32> free_;
};

// A small message arrives inside its CQE, and the driver copies it to where the WQE points. That
// address is a key's, which need not be the process's.
class KeyDirectory {
 public:
  enum class Backing : u32 { kHost, kDevice, kNothing };

  struct Place {
    Backing backing;
    u64 address;  // in this process, or in BAR 0
  };

  explicit KeyDirectory(hw::Bus* bus) : bus_(bus) {}
  ~KeyDirectory();

  void add(u32 key, u64 start, u64 length, Place place);
  void set_length(u32 key, u64 length);  // zero allows no access

  UHCA_INLINE bool translate(u32 key, u64 address, u32 length, Place& place) const {
    constexpr auto kRelaxed = std::memory_order_relaxed;
    const Entry* chunk = chunks_[key >> (8 + kLogChunk)].load(std::memory_order_acquire);
    if (chunk == nullptr) [[unlikely]]
      return false;
    const Entry& entry = chunk[(key >> 8) % (1 << kLogChunk)];
    if (entry.key.load(kRelaxed) != key) [[unlikely]]
      return false;
    const u64 offset = address - entry.start.load(kRelaxed);
    u64 room;
    if (__builtin_sub_overflow(entry.length.load(kRelaxed), offset, &room) ||
        room < std::max(length, 1U)) [[unlikely]]
      return false;
    place = {entry.backing.load(kRelaxed), entry.address.load(kRelaxed) + offset};
    return true;
  }

  [[gnu::cold]] void write_elsewhere(Place place, ConstBytes data) const;

 private:
  static constexpr u32 kLogChunk = 11;

  struct Entry {
    std::atomic<u32> key;
    std::atomic<Backing> backing;
    std::atomic<u64> start;
    std::atomic<u64> length;
    std::atomic<u64> address;
  };

  Entry& entry_of(u32 key);

  std::array<std::atomic<Entry*>, 1 << (24 - kLogChunk)> chunks_{};
  hw::Bus* bus_;
};

// Device memory takes only aligned words, so the ends of a range are read and written back.
void write_bar(hw::Bus& bus, u64 offset, ConstBytes data);
void read_bar(hw::Bus& bus, u64 offset, Bytes data);

}  // namespace uhca::verbs
