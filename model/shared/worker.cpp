#include "model/shared/worker.h"

#include <sys/rseq.h>
#include <sys/syscall.h>

#include "base/sparse_memory.h"
#include "model/shared/protection.h"
#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

// A debugger that steps through a sequence aborts it every time.
constexpr int kMostInterruptions = 16;

// Returns null unless glibc has registered the thread.
u64* thread_sequence_field() {
  if (!kHasRestartableSequences || __rseq_size == 0) return nullptr;
  auto* area =
      reinterpret_cast<struct rseq*>(static_cast<u8*>(__builtin_thread_pointer()) + __rseq_offset);
  return static_cast<int>(area->cpu_id) < 0 ? nullptr : reinterpret_cast<u64*>(&area->rseq_cs);
}

constexpr u64 kCacheBytes = u64{kConnections} * kConnectionBytes;
// The bounce buffer follows the cache in one mapping, and takes no memory until it is used.
constexpr u64 kBounceBytes = 16 * kPageSize;

}  // namespace

std::unique_ptr<Worker> Worker::create(Arena& arena, u32 window, Privileges* privileges,
                                       bool accepts_barriers) {
  return create_below(kMaxWorkers - kMaxWindows, arena, window, privileges, accepts_barriers);
}

std::unique_ptr<Worker> Worker::create_lander(Arena& arena, u32 window) {
  return create_below(kMaxWorkers, arena, window, nullptr, false);
}

std::unique_ptr<Worker> Worker::create_below(u32 end, Arena& arena, u32 window,
                                             Privileges* privileges, bool accepts_barriers) {
  FabricState& fabric = arena.fabric();
  for (u32 slot = 1; slot < end; ++slot) {
    u32 free = 0;
    if (!fabric.workers[slot].window.compare_exchange_strong(free, window)) continue;
    u32 limit = fabric.worker_limit.load();
    while (limit <= slot && !fabric.worker_limit.compare_exchange_weak(limit, slot + 1)) {
    }
    std::unique_ptr<Worker> worker(new (std::nothrow)
                                       Worker(arena, window, slot, privileges, accepts_barriers));
    if (worker == nullptr) fabric.workers[slot].window.store(0);
    return worker != nullptr && worker->connections != nullptr ? std::move(worker) : nullptr;
  }
  return nullptr;
}

std::unique_ptr<Worker> Worker::create_bystander(Arena& arena) {
  std::unique_ptr<Worker> worker(new Worker(arena, 0, 0, nullptr, false));
  if (worker->connections == nullptr) throw std::bad_alloc();
  worker->enter(kNoQueue);
  return worker;
}

Worker::Worker(Arena& arena, u32 window, u32 slot, Privileges* privileges, bool accepts_barriers)
    : window_(window),
      slot_index_(slot),
      arena_(arena),
      fabric_(arena.fabric()),
      slot_(fabric_.workers[slot]),
      privileges_(privileges) {
  move_to_this_thread();
  may_bias_ = accepts_barriers && restartable_ && fabric_.forces_barriers;
  connections = reinterpret_cast<Connection*>(map_sparse(kCacheBytes + kBounceBytes));
  if (slot != 0) renew();
}

void Worker::move_to_this_thread() {
  // The daemon needs no protection from itself.
  u64* sequence = privileges_ == nullptr ? thread_sequence_field() : &no_sequence_;
  restartable_ = sequence != nullptr;
  guard_ = {.lease = &slot_.lease, .sequence = restartable_ ? sequence : &no_sequence_};
  slot_.thread.store(gettid());
}

Worker::~Worker() {
  if (slot_index_ != 0) {
    drop_lease();
    leave();
    slot_.window.store(0);
  }
  if (connections != nullptr) raw_munmap(connections, kCacheBytes + kBounceBytes);
}

void Worker::renew() {
  slot_.round += kMaxWorkers;
  lease_ = (slot_.round | slot_index_) & ((u64{1} << kLeaseBits) - 1);
  slot_.lease.store(lease_, std::memory_order_release);
  slot_.unfenced.store(false, std::memory_order_release);
  slot_.storing.exchange(lease_);
}

void Worker::wake_daemon() {
  if (privileges_ != nullptr) {
    privileges_->wake();
  } else {
    arena_.wake_daemon();
  }
}

Step Worker::copy_again(u8* to, const u8* from, u64 size) {
  for (int attempt = 0; restartable_ && attempt < kMostInterruptions; ++attempt) {
    const Guarded result = guarded_copy(guard_, to, from, size);
    if (result != Guarded::kInterrupted) return step_for(result);
  }
  const Step step = system_copy(true, fabric_.processes[window_].load(), from, to, size);
  if (step != Step::kRefused) return step;
  return step_for(guarded_copy(unprotected(), to, from, size));
}

