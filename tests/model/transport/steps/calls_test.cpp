// The requester on a clean path, with a clock that the test moves.
#include <gtest/gtest.h>

#include "model/transport/requester.h"
#include "tests/model/transport/bare_engine.h"

namespace uhca::test {
namespace {

using namespace model;

u64 fake_now = 0;

class Calls : public testing::Test {
 protected:
  Calls() {
    fake_now = 1;
    worker_->now_ns = [] { return fake_now; };
    qp_.attributes.mtu = 1;
  }

  Halt run() { return Requester(*worker_, engine_.adapter(), qp_).run(100); }

  BareEngine engine_;
  std::unique_ptr<Worker> worker_ = engine_.create_worker();
  Qp& qp_ = engine_.create_qp();
};

TEST_F(Calls, TheRnrTimerMeasuresOutTheRetries) {
  qp_.attributes.rnr_retry = 2;
  qp_.attributes.min_rnr_timer = 12;
  engine_.post(qp_);
  for (int retry = 0; retry < 2; ++retry, ++fake_now) {
    EXPECT_EQ(run(), Halt::kNoReceive);
    fake_now += rnr_delay_ns(12) - 1;
    EXPECT_EQ(run(), Halt::kNoReceive);
  }
  EXPECT_EQ(run(), Halt::kRefused);
}

TEST_F(Calls, AMessageGoesAsSoonAsItsReceiveIsPosted) {
  qp_.attributes.rnr_retry = 1;
  for (u32 message = 1; message <= 3; ++message) {
    engine_.post(qp_);
    EXPECT_EQ(run(), Halt::kNoReceive);
    engine_.post_receive(qp_);
    EXPECT_EQ(run(), Halt::kEmpty);
    EXPECT_EQ(expected_psn(qp_), message);
  }
}

TEST_F(Calls, AnEmptyWriteOrReadNeedsNoRkey) {
  for (const u8 opcode : {MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_READ}) {
    engine_.post(qp_, {.opcode = opcode, .length = 0, .rkey = 0});
    ASSERT_EQ(run(), Halt::kEmpty);
  }
  EXPECT_EQ(expected_psn(qp_), 2U);
}

TEST_F(Calls, TheFastPathLeavesAWqeThatIsAnnouncedOnlyInPart) {
  for (int message = 0; message < 3; ++message) {
    engine_.post(qp_, {MLX5_OPCODE_RDMA_WRITE});
    ASSERT_EQ(run(), Halt::kEmpty);
  }
  ASSERT_GT(qp_.send.fast_messages(), 0U);
  engine_.post(qp_, {.opcode = MLX5_OPCODE_RDMA_WRITE, .length = MLX5_INLINE_SEG | 40});
  u8* wqe = find_connection(*worker_, engine_.adapter().index, qp_.number)->ring.at(3);
  reinterpret_cast<mlx5_wqe_ctrl_seg*>(wqe)->qpn_ds = big_endian(qp_.number << 8 | 5);
  EXPECT_EQ(run(), Halt::kRefused);
  EXPECT_EQ(qp_.send.head, 3);
}

TEST_F(Calls, TheFastPathWrapsThePsn) {
  qp_.send.head_psn = kPsnMask - 4;
  qp_.sequence.store({kPsnMask - 4});
  engine_.exchange(*worker_, qp_, 10);
  EXPECT_EQ(qp_.send.fast_messages(), 9U);
  EXPECT_EQ(qp_.send.head_psn, 5U);
  EXPECT_EQ(qp_.sequence.load(), Sequence{}.after(5, 10));
}

TEST_F(Calls, AReadOfSeveralSegmentsIsOneMessageAndOneRequest) {
  engine_.post(qp_, {MLX5_OPCODE_RDMA_READ, 200 * 256, 64 << 10});
  EXPECT_EQ(run(), Halt::kEmpty);
  EXPECT_EQ(qp_.sequence.load(), Sequence{}.after(200, 1));
  EXPECT_EQ(qp_.send.segments.value(), 1U);
  EXPECT_EQ(qp_.send.reply_packets.value(), 200U);
}

}  // namespace
}  // namespace uhca::test
