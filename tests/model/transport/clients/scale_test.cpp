// Large numbers of objects, under a desktop's limit on open files.
#include <sys/resource.h>

#include <fstream>
#include <list>

#include "tests/support/holdings.h"
#include "tests/support/peer.h"

namespace uhca::test {
namespace {

class Scale : public testing::Test {
 protected:
  Scale() {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = 1024;
    setrlimit(RLIMIT_NOFILE, &files);
    connect(source_.qp.get(), device_.address_of(*source_.qp));
  }

  Device device_;
  Endpoint source_{device_};
};

u64 count_mappings() {
  std::ifstream maps("/proc/self/maps");
  u64 lines = 0;
  for (std::string line; std::getline(maps, line);) ++lines;
  return lines;
}

TEST_F(Scale, TenThousandQps) {
  const Pages target(kPageSize);
  const auto mr = device_.register_memory(target.bytes());
  const DaemonHoldings before = settled_holdings();
  std::vector<Owned<ibv_qp>> qps;
  for (int pair = 0; pair < 5000; ++pair) {
    ibv_qp* a = qps.emplace_back(device_.create_qp(source_.cq.get(), 4)).get();
    ibv_qp* b = qps.emplace_back(device_.create_qp(source_.cq.get(), 4)).get();
    connect(a, device_.address_of(*b));
    connect(b, device_.address_of(*a));
  }
  for (const auto& qp : qps) {
    perform(qp.get(), {IBV_WR_ATOMIC_FETCH_AND_ADD, source_.part(0, 8), Remote::of(*mr), 0, 1});
  }
  EXPECT_EQ(*reinterpret_cast<u64*>(target.data()), qps.size());
  EXPECT_LT(settled_holdings().shared_kib - before.shared_kib, qps.size() * 12);
}

// Every other page, so that no two shared ranges merge into one mapping.
TEST_F(Scale, AHundredThousandMrs) {
  constexpr u64 kRegions = 100'000;
  const Pages pages(2 * kRegions * kPageSize);
  const u64 mappings_before = count_mappings();
  std::vector<Owned<ibv_mr>> mrs;
  mrs.reserve(kRegions);
  for (u64 i = 0; i < kRegions; ++i) {
    mrs.push_back(device_.register_memory(pages.bytes().subspan(2 * i * kPageSize, kPageSize)));
  }
  u64 most_mappings = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> most_mappings;
  EXPECT_LE(count_mappings() - mappings_before, most_mappings / 4 + 16);

  for (u64 i = 0; i < kRegions; i += 7) {
    fill(source_.pages.bytes(), i);
    perform(source_.qp.get(), {IBV_WR_RDMA_WRITE, source_.part(0, kPageSize), Remote::of(*mrs[i])});
  }
  mrs.clear();
  for (u64 i = 0; i < kRegions; i += 7) {
    ASSERT_TRUE(holds(pages.bytes().subspan(2 * i * kPageSize, kPageSize), i)) << i;
  }
}

TEST_F(Scale, OneMrOfEightGibibytes) {
  constexpr u64 kGibibyte = u64{1} << 30;
  const Pages pages(8 * kGibibyte);
  std::vector<u64> offsets{0, 8 * kGibibyte - kPageSize};
  for (u64 boundary = 1; boundary < 8; ++boundary) offsets.push_back(boundary * kGibibyte - 100);
  {
    const auto mr = device_.register_memory(pages.bytes());
    for (const u64 offset : offsets) {
      fill(source_.pages.bytes(), offset);
      perform(source_.qp.get(),
              {IBV_WR_RDMA_WRITE, source_.part(0, kPageSize), Remote::of(*mr) + offset});
    }
  }
  for (const u64 offset : offsets)
    EXPECT_TRUE(holds(pages.bytes().subspan(offset, kPageSize), offset));
}

TEST_F(Scale, SixtyFourClients) {
  constexpr u64 kAdditions = 100;
  std::list<Peer> clients;
  std::vector<Owned<ibv_qp>> qps;
  for (int i = 0; i < 64; ++i) {
    Peer& client = clients.emplace_back(+[](Channel& channel) {
      const Device device;
      const Endpoint end = channel.endpoint(device);
      const auto counter = channel.receive<Remote>();
      for (u64 n = 0; n < kAdditions; ++n) {
        perform(end.qp.get(), {IBV_WR_ATOMIC_FETCH_AND_ADD, end.part(0, 8), counter, 0, 1});
      }
    });
    client.connect(device_, qps.emplace_back(device_.create_qp(source_.cq.get(), 4)).get());
  }
  for (Peer& client : clients) client.send(source_.remote());
  for (Peer& client : clients) EXPECT_TRUE(client.finish());
  EXPECT_EQ(source_.word(0), clients.size() * kAdditions);
}

}  // namespace
}  // namespace uhca::test