Step Worker::store_again(void* word, u64 value) {
  for (int attempt = 0; attempt < kMostInterruptions; ++attempt) {
    const Guarded result = guarded_store(guard_, word, value);
    if (result != Guarded::kInterrupted) return step_for(result);
  }
  return step_for(guarded_store(unprotected(), word, value));
}

Step Worker::exchange(u64& word, u64 expected, u64 value) {
  const Guarded result = guarded_exchange(guard_, &word, expected, value);
  return result == Guarded::kInterrupted ? Step::kBusy : step_for(result);
}

// The kernel reads the local vector from the slot when the call starts, and the call then runs to
// its end even if the process is stopped. So emptying the vector revokes a call that has not begun.
Step Worker::system_copy(bool write, pid_t process, const u8* local, u8* remote, u64 size) {
  slot_.local.iov_base = const_cast<u8*>(local);
  std::atomic_ref(slot_.local.iov_len).store(size);
  if (slot_.lease.load() != lease_) return Step::kRevoked;

  const std::array<iovec, 2> parts{{{remote, size - 1}, {remote + size - 1, 1}}};
  const iovec whole{remote, size};
  const bool split = write && size > 8;
  const KeptErrno kept;
  const long copied = syscall(write ? SYS_process_vm_writev : SYS_process_vm_readv, process,
                              &slot_.local, 1, split ? parts.data() : &whole, split ? 2 : 1, 0);
  copy_error_ = copied < 0 ? errno : EFAULT;
  if (copied == static_cast<long>(size)) return Step::kDone;
  return copied == 0 ? Step::kRevoked : Step::kRefused;
}

// Returns zero, or the errno that process_vm_writev would give.
int Worker::copy_through_file(int file, bool write, u8* local, off_t remote, u64 size) {
  const ssize_t most = write ? size - 1 : size;
  ssize_t done = write ? pwrite(file, local, most, remote) : pread(file, local, most, remote);
  if (write && done == most) {
    const ssize_t last = pwrite(file, local + most, 1, remote + most);
    done = last == 1 ? done + 1 : last;
  }
  // The file reads and takes nothing once its process has gone.
  return done == static_cast<ssize_t>(size) ? 0 : done == 0 ? ESRCH : EFAULT;
}

Step Worker::remote_copy(bool write, const u8* local, const Extent& remote, u64 size) {
  const pid_t process = fabric_.processes[remote.window].load();
  const Step step = system_copy(write, process, local, remote.address, size);
  if (step != Step::kRefused) return step;

  // Between users, where ptrace is restricted, for protected pages, and once the process's main
  // thread has exited, the daemon uses the descriptor that it was given.
  const auto offset = reinterpret_cast<off_t>(remote.address);
  int error = copy_error_;
  const bool followed = remote.reach == Reach::kFollowed;
  const int fd = privileges_ != nullptr ? privileges_->memory_fd(remote.window) : -1;
  if (fd >= 0 && !(followed && error == EFAULT)) {
    // The descriptor ignores protection, as a card does only for pages that it has pinned.
    error = followed ? check_protection(process, offset, size, write) : 0;
    if (error == 0) error = copy_through_file(fd, write, const_cast<u8*>(local), offset, size);
    if (error == 0) return Step::kDone;
  }
  const Cause missing = followed ? Cause::kNotMapped : Cause::kVanished;
  return refuse({.cause = error == ESRCH || process == 0 ? Cause::kOwnerHalted
                          : error == EFAULT              ? missing
                                                         : Cause::kForbidden,
                 .right = write ? Right::kLocalWrite : Right::kLocalRead,
                 .address = static_cast<u64>(offset),
                 .length = size});
}

Step Worker::write_remote(const Extent& to, const u8* from, u64 size) {
  return remote_copy(true, from, to, size);
}

Step Worker::read_remote(u8* to, const Extent& from, u64 size) {
  return remote_copy(false, to, from, size);
}

Step Worker::check_writable(const Extent& extent) {
  const auto address = reinterpret_cast<u64>(extent.address);
  if (extent.reach != Reach::kFollowed ||
      check_protection(fabric_.processes[extent.window].load(), address, extent.length, true) !=
          EFAULT) {
    return Step::kDone;
  }
  return refuse({.cause = Cause::kNotMapped,
                 .right = Right::kLocalWrite,
                 .address = address,
                 .length = extent.length});
}

Bytes Worker::bounce_buffer() const {
  return {reinterpret_cast<u8*>(connections) + kCacheBytes, kBounceBytes};
}

}  // namespace uhca::model
