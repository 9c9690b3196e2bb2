#pragma once

#include <linux/futex.h>
#include <pthread.h>

#include <atomic>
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
// nobody ever waits for. Its first word has FUTEX_OWNER_DIED once it is raised.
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
  }

  bool raised() const {
    return (__atomic_load_n(&mutex_.__data.__lock, __ATOMIC_RELAXED) & FUTEX_OWNER_DIED) != 0;
  }

 private:
  static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0);

  pthread_mutex_t mutex_;
};

}  // namespace uhca
