#include "model/bus/attachment.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include "model/bus/memory_hooks.h"
#include "model/state/quiesce.h"

namespace uhca::model {
namespace {

// None of these has a destructor: the application may use a device from its own.
constinit pthread_mutex_t attachments_mutex = PTHREAD_MUTEX_INITIALIZER;
constinit Attachment* attachments = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool holds_attachments = false;

u64 inode_of(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

void lock_attachments() {
  pthread_mutex_lock(&attachments_mutex);
  holds_attachments = true;
}

void unlock_attachments() {
  holds_attachments = false;
  pthread_mutex_unlock(&attachments_mutex);
}

}  // namespace

Attachment::Lock::Lock() { lock_attachments(); }
Attachment::Lock::~Lock() { unlock_attachments(); }

Attachment::Attachment(std::unique_ptr<Arena> arena, u64 inode, u32 window)
    : arena_(std::move(arena)),
      inode_(inode),
      window_(window),
      accepts_barriers_(accept_forced_barriers()),
      memory_(*arena_, inode, window),
      bystander_(Worker::create_bystander(*arena_)) {}

Result<Attachment*> Attachment::join(Fd arena_file, Fd wake, u32 window) {
  if (sysconf(_SC_PAGESIZE) != kPageSize) {
    return fail(EOPNOTSUPP, "the software adapter needs a kernel with 4 KiB pages");
  }
  static std::once_flag once;
  std::call_once(once, watch_process);

  const Lock lock;
  const u64 inode = inode_of(arena_file.get());
  for (Attachment* known = attachments; known != nullptr; known = known->next_) {
    if (known->inherited_ || known->inode_ != inode) continue;
    if (known->arena_->file() == arena_file.get() || known->arena_->file() == wake.get() ||
        inode_of(known->arena_->file()) != inode) {
      known->arena_->replace_descriptors(std::move(arena_file), std::move(wake));
    }
    return known;
  }

  auto arena = TRY(Arena::open(std::move(arena_file), std::move(wake)));
  std::unique_ptr<Attachment> made(new Attachment(std::move(arena), inode, window));
  const int error = pthread_key_create(&made->thread_worker_, [](void* worker) {
    current_ = {};
    delete static_cast<Worker*>(worker);
  });
  if (error != 0) return fail(error, "the process has no thread-specific key left");
  made->next_ = attachments;
  return attachments = made.release();
}

Worker& Attachment::find_worker() noexcept {
  auto* worker = inherited_ ? nullptr : static_cast<Worker*>(pthread_getspecific(thread_worker_));
  if (worker == nullptr && !inherited_) {
    auto made = Worker::create(*arena_, window_, nullptr, accepts_barriers_);
    if (made && pthread_setspecific(thread_worker_, made.get()) == 0) worker = made.release();
  }
  current_ = {this, worker != nullptr ? worker : bystander_.get()};
  return *current_.worker;
}

// An allocator may call a hook while it holds a lock that the holder of ours is waiting for, or
// from inside our own work. A hook that is missed is made up for at the next registration.
template <class Action>
void Attachment::from_hook(Action action) noexcept {
  if (holds_attachments) return;
  const int saved = errno;
  timespec deadline{};
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += 2;
  if (pthread_mutex_timedlock(&attachments_mutex, &deadline) != 0) return;
  holds_attachments = true;
  try {
    for (Attachment* each = attachments; each != nullptr; each = each->next_) action(*each);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): as if the hook were missed
  }
  unlock_attachments();
  errno = saved;
}

void Attachment::watch_process() {
  static constexpr MemoryHooks kHooks{
      .unmapping =
          [](void* address, size_t length) {
            from_hook([&](Attachment& each) {
              if (!each.inherited_) each.memory_.unmapping(Range::pages_of(address, length));
            });
          },
      .remapping =
          [](void* address, size_t length) {
            // A forked child has no shared pages left, but may have private mappings of the arena.
            from_hook([&](Attachment& each) {
              each.memory_.remapping(Range::pages_of(address, length));
            });
          },
      .discarding =
          [](void* address, size_t length) {
            bool ours = false;
            from_hook([&](Attachment& each) {
              ours |= each.memory_.shared_pages().zero(Range::pages_of(address, length));
            });
            return ours;
          },
  };
  if (auto* watch = reinterpret_cast<WatchMemory*>(dlsym(RTLD_DEFAULT, kWatchMemorySymbol))) {
    watch(&kHooks);
  }

  pthread_atfork(
      [] {
        lock_attachments();
        for (Attachment* each = attachments; each != nullptr; each = each->next_) {
          each->memory_.shared_pages().take_snapshots();
        }
      },
      [] {
        for (Attachment* each = attachments; each != nullptr; each = each->next_) {
          each->memory_.shared_pages().drop_snapshots();
        }
        unlock_attachments();
      },
      [] {
        for (Attachment* each = attachments; each != nullptr; each = each->next_) {
          each->memory_.shared_pages().install_snapshots();
        }
        // Only now may the child store to the heap.
        for (Attachment* each = attachments; each != nullptr; each = each->next_) {
          each->memory_.shared_pages().forget_all();
          each->inherited_ = true;
          pthread_setspecific(each->thread_worker_, nullptr);
        }
        current_ = {};
        unlock_attachments();
      });
}

}  // namespace uhca::model
