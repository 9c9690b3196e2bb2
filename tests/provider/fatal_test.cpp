// What a program sees when firmware dies. Runs under --quirks crash=ALLOC_XRCD.
#include <fcntl.h>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

TEST_F(Verbs, AFirmwareCrashIsAFatalEventWithFlushedQueues) {
  const auto [a, b] = pair();
  must(receive(b.qp, {b.memory.sge(0, 64)}, 7));

  ibv_xrcd_init_attr trigger{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  EXPECT_EQ(ibv_open_xrcd(context_, &trigger), nullptr);
  await_event(IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(await_status(b.receives(), IBV_WC_WR_FLUSH_ERR).wr_id, 7U);
  EXPECT_EQ(ibv_alloc_pd(context_), nullptr);
  EXPECT_EQ(errno, EIO);
  // The fixture now destroys every object, and requires that to succeed.
}

}  // namespace
}  // namespace uhca::test
