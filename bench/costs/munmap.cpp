// Unmapping one page in a program that has many other regions.
#include <optional>

#include "bench/costs/costs.h"
#include "bench/costs/regions.h"

namespace uhca::bench {
namespace {

double unmap_page(u64 count, bool registered) {
  const Device device;
  const Regions regions(device, count);
  return median_of(201, [&] {
    std::optional<Pages> page(std::in_place, kPageSize);
    fill(page->bytes(), 1);
    const auto mr =
        registered ? device.register_memory(page->bytes()) : Owned<ibv_mr>(nullptr, nullptr);
    return microseconds_of([&] { page.reset(); });
  });
}

}  // namespace

double munmap_unrelated(u64 count) { return unmap_page(count, false); }
double munmap_registered(u64 count) { return unmap_page(count, true); }

}  // namespace uhca::bench
