// A *worker* is a thread that runs the engine, and its *lease* is its right to store.
//
// Any process may be stopped or killed at any instruction. So nobody may depend on a worker going
// on, and a worker that goes on late must do no harm. A worker takes a lease, validates keys and
// QPs after that, and makes every store that others can see through copy() or store(). These do
// nothing once the lease has been revoked. Whoever takes access away revokes leases afterwards
// (quiesce.h), and each worker then takes a new lease and validates again.
#pragma once

#include <array>
#include <bit>

#include "model/shared/clock.h"
#include "model/shared/guarded.h"
#include "model/shared/objects.h"
#include "model/shared/outcome.h"

namespace uhca::model {

enum class Reach : u8 {
  kShared,     // Every process that uses it has it mapped.
  kPrivate,    // It is this process's own, and others reach it by system call.
  kRemote,     // It is another process's own.
  kProtected,  // Its owner has closed it with mprotect, so only the daemon reaches it.
  kFollowed,   // It is paged on demand, so even its own process reaches it by system call.
  kNowhere,    // It reads as zeros and discards writes.
};

// A contiguous run of memory.
struct Extent {
  u8* address = nullptr;
  u64 length = 0;
  Reach reach = Reach::kShared;
  u32 window = 0;  // This names the process whose own memory it is.
};

// A key, checked and resolved as far as its memory is contiguous.
struct alignas(64) Translation {
  u64 tag = 0;  // This names the adapter and the key.
  u64 generation = 0;
  u64 start = 0;  // The key gives the extent this address.
  Extent extent;
  u32 pd = 0;
  u8 rights = 0;
};

// Each worker has a cache of this many connections (transport/connection.h).
struct Connection;
inline constexpr u32 kConnections = 2048;
inline constexpr u32 kConnectionBytes = 576;

// On the general path a store that was interrupted is tried again, by system call if need be. The
// fast path has no room for that code. It gets kRevoked, and leaves the message to the general
// path.
enum class Pace : u8 { kGeneral, kFast };

// What only the daemon can do.
class Privileges {
 public:
  // Returns no bytes if the guest's IOMMU refuses.
  virtual Bytes guest_memory(const AdapterState& adapter, Iova iova, bool write) = 0;
  virtual bool has_guest(const AdapterState& adapter) = 0;
  virtual int memory_fd(u32 window) = 0;  // Returns its /proc/PID/mem, or -1.
  // Says whether the process has exited or called exec since it opened a device.
  virtual bool has_lost_its_memory(u32 window) = 0;
  // Withdraws a remote right to a key, for a send with invalidate.
  virtual Step invalidate(AdapterState& adapter, const Qp& qp, u32 key) = 0;
  virtual void wake() = 0;

 protected:
  ~Privileges() = default;
};

class Worker {
 public:
  // Returns the calling thread's worker, or null if every slot is taken. `accepts_barriers` says
  // that the daemon can force a memory barrier on the thread, without which no claim is biased.
  static std::unique_ptr<Worker> create(Arena& arena, u32 window, Privileges* privileges,
                                        bool accepts_barriers = false);
  // A process's threads take turns with this worker to land stages. A slot is always left for it.
  static std::unique_ptr<Worker> create_lander(Arena& arena, u32 window);
  // Threads that have no slot share this worker. It counts as inside the engine, so its doorbells
  // go to the daemon.
  static std::unique_ptr<Worker> create_bystander(Arena& arena);
  ~Worker();

