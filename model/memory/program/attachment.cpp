#include "model/memory/program/attachment.h"

#include <sys/stat.h>

#include "model/memory/program/program_hooks.h"
#include "model/shared/quiesce.h"

namespace uhca::model {
namespace {

// Each thread keeps this under a pthread key. A forked child inherits a copy, but the worker's slot
// in the arena is still the parent's.
struct ThreadWorker {
  std::unique_ptr<Worker> worker;
  u32 owner = process_identity();
};

}  // namespace

Attachment::Attachment(std::unique_ptr<Arena> arena, u32 window)
    : arena_(std::move(arena)),
      window_(window),
      accepts_barriers_(accept_forced_barriers()),
      bystander_(Worker::create_bystander(*arena_)),
      lander_(Worker::create_lander(*arena_, window)) {}

Attachment* Attachment::find(u64 inode) {
  Attachment* each = first_;
  while (each != nullptr && (each->inherited() || each->arena_->inode() != inode))
    each = each->next_;
  return each;
}

bool Attachment::is_arena(u64 inode) {
  for (const Attachment* each = first_; each != nullptr; each = each->next_) {
    if (each->arena_->inode() == inode) return true;
  }
  return false;
}

Result<Attachment*> Attachment::join(Fd arena_file, Fd wake, u32 window) {
  if (sysconf(_SC_PAGESIZE) != kPageSize) {
    return fail(EOPNOTSUPP, "the software adapter needs a kernel with 4 KiB pages");
  }
  TRY(watch_program());
  struct stat status{};
  fstat(arena_file.get(), &status);
  if (const ProcessLock lock; Attachment* known = find(status.st_ino)) {
    known->arena_->replace_descriptors(std::move(arena_file), std::move(wake));
    return known;
  }

  // Nothing may call malloc under the lock, so two threads may each build an attachment here.
  auto arena = TRY(Arena::open(std::move(arena_file), std::move(wake)));
  std::unique_ptr<Attachment> made(new Attachment(std::move(arena), window));
  if (!made->lander_) return fail(ENOMEM, "the process is short of address space");
  const int error = pthread_key_create(&made->thread_worker_, [](void* pointer) {
    current_ = {};
    const std::unique_ptr<ThreadWorker> thread(static_cast<ThreadWorker*>(pointer));
    if (thread->owner != process_identity()) (void)thread->worker.release();
  });
  if (error != 0) return fail(error, "the process has no thread-specific key left");

  const ProcessLock lock;
  if (Attachment* known = find(status.st_ino)) {
    pthread_key_delete(made->thread_worker_);
    return known;
  }
  made->memory_.emplace(*made->arena_, window, *made->lander_);
  made->owner_ = process_identity();
  made->next_ = first_;
  return first_ = made.release();
}

Worker& Attachment::find_worker() noexcept {
  const KeptErrno kept;
  auto* thread =
      inherited() ? nullptr : static_cast<ThreadWorker*>(pthread_getspecific(thread_worker_));
  if (thread == nullptr && !inherited()) {
    std::unique_ptr<ThreadWorker> made(new (std::nothrow) ThreadWorker{
        Worker::create(*arena_, window_, nullptr, accepts_barriers_)});
    if (made && made->worker && pthread_setspecific(thread_worker_, made.get()) == 0)
      thread = made.release();
  }
  current_ = {this, thread != nullptr ? thread->worker.get() : bystander_.get()};
  return *current_.worker;
}

}  // namespace uhca::model
