// A copy from memory that is paged on demand may sleep in a page fault for any length of time.
#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <thread>

#include "base/sparse_memory.h"
#include "model/memory/dma.h"
#include "model/shared/raw_memory.h"
#include "tests/model/transport/bare_engine.h"

namespace uhca::test {
namespace {

using namespace model;

class SlowFault : public testing::TestWithParam<Reach> {};

TEST_P(SlowFault, StoresNothingOnceTheLeaseHasEnded) {
  const BareEngine engine;
  const auto worker = engine.create_worker();
  u8* source = map_sparse(kPageSize);
  const Fd faults(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK)));
  uffdio_api api{.api = UFFD_API};
  uffdio_register watch{.range = {reinterpret_cast<u64>(source), kPageSize},
                        .mode = UFFDIO_REGISTER_MODE_MISSING};
  ASSERT_EQ(ioctl(faults.get(), UFFDIO_API, &api), 0) << "this test needs userfaultfd";
  ASSERT_EQ(ioctl(faults.get(), UFFDIO_REGISTER, &watch), 0);

  const std::jthread handler([&] {
    pollfd fault{.fd = faults.get(), .events = POLLIN};
    EXPECT_EQ(poll(&fault, 1, 10'000), 1);
    engine.revoke(*worker);
    uffdio_zeropage page{.range = watch.range};
    EXPECT_EQ(ioctl(faults.get(), UFFDIO_ZEROPAGE, &page), 0);
  });
  std::vector<u8> target(100, 1);
  const Extent to{target.data(), target.size(), GetParam(), worker->window()};
  const Extent from{source, kPageSize, Reach::kFollowed, worker->window()};
  EXPECT_EQ(copy_extent(*worker, to, from, target.size()), Step::kRevoked);
  EXPECT_EQ(target, std::vector<u8>(100, 1));
  raw_munmap(source, kPageSize);
}

INSTANTIATE_TEST_SUITE_P(Targets, SlowFault,
                         testing::Values(Reach::kShared, Reach::kRemote, Reach::kFollowed));

}  // namespace
}  // namespace uhca::test
