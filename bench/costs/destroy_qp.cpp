// Destroying a QP that is connected and has carried a message.
#include <atomic>

#include "bench/costs/costs.h"
#include "bench/costs/regions.h"
#include "bench/loopback.h"

namespace uhca::bench {
namespace {

enum class Phase : u8 { kPreparing, kNeighbourWanted, kMeasuring, kOver };

void await_phase(const std::atomic<Phase>& phase, Phase wanted) {
  while (phase.load() != wanted) usleep(1000);
}

// The neighbour writes between two QPs of its own, and so spends nearly all its time in the engine.
void be_neighbour(std::atomic<Phase>& phase, bool busy) {
  await_phase(phase, Phase::kNeighbourWanted);
  if (!busy) {
    // Waking an idle CPU for the daemon can cost more than the whole call, and would hide what the
    // neighbour costs. So a program that is alone on the fabric has its other CPU occupied too.
    for (phase.store(Phase::kMeasuring); phase.load() != Phase::kOver;) {
    }
    return;
  }
  const Device device;
  const Loopback pair(device);
  phase.store(Phase::kMeasuring);
  while (phase.load() != Phase::kOver) pair.write_batch(Loopback::kHalf, 64);
}

double destroy_qps(std::atomic<Phase>& phase, u64 count) {
  const Device device;
  const Regions regions(device, count);
  phase.store(Phase::kNeighbourWanted);
  await_phase(phase, Phase::kMeasuring);
  // The figure is a mean, because only some of the calls meet the neighbour at a bad moment.
  constexpr u32 kQps = 300;
  double total = 0;
  for (u32 i = 0; i < kQps; ++i) {
    Loopback pair(device);
    pair.write_batch(8, 1);
    total += microseconds_of([&] { pair.from.reset(); });
  }
  phase.store(Phase::kOver);
  return total / kQps;
}

double destroy_qp(u64 count, bool busy) {
  auto& phase = *shared<std::atomic<Phase>>();
  return in_two_processes([&](int side) {
    if (side == 0) return destroy_qps(phase, count);
    be_neighbour(phase, busy);
    return 0.0;
  });
}

}  // namespace

double destroy_qp_alone(u64 count) { return destroy_qp(count, false); }
double destroy_qp_beside_neighbour(u64 count) { return destroy_qp(count, true); }

}  // namespace uhca::bench
