// `host_cost WHAT COUNT` prints the microseconds that one call takes in a program with COUNT
// regions, or with COUNT waiting senders. bench/compare sets the figures against one another.
#include <cstdio>
#include <map>
#include <string>

#include "bench/costs/costs.h"

int main(int argc, char** argv) try {
  using namespace uhca::bench;
  const std::map<std::string, double (*)(uhca::u64)> costs{
      {"destroy-qp-alone", destroy_qp_alone},
      {"destroy-qp-beside-neighbour", destroy_qp_beside_neighbour},
      {"deregister-thread-first", deregister_thread_first},
      {"deregister-regions-first", deregister_regions_first},
      {"fork-before", fork_before},
      {"fork-with", fork_with},
      {"fork-after", fork_after},
      {"munmap-unrelated", munmap_unrelated},
      {"munmap-registered", munmap_registered},
      {"empty-poll", empty_poll},
  };
  const uhca::u64 count = argc == 3 ? std::strtoull(argv[2], nullptr, 10) : 0;
  if (count == 0 || !costs.contains(argv[1])) {
    std::fputs("usage: host_cost WHAT COUNT, where WHAT is one of\n", stderr);
    for (const auto& cost : costs) std::fprintf(stderr, "  %s\n", cost.first.c_str());
    return 2;
  }
  std::printf("%f\n", costs.at(argv[1])(count));
} catch (const std::exception& error) {
  std::fprintf(stderr, "host_cost: %s\n", error.what());
  return 1;
}
