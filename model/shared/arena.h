// The arena is one sparse file that every process of a fabric maps, a gibibyte at a time.
//
// It is cut into windows. Window 0 holds the fabric's and the adapters' state. Each process has one
// of the others, for its page table, its queues and the registered pages that it shares.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <memory>

#include "base/death_flag.h"
#include "base/private_fd.h"
#include "base/result.h"
#include "model/shared/bitmap.h"
#include "model/shared/strictness.h"
#include "model/shared/window.h"

namespace uhca::model {

inline constexpr u64 kAdapterBytes = u64{256} << 20;
inline constexpr u32 kMaxAdapters =
    kWindowBytes / kAdapterBytes;         // The fabric's state is number 0.
inline constexpr u32 kMaxWorkers = 8192;  // Slot 0 is the bystanders'.

// In AMD's first-level cache, lines evict each other if their addresses agree in the low 28 bits.
// Delivering a message reads the same fields of two adapters, so each adapter's state starts at a
// different page of its kAdapterBytes.
inline constexpr u64 kAdapterStaggerBytes = 256 * kPageSize;
constexpr ArenaAddress adapter_address(u32 index) {
  return ArenaAddress{index * kAdapterBytes + index * kPageSize % kAdapterStaggerBytes};
}

// A counter with one writer at a time.
class Tally {
 public:
  void add(u64 amount) { value_.store(value() + amount, std::memory_order_relaxed); }
  u64 value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<u64> value_;
};

// What others can see of a Worker (worker.h).
struct alignas(128) WorkerSlot {
  std::atomic<u64> lease;    // Revoking the lease sets this to zero.
  std::atomic<u64> storing;  // This has the lease until the thread is known to store no more.
  std::atomic<u64> inside;   // This names the thread's send queue, and is zero outside the engine.
  std::atomic<bool> unfenced;  // The thread may enter with no barrier, so quiesce() must force one.
  std::atomic<u32> window;     // This is zero while the slot is free.
  std::atomic<pid_t> thread;
  u64 round;    // This outlives the thread, so that no lease comes twice.
  iovec local;  // A system call copies from here, so quiesce() can empty a copy that has not begun.
  std::array<Tally, 3> biases;  // These count the times that it earned a bias, by Claimable.
};

struct FabricState {
  // This advances when any key, mapping, QP, port or route changes, which empties every worker's
  // caches.
  alignas(128) std::atomic<u64> generation;
  u64 clock_scale;  // A tick is this many cycles of the adapters' clock, in 32.32 fixed point.
  DeathFlag daemon_dead;
  bool forces_barriers;  // The daemon has membarrier(2).

  // The daemon will look at stalled queues soon without being woken.
  alignas(128) std::atomic<bool> daemon_ticking;
  Bitmap<kMaxAdapters> alerted;
  Bitmap<kMaxAdapters> stalled;

  alignas(128) std::atomic<u32> worker_limit;  // No slot from here on has been used.
  std::array<std::atomic<pid_t>, kMaxWindows> processes;
  // A forked child may still read through this much of each window's kSharedPages, and so no later
  // owner of the window may share pages there.
  std::array<std::atomic<u64>, kMaxWindows> retired_bytes;
  std::array<WorkerSlot, kMaxWorkers> workers;

  // This advances when a strict QP has news for its inspector (strictness.h).
  alignas(128) std::atomic<u32> incidents;
  // The adapter with this index was the last to have each unicast LID, or a RoCE GID of each hash.
  alignas(128) std::array<std::atomic<u16>, 0xc000> adapters_by_lid;
  std::atomic<u32> last_adapter;  // This is the highest index so far.
  std::array<StrictProcess, kMaxWindows> strict_processes;
  // These are raised with `daemon_dead`. The kernel wakes one sleeper on a flag, and that one wakes
  // the rest. If it is killed too, they sleep on. So processes are spread over many flags.
  std::array<DeathFlag, 64> death_alarms;
};

struct AdapterState;

// One process's view of the arena, which any thread may use.
//
// The host program may close our descriptors and reuse their numbers, so each use of one checks
// first that it is still ours.
class Arena {
 public:
  // `wake` is the eventfd on which the daemon sleeps.
  static Result<std::unique_ptr<Arena>> open(Fd file, Fd wake);
  ~Arena();

  // Returns a pointer that is good up to the end of its chunk, or null if the chunk cannot be
  // mapped.
  u8* at(ArenaAddress address) {
    u8* chunk = chunks_[raw(address) >> kLogChunkBytes].load(std::memory_order_acquire);
    if (chunk == nullptr) [[unlikely]]
      return map(address);
    return chunk + (raw(address) & (kChunkBytes - 1));
  }

  FabricState& fabric() const { return *fabric_; }
  AdapterState* adapter(u32 index) {
    return reinterpret_cast<AdapterState*>(at(adapter_address(index)));
  }
  // These return null unless the IOVA is in a process's window, and that can be mapped.
  std::atomic<PageEntry>* page_entry(Iova iova);
  Users* page_users(Iova iova);

  // Takes these in the place of any that the host program has closed.
  void replace_descriptors(Fd file, Fd wake);

  u64 inode() const { return inode_; }
  int file() const { return file_.get(); }  // -1 if the host program has closed it
  int wake_fd() const { return wake_.get(); }
  void wake_daemon() const;

  // Frees the memory, which then reads as zero. Returns whether it could.
  bool discard(ArenaAddress address, u64 size);

 private:
  static constexpr u64 kChunks = window_start(kMaxWindows) >> kLogChunkBytes;

  Arena(Fd file, Fd wake) : file_(std::move(file)), wake_(std::move(wake)) {}
  [[gnu::noinline]] u8* map(ArenaAddress address);
  u8* page_record(Iova iova, WindowPart table);

  CheckedFd file_;
  CheckedFd wake_;
  u64 inode_ = 0;
  FabricState* fabric_ = nullptr;
  std::atomic<u8*>* chunks_ = nullptr;
};

}  // namespace uhca::model
