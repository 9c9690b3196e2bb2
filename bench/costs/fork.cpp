// Forking again and again, each time until the child has exited. The program has the same memory
// before its regions are registered, while they are, and after they are gone.
#include "bench/costs/costs.h"
#include "bench/costs/regions.h"

namespace uhca::bench {
namespace {

void fork_and_wait() {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  int status = -1;
  require(child > 0 && waitpid(child, &status, 0) == child && status == 0, "forking");
}

// The median leaves out the first fork, which may have work to do once.
double repeated_fork() {
  return median_of(15, [] { return microseconds_of(fork_and_wait); });
}

}  // namespace

double fork_before(u64 count) {
  const Device device;
  const Regions regions(count);
  return repeated_fork();
}

double fork_with(u64 count) {
  const Device device;
  const Regions regions(device, count);
  return repeated_fork();
}

double fork_after(u64 count) {
  const Device device;
  Regions regions(device, count);
  regions.deregister_all();
  return repeated_fork();
}

}  // namespace uhca::bench
