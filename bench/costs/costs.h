// What a program pays for one call, in microseconds, when it has many regions or many QPs.
#pragma once

#include "bench/timing.h"

namespace uhca::bench {

double destroy_qp_alone(u64 count);
double destroy_qp_beside_neighbour(u64 count);

double deregister_thread_first(u64 count);
double deregister_regions_first(u64 count);

double fork_before(u64 count);
double fork_with(u64 count);
double fork_after(u64 count);

double munmap_unrelated(u64 count);
double munmap_registered(u64 count);

double empty_poll(u64 senders);

template <class Call>
double microseconds_of(Call call) {
  const auto start = Clock::now();
  call();
  return seconds_since(start) * 1e6;
}

template <class Sample>
double median_of(size_t count, Sample sample) {
  std::vector<double> samples(count);
  std::ranges::generate(samples, sample);
  return median(std::move(samples));
}

}  // namespace uhca::bench
