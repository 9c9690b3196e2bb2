// Reads the engine's counters from the arena, so that a test can tell which path its messages took.
#pragma once

#include <sys/mman.h>

#include <filesystem>

#include "model/shared/objects.h"
#include "tests/support/peer.h"

namespace uhca::test {

// The process must have opened a device.
template <class State>
State& view_of_arena(model::ArenaAddress address) {
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (!read_symlink(fd, closed).string().starts_with("/memfd:uhca-fabric")) continue;
    void* state = mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED,
                       std::stoi(fd.path().filename()), raw(address));
    require(state != MAP_FAILED, "mapping the arena");
    return *static_cast<State*>(state);
  }
  throw std::runtime_error("the arena is not open");
}

// This only grows. It covers the QPs with this number on the first two hosts that ran a program.
inline u64 fast_messages(const ibv_qp& qp) {
  static const auto& first = view_of_arena<model::AdapterState>(model::adapter_address(1));
  static const auto& second = view_of_arena<model::AdapterState>(model::adapter_address(2));
  u64 sum = 0;
  for (const model::Qp* each : {&first.qps[qp.qp_num], &second.qps[qp.qp_num]}) {
    sum += each->send.fast_messages();
    for (const model::RouteTally& tally : each->datagrams) sum += tally.packets.value();
  }
  return sum;
}

// Watches for any thread of the fabric to earn a bias.
class BiasWatch {
 public:
  explicit BiasWatch(model::Claimable kind) : kind_(kind) {}

  // No thread may earn one in a run without membarrier.
  void expect_earned() const {
    EXPECT_EQ(total() > start_, setting("UHCA_TEST_NO_MEMBARRIER", 0) == 0);
  }

 private:
  u64 total() const {
    static const auto& fabric = view_of_arena<model::FabricState>({});
    u64 sum = 0;
    for (u32 slot = 0; slot < fabric.worker_limit.load(); ++slot)
      sum += fabric.workers[slot].biases[raw(kind_)].value();
    return sum;
  }

  model::Claimable kind_;
  u64 start_ = total();
};

}  // namespace uhca::test
