// A mutex that forked children share, as they share the socket that it guards.
#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <new>

#include "base/death_flag.h"

namespace uhca::ipc {

class FamilyMutex {
 public:
  FamilyMutex() {
    void* page =
        mmap(nullptr, sizeof *mutex_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) throw std::bad_alloc();
    mutex_ = static_cast<pthread_mutex_t*>(page);
    make_robust(*mutex_);
  }
  FamilyMutex(const FamilyMutex&) = delete;
  FamilyMutex& operator=(const FamilyMutex&) = delete;
  ~FamilyMutex() { munmap(mutex_, sizeof *mutex_); }

  // False if the last holder died with it.
  bool lock() {
    if (pthread_mutex_lock(mutex_) != EOWNERDEAD) return true;
    pthread_mutex_consistent(mutex_);
    return false;
  }
  void unlock() { pthread_mutex_unlock(mutex_); }

 private:
  pthread_mutex_t* mutex_;
};

}  // namespace uhca::ipc
