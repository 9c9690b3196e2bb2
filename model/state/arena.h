// The arena is one sparse file that every process of a fabric maps, a gibibyte at a time.
//
// It is cut into windows. Window 0 holds the fabric's and the adapters' state. Each process has one
// of the others, for its page table, its queues and the registered pages that it shares. The same
// window number names that process's range of IOVAs.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <memory>

#include "base/fd.h"
#include "base/result.h"
#include "model/state/bitmap.h"

namespace uhca::model {

enum class ArenaAddress : u64 {};  // an offset in the file; zero is null

inline constexpr u32 kLogWindowBytes = 38;
inline constexpr u64 kWindowBytes = u64{1} << kLogWindowBytes;
inline constexpr u32 kMaxWindows = 1024;
inline constexpr u32 kLogChunkBytes = 30;
inline constexpr u64 kChunkBytes = u64{1} << kLogChunkBytes;
inline constexpr u64 kAdapterBytes = u64{256} << 20;
inline constexpr u32 kMaxAdapters = kWindowBytes / kAdapterBytes;  // from 1; the fabric is 0
inline constexpr u32 kMaxWorkers = 4096;                           // from 1

constexpr u64 window_start(u32 window) { return u64{window} << kLogWindowBytes; }
constexpr u64 window_of(Iova iova) { return raw(iova) >> kLogWindowBytes; }
constexpr ArenaAddress operator+(ArenaAddress base, u64 offset) {
  return ArenaAddress{raw(base) + offset};
}

enum class Backing : u8 {
  kUnmapped,
  kShared,  // `page` counts from the start of the window
  kCopied,  // `page` is virtual, in the window's process
  kGone,    // the process unmapped the page while it was registered
};

// An entry of the model's IOMMU.
struct PageEntry {
  Backing backing : 2;
  bool writable : 1;
  u64 following : 26;  // how many further pages continue this one
  u64 page : 35;
};
static_assert(sizeof(PageEntry) == 8);

inline constexpr u64 kPageTableBytes = kWindowBytes / kPageSize * sizeof(PageEntry);

inline constexpr u32 kTokenBits = 40;  // of which the low ones name the worker's slot

// One thread's presence in the engine. See model/engine/worker.h.
struct alignas(128) WorkerSlot {
  std::atomic<u64> permit;     // the thread's token while it may write; the daemon clears it
  std::atomic<u64> active;     // the token until the thread is known to have stopped writing
  std::atomic<u64> inside;     // which send queue it is running; zero while it is outside
  std::atomic<bool> unfenced;  // it may enter with no barrier, so the daemon has to force one
  std::atomic<u32> window;     // zero while the slot is free
  std::atomic<pid_t> thread;
  u64 round;    // outlives the thread, so that no token comes twice
  iovec local;  // of a system call that may be pending, where the daemon can empty it
};

struct FabricState {
  // Changes with any key, mapping, QP, port or route, which empties every worker's caches.
  alignas(128) std::atomic<u64> generation;
  u64 clock_scale;       // nanoseconds per tick, in 32.32 fixed point
  bool forces_barriers;  // the daemon has membarrier(2)

  // The daemon will look at stalled queues soon without being woken.
  alignas(128) std::atomic<bool> daemon_ticking;
  Bitmap<kMaxAdapters> alerted;
  Bitmap<kMaxAdapters> stalled;

  alignas(128) std::atomic<u32> worker_limit;  // no slot from here on has been used
  std::array<std::atomic<pid_t>, kMaxWindows> processes;
  std::array<WorkerSlot, kMaxWorkers> workers;
};

struct AdapterState;

// One process's view of the arena. Thread-safe.
class Arena {
 public:
  // `wake` is the eventfd on which the daemon sleeps.
  static Result<std::unique_ptr<Arena>> open(Fd file, Fd wake);
  ~Arena();

  // Null if the address space is exhausted. Good up to the end of the chunk.
  u8* at(ArenaAddress address) {
    u8* chunk = chunks_[raw(address) >> kLogChunkBytes].load(std::memory_order_acquire);
    if (chunk == nullptr) [[unlikely]]
      return map(address);
    return chunk + (raw(address) & (kChunkBytes - 1));
  }

  FabricState& fabric() const { return *fabric_; }
  AdapterState* adapter(u32 index) {
    return reinterpret_cast<AdapterState*>(at(ArenaAddress{index * kAdapterBytes}));
  }
  std::atomic<PageEntry>* page_entry(Iova iova);

  // For when the host program has closed the descriptors: forgets their numbers and takes these.
  void replace_descriptors(Fd file, Fd wake);

  int file() const { return file_.get(); }
  int wake_fd() const { return wake_.get(); }
  void wake_daemon() const;
  void discard(ArenaAddress address, u64 size) const;  // frees the memory, which then reads as zero

 private:
  static constexpr u64 kChunks = window_start(kMaxWindows) >> kLogChunkBytes;

  Arena() = default;
  [[gnu::noinline]] u8* map(ArenaAddress address);

  Fd file_;
  Fd wake_;
  FabricState* fabric_ = nullptr;
  std::atomic<u8*>* chunks_ = nullptr;
};

}  // namespace uhca::model
