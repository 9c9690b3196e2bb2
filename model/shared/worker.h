// A thread that is running the engine.
//
// Any process may be stopped or killed at any instruction, so nobody may depend on a worker going
// on, and a worker that goes on late must do no harm. Hence the permit. A worker takes a token,
// validates keys and QPs after that, and makes every store that others can see through copy() or
// store(), which do nothing once the daemon has withdrawn the permit. The daemon does so after it
// has taken access away (model/shared/quiesce.h), and the worker then takes a new token.
#pragma once

#include <array>
#include <bit>

#include "model/shared/guarded.h"
#include "model/shared/objects.h"
#include "model/shared/outcome.h"

namespace uhca::model {

enum class Reach : u8 {
  kShared,     // mapped here, and by everyone who uses it
  kPrivate,    // this process's own memory, which others reach by system call
  kRemote,     // another process's own memory
  kProtected,  // any process's own memory that mprotect has closed, which only the daemon reaches
  kNowhere,    // reads as zeros and discards writes
};

// A contiguous run of memory.
struct Extent {
  u8* address = nullptr;
  u64 length = 0;
  Reach reach = Reach::kShared;
  u32 window = 0;  // of the process whose own memory it is
};

// A key, checked and resolved as far as its memory is contiguous.
struct alignas(64) Translation {
  u64 tag = 0;  // the adapter and the key
  u64 generation = 0;
  u64 start = 0;  // of the extent, as the key counts
  Extent extent;
  u32 pd = 0;
  u8 rights = 0;
};

struct Lane;

// What only the daemon can do.
class Privileges {
 public:
  // Empty if the adapter has no guest, or its IOMMU refuses.
  virtual Bytes guest_memory(const AdapterState& adapter, Iova iova, bool write) = 0;
  virtual bool has_guest(const AdapterState& adapter) = 0;
  virtual int memory_fd(u32 window) = 0;  // the process's /proc/PID/mem, or -1
  // Whether the process has exited or called exec since it opened a device.
  virtual bool has_lost_its_memory(u32 window) = 0;
  // Withdraws a remote right to a key, for a send with invalidate.
  virtual Step invalidate(AdapterState& adapter, const Qp& qp, u32 key) = 0;
  virtual void wake() = 0;

 protected:
  ~Privileges() = default;
};

class Worker {
 public:
  // For the calling thread. Null if every slot is taken. `may_keep` says that the daemon can force
  // a barrier on it.
  static std::unique_ptr<Worker> create(Arena& arena, u32 window, Privileges* privileges,
                                        bool may_keep = false);
  // One for each process, which its threads take in turns. A slot is always left for it.
  static std::unique_ptr<Worker> create_lander(Arena& arena, u32 window);
  // For any thread that has no slot. It counts as inside, so its doorbells go to the daemon.
  static std::unique_ptr<Worker> create_bystander(Arena& arena);
  ~Worker();

