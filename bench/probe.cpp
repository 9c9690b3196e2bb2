// The measurements of bench/compare that no stock program makes. Each prints one number.
//
//   probe cache-line            µs for a cache line to go one way between two processes
//   probe memcpy BYTES          copies a second into shared memory
//   probe threads COUNT         8-byte writes a second, each thread on a QP of its own
//   probe malloc-send BYTES     µs one way between two threaded processes with malloc buffers
//   probe pipe                  µs one way between two processes that sleep on pipes
//   probe events read|poll      the same on a completion channel, by a blocking read or by poll()
//   probe loopback KIND         ns for a message that one thread sends to itself
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <list>
#include <thread>
#include <vector>

#include "bench/loopback.h"
#include "bench/one_thread.h"
#include "bench/timing.h"

namespace uhca::bench {
namespace {

// Half the median time of `round_trip`, in microseconds.
template <class RoundTrip>
double median_one_way(RoundTrip round_trip, int trips_per_sample = 20, size_t count = 2000,
                      double seconds_between = 0) {
  std::vector<double> samples(count);
  for (double& sample : samples) {
    for (const auto since = Clock::now(); seconds_since(since) < seconds_between;) {
    }
    const auto start = Clock::now();
    for (int trip = 0; trip < trips_per_sample; ++trip) round_trip();
    sample = seconds_since(start) * 1e6 / trips_per_sample / 2;
  }
  return median(std::move(samples));
}

double cache_line() {
  struct alignas(128) Line {
    std::atomic<u64> turn;
  };
  auto& lines = *shared<std::array<Line, 2>>();
  return in_two_processes([&](int side) {
    u64 turn = 0;
    return median_one_way([&] {
      ++turn;
      if (side == 0) lines[1].turn.store(turn, std::memory_order_release);
      while (lines[side].turn.load(std::memory_order_acquire) != turn) {
      }
      if (side == 1) lines[0].turn.store(turn, std::memory_order_release);
    });
  });
}

// Each trip is a sample of its own, as it is in perftest.
double pipe_ping_pong() {
  std::array<std::array<int, 2>, 2> pipes{};
  for (auto& ends : pipes) require(pipe(ends.data()) == 0, "pipe");
  return in_two_processes([&](int side) {
    u64 word = 0;
    const auto send = [&] { require(write(pipes[1 - side][1], &word, sizeof word) > 0, "write"); };
    const auto round_trip = [&] {
      if (side == 0) send();
      require(read(pipes[side][0], &word, sizeof word) > 0, "read");
      if (side == 1) send();
    };
    return median_one_way(round_trip, 1, 10'000);
  });
}

double copies(size_t size) {
  const Pages source(size);
  fill(source.bytes(), 1);
  u8* target = shared<u8>(size);
  const u64 count = std::min<u64>((u64{2} << 30) / size, 20'000'000);
  const auto start = Clock::now();
  for (u64 i = 0; i < count; ++i) {
    std::memcpy(target, source.data(), size);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  return static_cast<double>(count) / seconds_since(start);
}

double threads(u64 count) {
  constexpr u32 kBatch = 64;
  constexpr u32 kBatches = 50'000;
  const Device device;
  std::list<Loopback> pairs;
  for (u64 i = 0; i < count; ++i) pairs.emplace_back(device);
  const auto start = Clock::now();
  {
    std::vector<std::jthread> running;
    running.reserve(count);
    for (const Loopback& pair : pairs) {
      running.emplace_back([&pair, nth = running.size()] {
        pin_to(static_cast<int>(nth));
        for (u32 batch = 0; batch < kBatches; ++batch) pair.write_batch(8, kBatch);
      });
    }
  }
  return static_cast<double>(count) * kBatch * kBatches / seconds_since(start);
}

// The two sides of in_two_processes() connect their QPs here.
struct MeetingPlace {
  // Returns once both QPs have four receives.
  void join(int side, const Device& device, ibv_qp* qp, ibv_sge receive) {
    const auto trade = [&](int slot) {
      addresses[slot + side] = device.address_of(*qp);
      while (addresses[slot + 1 - side].load().qp == 0) usleep(100);
      return addresses[slot + 1 - side].load();
    };
    connect(qp, trade(0));
    for (int i = 0; i < 4; ++i) post_receive(qp, receive);
    trade(2);
  }

  std::array<std::atomic<QpAddress>, 4> addresses;
};

// The two ends of ib_send_lat -e can answer each other before either has fallen asleep. Here the
// first waits between trips until the second has.
double event_ping_pong(bool polls) {
  auto& place = *shared<MeetingPlace>();
  return in_two_processes([&](int side) {
    const Device device;
    const Owned<ibv_comp_channel> channel(ibv_create_comp_channel(device.context()),
                                          ibv_destroy_comp_channel);
    const Owned<ibv_cq> receives(ibv_create_cq(device.context(), 16, nullptr, channel.get(), 0),
                                 ibv_destroy_cq);
    Endpoint end(device);
    end.qp = device.create_qp({.send_cq = end.cq.get(),
                               .recv_cq = receives.get(),
                               .cap = {8, 8, 1, 1},
                               .qp_type = IBV_QPT_RC});
    must(ibv_req_notify_cq(receives.get(), 0));
    place.join(side, device, end.qp.get(), end.part(8, 8));
    const auto round_trip = [&] {
      if (side == 0) perform(end.qp.get(), {.local = end.part(0, 8)});
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      require(!polls || is_readable(channel->fd), "poll");
      require(ibv_get_cq_event(channel.get(), &cq, &context) == 0, "ibv_get_cq_event");
      ibv_ack_cq_events(cq, 1);
      must(ibv_req_notify_cq(cq, 0));
      await_success(cq);
      post_receive(end.qp.get(), end.part(8, 8));
      if (side == 1) perform(end.qp.get(), {.local = end.part(0, 8)});
    };
    return median_one_way(round_trip, 1, 10'000, side == 0 ? 10e-6 : 0);
  });
}

double malloc_send(size_t size) {
  auto& place = *shared<MeetingPlace>();
  return in_two_processes([&](int side) {
    std::thread(pause).detach();
    const Device device;
    std::vector<u8> buffer(2 * size + 1);
    const auto mr = device.register_memory(Bytes(buffer).subspan(1));
    const auto cq = device.create_cq(16);
    const auto qp = device.create_qp(cq.get(), 8);
    place.join(side, device, qp.get(), part(*mr, size, size));

    const auto send = [&] { post(qp.get(), {.local = part(*mr, 0, size)}); };
    return median_one_way([&] {
      if (side == 0) send();
      for (std::optional<ibv_wc> done; !done || done->opcode != IBV_WC_RECV;) {
        done = poll(cq.get());
        require(!done || done->status == IBV_WC_SUCCESS, "a work request");
      }
      if (side == 1) send();
      post_receive(qp.get(), part(*mr, size, size));
    });
  });
}

double measure(std::string_view what, const char* argument) {
  const u64 number = std::strtoull(argument, nullptr, 10);
  if (what == "cache-line") return cache_line();
  if (what == "pipe") return pipe_ping_pong();
  if (what == "events") return event_ping_pong(std::string_view(argument) == "poll");
  if (what == "loopback") return loopback_nanoseconds(argument);
  if (what == "memcpy" && number != 0) return copies(number);
  if (what == "threads" && number != 0) return threads(number);
  if (what == "malloc-send" && number != 0) return malloc_send(number);
  throw std::invalid_argument(
      "usage: probe cache-line | memcpy BYTES | threads COUNT | malloc-send BYTES | pipe | "
      "events read|poll | loopback KIND");
}

}  // namespace
}  // namespace uhca::bench

int main(int argc, char** argv) try {
  std::printf("%f\n", uhca::bench::measure(argc > 1 ? argv[1] : "", argc > 2 ? argv[2] : ""));
} catch (const std::exception& error) {
  std::fprintf(stderr, "probe: %s\n", error.what());
  return 1;
}
