// What a post, a poll and a registration cost. On the model a post includes the transfer.
#include <benchmark/benchmark.h>

#include <algorithm>

#include "bench/loopback.h"

namespace uhca::bench {
namespace {

constexpr u32 kBatch = 64;

// One completion in a batch, as a program that cares for its message rate has it.
void post_write(benchmark::State& state) {
  const Device device;
  const Loopback pair(device);
  const auto size = static_cast<u32>(state.range(0));
  while (state.KeepRunningBatch(kBatch)) pair.write_batch(size, kBatch);
  state.SetBytesProcessed(state.iterations() * size);
}
BENCHMARK(post_write)->Arg(8)->Arg(4096)->Arg(65536);

void post_receive_send_and_poll(benchmark::State& state) {
  const Device device;
  const Loopback pair(device);
  for ([[maybe_unused]] auto iteration : state) {
    post_receive(pair.to.get(), part(*pair.mr, Loopback::kHalf, state.range(0)));
    post(pair.from.get(), {.local = part(*pair.mr, 0, state.range(0))});
    await_success(pair.cq.get());
    await_success(pair.cq.get());
  }
}
BENCHMARK(post_receive_send_and_poll)->Arg(8)->Arg(4096);

void poll_empty(benchmark::State& state) {
  const Device device;
  const auto cq = device.create_cq(16);
  ibv_wc completion;
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(ibv_poll_cq(cq.get(), 1, &completion));
  }
}
BENCHMARK(poll_empty);

void register_and_deregister(benchmark::State& state) {
  const Device device;
  const Pages pages(state.range(0));
  std::ranges::fill(pages.bytes(), 1);
  for ([[maybe_unused]] auto iteration : state) device.register_memory(pages.bytes());
}
BENCHMARK(register_and_deregister)->Arg(64)->Arg(4096)->Arg(1 << 20)->Arg(64 << 20)->UseRealTime();

}  // namespace
}  // namespace uhca::bench

BENCHMARK_MAIN();
