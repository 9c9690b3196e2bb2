// What the soaks share: their seed, their messages, and their check of the arena.
#pragma once

#include <array>
#include <future>
#include <thread>

#include "tests/support/holdings.h"
#include "tests/support/peer.h"

namespace uhca::test {

inline u64 soak_seed() { return setting("UHCA_TEST_SEED", 1); }

inline constexpr u64 kSlotBytes = 5 * kPageSize;  // A receive of this size takes any of the SENDs.

// A SEND to unshared memory travels in its CQE up to 32 bytes, is staged up to 16 KiB, and is
// copied by a system call beyond that. The sizes lie on both sides of each limit.
inline u64 send_size(u64 number) {
  static constexpr std::array<u64, 11> kSizes{8,    1000, 33,    16384, 32,  200,
                                              4097, 65,   16385, 1024,  9001};
  return kSizes[number % kSizes.size()];
}

// Pages stay unshared if the process has a second thread when they are registered.
inline Owned<ibv_mr> register_beside_a_thread(const Device& device, Bytes bytes) {
  return std::async(std::launch::async, [&] { return device.register_memory(bytes); }).get();
}

// A CQ's staging area takes up to 4 MiB of the arena, and is given back after 250 ms of silence.
inline DaemonHoldings holdings_after_silence() {
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  return settled_holdings();
}

inline void expect_nothing_left_since(const DaemonHoldings& before) {
  const DaemonHoldings after = holdings_after_silence();
  EXPECT_EQ(after.descriptors, before.descriptors);
  // Freed numbers rest before they are used again, so the tables grow by a bounded amount.
  EXPECT_LE(after.shared_kib, before.shared_kib + 1024);
#ifndef __SANITIZE_ADDRESS__  // Its quarantine keeps freed memory.
  EXPECT_LE(after.heap_kib, before.heap_kib + 1024);
#endif
}

}  // namespace uhca::test