  // A barrier must follow before the first validation: the worker's own, or one forced on it.
  void enter(u64 queue) {
    slot_.inside.store(queue, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  void leave() { slot_.inside.store(0, std::memory_order_release); }
  bool inside() const { return slot_.inside.load(std::memory_order_relaxed) != 0; }

  // These enter the engine for work that needs no send queue's claim.
  void enter() {
    enter(kNoQueue);
    if (!has_lease()) renew();
  }
  void enter_afresh() {
    enter(kNoQueue);
    renew();
  }

  u64 lease() const { return lease_; }                       // It may have been revoked.
  u64 standing_lease() const { return slot_.lease.load(); }  // This is zero if it has.
  bool has_lease() const { return standing_lease() == lease_; }
  // Ends the lease, which makes the worker's claims void.
  void drop_lease() {
    slot_.lease.store(0, std::memory_order_release);
    slot_.storing.store(0, std::memory_order_release);
  }
  void renew();  // This does the same, and takes a new lease.
  // Says whether the worker that took `lease` may still store under it.
  bool may_store(u64 lease) const {
    return fabric_.workers[lease % kMaxWorkers].storing.load() == lease;
  }

  // The worker calls this before each validation of an object. See users.h.
  void join(const Users& users) const { users.add(self_); }

  // Hands a worker that threads take in turns to the calling thread.
  void move_to_this_thread();

  // Counts a use of an object, and returns whether the worker may leave its claim biased.
  bool earns(Bias& bias, Claimable kind, bool eligible = true) {
    if (!bias.earned_by(slot_index_) || !may_bias_ || !eligible) return false;
    slot_.biases[raw(kind)].add(1);
    return true;
  }
  void expect_unfenced_entry() {
    if (!slot_.unfenced.load(std::memory_order_relaxed)) slot_.unfenced.store(true);
  }

  bool has_fast_path() const { return restartable_ && privileges_ == nullptr; }

  // `size` is not zero. The last byte lands last.
  template <Pace kPace = Pace::kGeneral>
  UHCA_INLINE Step copy(void* to, const void* from, u64 size) {
    auto* target = static_cast<u8*>(to);
    const auto* source = static_cast<const u8*>(from);
    if (kPace == Pace::kFast) return step_for(guarded_copy(guard_, target, source, size));
    if (restartable_ && guarded_copy(guard_, target, source, size) == Guarded::kDone) [[likely]]
      return Step::kDone;
    return copy_again(target, source, size);
  }

  // The fast path calls this for up to 512 bytes.
  UHCA_INLINE Step copy_short(u8* to, const u8* from, u64 size) {
    return step_for(guarded_copy_short(guard_, to, from, size));
  }

  template <Pace kPace = Pace::kGeneral, class Object>
  UHCA_INLINE Step put(void* to, const Object& object) {
    if (kPace == Pace::kFast)
      return step_for(guarded_copy_fixed<sizeof object>(guard_, to, &object));
    if (restartable_ && guarded_copy_fixed<sizeof object>(guard_, to, &object) == Guarded::kDone)
        [[likely]] {
      return Step::kDone;
    }
    return copy_again(static_cast<u8*>(to), bytes_of(object).data(), sizeof object);
  }

  template <Pace kPace = Pace::kGeneral, class Word, class Value>
    requires(sizeof(Word) == 8 && sizeof(Value) == 8)
  UHCA_INLINE Step store(Word& word, Value value) {
    const auto bits = std::bit_cast<u64>(value);
    const Guarded result = guarded_store(guard_, &word, bits);
    if (kPace == Pace::kFast || result == Guarded::kDone) [[likely]]
      return step_for(result);
    return store_again(&word, bits);
  }

  // These two store consecutive words, in order.
  template <Pace kPace>
  UHCA_INLINE Step store_words(void* to, u64 a, u64 b) {
    if (kPace == Pace::kFast) return step_for(guarded_store_two(guard_, to, a, b));
    STEP(store(static_cast<u64*>(to)[0], a));
    return store(static_cast<u64*>(to)[1], b);
  }
  template <Pace kPace>
  UHCA_INLINE Step store_words(void* to, u64 a, u64 b, u64 c, u64 d) {
    if (kPace == Pace::kFast) return step_for(guarded_store_four(guard_, to, a, b, c, d));
    return put(to, std::array{a, b, c, d});
  }

  // Returns kBusy if the word no longer holds `expected`.
  Step exchange(u64& word, u64 expected, u64 value);

  // These copy between this process's memory and a kRemote extent's.
  Step write_remote(const Extent& to, const u8* from, u64 size);
  Step read_remote(u8* to, const Extent& from, u64 size);
  // Refuses an extent that is paged on demand if a store to it would fail.
  Step check_writable(const Extent& extent);
  // Only this worker uses the buffer. A program's thread may have no room for it on its stack.
  Bytes bounce_buffer() const;

  [[gnu::cold]] Step refuse(const Fault& why) {
    fault = why;
    return Step::kRefused;
  }

  void wake_daemon();

  Arena& arena() const { return arena_; }
  FabricState& fabric() const { return fabric_; }
  u32 window() const { return window_; }
  Privileges* privileges() const { return privileges_; }  // It is null in a client.

 private:
  static constexpr u64 kNoQueue = 1;

  UHCA_INLINE static Step step_for(Guarded result) {
    return result == Guarded::kDone ? Step::kDone : Step::kRevoked;
  }
  static std::unique_ptr<Worker> create_below(u32 end, Arena& arena, u32 window,
                                              Privileges* privileges, bool accepts_barriers);
  Worker(Arena& arena, u32 window, u32 slot, Privileges* privileges, bool accepts_barriers);
  [[gnu::noinline]] Step copy_again(u8* to, const u8* from, u64 size);
  [[gnu::noinline]] Step store_again(void* word, u64 value);
  Step system_copy(bool write, pid_t process, const u8* local, u8* remote, u64 size);
  static int copy_through_file(int file, bool write, u8* local, off_t remote, u64 size);
  Step remote_copy(bool write, const u8* local, const Extent& remote, u64 size);
  Guard unprotected() { return {guard_.lease, &no_sequence_}; }

  Guard guard_;
  u64 lease_ = 0;
  bool restartable_ = false;
  bool may_bias_ = false;
  u32 window_;
  u32 slot_index_;
  WorkerSet self_ = worker_in(slot_index_);
  Arena& arena_;
  FabricState& fabric_;
  WorkerSlot& slot_;
  Privileges* privileges_;
  u64 no_sequence_ = 0;
  int copy_error_ = 0;  // This says why system_copy() was last refused.

 public:
  Connection* connections = nullptr;
  u64 (*now_ns)() = monotonic_ns;
  Fault fault;
  WorkerSet rival = 0;             // This worker held the claim that was last found busy.
  std::pair<Iova, u32> just_read;  // The doorbell watch has just seen this word of a record.
  std::array<Translation, 128> translations;
  // A WQE is copied here if it wraps around its ring, or if only DMA reaches it.
  alignas(64) std::array<u8, kMaxSendWqeBytes> send_wqe;
  alignas(64) std::array<u8, kMaxReceiveWqeBytes> receive_wqe;
};

}  // namespace uhca::model
