// Ordering between this processor and a device. A fence between threads is not enough on Arm,
// where a device sits outside the inner shareable domain.
#pragma once

#include <atomic>

#include "base/unseen_order.h"

namespace uhca::hw {

// Earlier stores to DMA memory are visible to the device before later ones: a WQE, then the
// doorbell record that announces it.
inline void order_writes_for_device() {
#if defined(__x86_64__)
  asm volatile("" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dmb oshst" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Later loads and stores follow an earlier load: an entry's owner bit, then its contents.
inline void order_reads_from_device() {
  note_acquire(&work_left_to_daemon);  // The entry may be the daemon's, for another thread's work.
#if defined(__x86_64__)
  asm volatile("" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dmb oshld" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Earlier stores to DMA memory are visible before a later store to the BAR. VFIO maps a BAR
// uncached, never write-combining, so x86 keeps this order by itself.
inline void order_writes_before_doorbell() {
#if defined(__x86_64__)
  asm volatile("" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dsb st" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace uhca::hw