  // A barrier must follow before the first validation: the worker's own, or one forced on it.
  void enter(u64 queue) {
    slot_.inside.store(queue, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  void leave() { slot_.inside.store(0, std::memory_order_release); }
  bool inside() const { return slot_.inside.load(std::memory_order_relaxed) != 0; }

  // For work that is not that of a queue's runner.
  void enter() {
    enter(kNoQueue);
    if (!permitted()) renew();
  }
  void enter_afresh() {
    enter(kNoQueue);
    renew();
  }

  u64 permit() const { return slot_.permit.load(); }
  bool permitted() const { return permit() == token_; }
  void renew();  // gives up all that it holds under the old token
  // The same, with no new token.
  void forfeit() {
    slot_.permit.store(0, std::memory_order_release);
    slot_.active.store(0, std::memory_order_release);
  }

  // Comes before each validation of an object. See model/shared/users.h.
  void join(const Users& users) const { users.add(self_); }

  // For a worker that threads take in turns: it is now the calling thread's.
  void move_to_this_thread();

  // Counts a use of an object. True if the worker may keep it after this doorbell.
  bool earns(Tenure& tenure) const { return tenure.earned_by(slot_index_) && may_keep_; }
  void expect_unfenced_entry() {
    if (!slot_.unfenced.load(std::memory_order_relaxed)) slot_.unfenced.store(true);
  }

  u64 token() const { return token_; }
  const Guard& guard() const { return guard_; }
  bool restartable() const { return restartable_ && privileges_ == nullptr; }
  // Whether the worker that had this token can still write.
  bool alive(u64 token) const {
    return fabric_.workers[token % kMaxWorkers].active.load() == token;
  }

  // `size` is not zero. The last byte lands last.
  Step copy(void* to, const void* from, u64 size) {
    if (restartable_ && guarded_copy(guard_, static_cast<u8*>(to), static_cast<const u8*>(from),
                                     size) == Guarded::kDone) [[likely]] {
      return Step::kDone;
    }
    return copy_again(static_cast<u8*>(to), static_cast<const u8*>(from), size);
  }

  template <class Object>
  Step put(void* to, const Object& object) {
    if (restartable_ && guarded_copy_fixed<sizeof object>(guard_, to, &object) == Guarded::kDone)
        [[likely]] {
      return Step::kDone;
    }
    return copy_again(static_cast<u8*>(to), bytes_of(object).data(), sizeof object);
  }

  template <class Word, class Value>
    requires(sizeof(Word) == 8 && sizeof(Value) == 8)
  Step store(Word& word, Value value) {
    const auto bits = std::bit_cast<u64>(value);
    if (guarded_store(guard_, &word, bits) == Guarded::kDone) [[likely]]
      return Step::kDone;
    return store_again(&word, bits);
  }

  // kBusy if the word no longer holds `expected`.
  Step exchange(u64& word, u64 expected, u64 value);

  // Between this process's memory and a kRemote extent's.
  Step write_remote(const Extent& to, const u8* from, u64 size);
  Step read_remote(u8* to, const Extent& from, u64 size);

  [[gnu::cold]] Step refuse(const Fault& why) {
    fault = why;
    return Step::kRefused;
  }

  void wake_daemon();

  Arena& arena() const { return arena_; }
  FabricState& fabric() const { return fabric_; }
  u32 window() const { return window_; }
  Privileges* privileges() const { return privileges_; }  // null in a client

 private:
  static constexpr u64 kNoQueue = 1;

  static std::unique_ptr<Worker> create_below(u32 end, Arena& arena, u32 window,
                                              Privileges* privileges, bool may_keep);
  Worker(Arena& arena, u32 window, u32 slot, Privileges* privileges, bool may_keep);
  [[gnu::noinline]] Step copy_again(u8* to, const u8* from, u64 size);
  [[gnu::noinline]] Step store_again(void* word, u64 value);
  Step system_copy(bool write, pid_t process, const u8* local, u8* remote, u64 size);
  static int copy_through_file(int file, bool write, u8* local, off_t remote, u64 size);
  Step remote_copy(bool write, const u8* local, const Extent& remote, u64 size);
  Guard unprotected() { return {guard_.permit, &no_sequence_}; }

  Guard guard_;
  u64 token_ = 0;
  bool restartable_ = false;
  bool may_keep_ = false;
  u32 window_;
  u32 slot_index_;
  WorkerSet self_ = worker_in(slot_index_);
  Arena& arena_;
  FabricState& fabric_;
  WorkerSlot& slot_;
  Privileges* privileges_;
  u64 no_sequence_ = 0;
  int copy_error_ = 0;  // why system_copy() was last refused

 public:
  Lane* lanes = nullptr;  // see express/lane.h
  Fault fault;
  WorkerSet rival = 0;  // the holder of the claim that was last found busy
  std::array<Translation, 128> translations;
  // For WQEs that wrap around their ring, or that only DMA reaches.
  alignas(64) std::array<u8, kMaxSendWqeBytes> send_wqe;
  alignas(64) std::array<u8, kMaxReceiveWqeBytes> receive_wqe;
};

}  // namespace uhca::model
