// Deregistering all the regions of a threaded program. The figure is the mean for one region.
#include <thread>

#include "bench/costs/costs.h"
#include "bench/costs/regions.h"

namespace uhca::bench {
namespace {

double deregister(u64 count, bool thread_first) {
  const Device device;
  if (thread_first) std::thread(pause).detach();
  Regions regions(device, count);
  if (!thread_first) std::thread(pause).detach();
  return microseconds_of([&] { regions.deregister_all(); }) / static_cast<double>(count);
}

}  // namespace

double deregister_thread_first(u64 count) { return deregister(count, true); }
double deregister_regions_first(u64 count) { return deregister(count, false); }

}  // namespace uhca::bench
