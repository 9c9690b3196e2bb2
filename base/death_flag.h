#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstddef>

namespace uhca {

// Starts a mutex that processes share, and that tells its next holder of the last one's death.
inline void make_robust(pthread_mutex_t& mutex) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

// A flag in shared memory that the kernel raises when its holder dies. It is a robust mutex that
// nobody else ever takes. Its first word has FUTEX_OWNER_DIED once it is raised.
class DeathFlag {
 public:
  void hold() {
    make_robust(mutex_);
    (void)pthread_mutex_trylock(&mutex_);  // Nobody else has seen it yet.
  }

  // The holder calls this before it unmaps the flag.
  void raise() {
    if (raised()) return;
    pthread_mutex_unlock(&mutex_);  // This takes it off the thread's robust list.
    std::atomic_ref(mutex_.__data.__lock).store(FUTEX_OWNER_DIED);
    wake_if_raised();
  }

  // Returns the futex on which a thread may sleep, unless the flag has been raised by then. The
  // kernel wakes just one sleeper, so each calls pass_on() after its sleep.
  futex_waitv prepare_sleep() {
    const std::atomic_ref word(reinterpret_cast<unsigned&>(mutex_.__data.__lock));
    if ((word.load() & FUTEX_WAITERS) == 0) word.fetch_or(FUTEX_WAITERS);
    return {word.load(), reinterpret_cast<__u64>(&mutex_), FUTEX_32};
  }
  static void pass_on(const futex_waitv* slept_on) {
    reinterpret_cast<DeathFlag*>(slept_on->uaddr)->wake_if_raised();
  }

  bool raised() const {
    return (__atomic_load_n(&mutex_.__data.__lock, __ATOMIC_RELAXED) & FUTEX_OWNER_DIED) != 0;
  }

 private:
  static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0);

  void wake_if_raised() {
    if (raised()) syscall(SYS_futex, &mutex_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

  pthread_mutex_t mutex_;
};

}  // namespace uhca
