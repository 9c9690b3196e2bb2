#include "daemon/node/failure_flag.h"

#include <linux/futex.h>
#include <sys/mman.h>

#include <atomic>

#include "base/types.h"

namespace uhca::daemon {

static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0);

Result<std::unique_ptr<FailureFlag>> FailureFlag::create() {
  Fd page(memfd_create("uhca-failure", MFD_CLOEXEC));
  if (!page || ftruncate(page.get(), kPageSize) != 0) return fail_errno("cannot create a page");
  void* memory = mmap(nullptr, kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED, page.get(), 0);
  if (memory == MAP_FAILED) return fail_errno("cannot map a page");

  auto* mutex = static_cast<pthread_mutex_t*>(memory);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
  (void)pthread_mutex_trylock(mutex);  // nobody else has seen it yet
  return std::unique_ptr<FailureFlag>(new FailureFlag(std::move(page), mutex));
}

FailureFlag::~FailureFlag() {
  raise();
  munmap(mutex_, kPageSize);
}

void FailureFlag::raise() {
  if (std::exchange(raised_, true)) return;
  pthread_mutex_unlock(mutex_);  // takes it off the thread's robust list
  std::atomic_ref(mutex_->__data.__lock).store(FUTEX_OWNER_DIED);
}

}  // namespace uhca::daemon
