// Clocks, medians and CPUs, for the programs that bench/compare runs.
#pragma once

#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "tests/support/endpoint.h"

namespace uhca::bench {

using namespace uhca::test;

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// Pins the calling thread to the nth of the CPUs that the parent process may use.
inline void pin_to(int nth) {
  cpu_set_t allowed;
  sched_getaffinity(getppid(), sizeof allowed, &allowed);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && nth-- != 0) CPU_CLR(cpu, &allowed);
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
}

// Zeroed memory that a forked child shares with its parent.
template <class T>
T* shared(size_t bytes = sizeof(T)) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  return static_cast<T*>(memory);
}

// Runs `side(0)` here and `side(1)` in a child, each on its own CPU.
template <class Side>
double in_two_processes(Side side) {
  alarm(60);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    pin_to(1);
    side(1);
    _exit(0);
  }
  usleep(10'000);  // the child takes its CPUs from ours
  pin_to(0);
  const double result = side(0);
  waitpid(child, nullptr, 0);
  return result;
}

}  // namespace uhca::bench
