// Polling an empty CQ while each of its QPs has a SEND that waits for a receive.
#include "bench/costs/costs.h"

namespace uhca::bench {

double empty_poll(u64 senders) {
  const Device device;
  const auto cq = device.create_cq(static_cast<int>(senders));
  std::vector<Owned<ibv_qp>> qps;
  qps.reserve(senders);
  for (u64 i = 0; i < senders; ++i) {
    qps.push_back(device.create_qp(cq.get(), 1));
    connect(qps.back().get(), device.address_of(*qps.back()));
  }
  for (const auto& qp : qps) post(qp.get(), {});

  // The figure is a mean, so that work which only some of the polls do counts too.
  const auto poll_for = [&](double seconds) {
    constexpr u32 kBatch = 32;
    const auto start = Clock::now();
    double polls = 0;
    for (; seconds_since(start) < seconds; polls += kBatch) {
      for (u32 i = 0; i < kBatch; ++i) require(!poll(cq.get()), "finding the CQ empty");
    }
    return seconds_since(start) * 1e6 / polls;
  };
  poll_for(0.05);  // The daemon learns the routes meanwhile.
  return poll_for(0.2);
}

}  // namespace uhca::bench
