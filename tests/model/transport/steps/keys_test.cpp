// Indirect keys whose entries have a fixed size, as UCX makes them.
#include <gtest/gtest.h>

#include "model/transport/requester.h"
#include "tests/model/transport/bare_engine.h"

namespace uhca::test {
namespace {

using namespace model;

class FixedEntries : public testing::Test {
 protected:
  static constexpr u64 kStart = 0x7000'0108;  // It is not a multiple of an entry's size.

  // Each entry is a key and an address in it.
  u32 create_fixed(u8 log_size, u64 length, const std::vector<std::pair<u32, u64>>& entries) {
    const u32 number = engine_.create_key(length);
    KeyConfig& config = key(number).config;
    config.mode = KeyMode::kFixedIndirect;
    config.log_page_size = log_size;
    config.start = kStart;
    config.translation_octwords = entries.size();
    for (auto* octword = engine_.adapter().translations.data(); auto [below, address] : entries) {
      *octword++ = std::bit_cast<std::array<u8, 16>>(
          mlx5_wqe_umr_klm_seg{0, big_endian(below), big_endian(address)});
    }
    return number;
  }

  Key& key(u32 number) { return engine_.adapter().keys[number >> 8]; }

  // Writes 16 bytes of ones through the key, and returns whether that succeeded.
  bool write(u32 rkey, u64 offset) {
    std::ranges::fill(engine_.memory(), 0);
    std::ranges::fill(engine_.memory().first(16), 1);
    engine_.post(qp_, {MLX5_OPCODE_RDMA_WRITE, 16, 0, kStart + offset, kMemoryKey, rkey});
    engine_.ring(*worker_, qp_);
    return engine_.poll(engine_.cq_of(qp_)).size() == 1;
  }

  long ones(u64 start, u64 size) {
    return std::ranges::count(engine_.memory().subspan(start, size), 1);
  }

  BareEngine engine_;
  std::unique_ptr<Worker> worker_ = engine_.create_worker();
  Qp& qp_ = engine_.create_qp();
};

TEST_F(FixedEntries, CountFromTheStartOfTheKey) {
  const u32 rkey = create_fixed(12, 0x2000, {{kMemoryKey, 0x5000}, {kMemoryKey, 0x2000}});
  // The second round finds the first one's translations in the cache.
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(write(rkey, 0xffc));
    EXPECT_EQ(ones(0x5ffc, 4), 4);
    EXPECT_EQ(ones(0x2000, 12), 12);
    EXPECT_EQ(ones(16, kDeviceMemoryBytes - 16), 16);
  }
}

TEST_F(FixedEntries, MayBeLongerThanTheKeyBeneathButMoveNothingPastIt) {
  const u32 rkey = create_fixed(30, 1 << 30, {{engine_.create_key(0x1000), 0}});
  for (int message = 0; message < 4; ++message) ASSERT_TRUE(write(rkey, 0xff0));
  EXPECT_GT(qp_.send.fast_messages(), 0U);
  EXPECT_FALSE(write(rkey, 0xff8));
  EXPECT_EQ(ones(0xff8, 16), 0);
}

TEST_F(FixedEntries, MoveNothingIfALaterOneIsBad) {
  const u32 rkey = create_fixed(12, 0x2000, {{kMemoryKey, 0x5000}, {engine_.create_key(4), 0}});
  EXPECT_FALSE(write(rkey, 0xff8));
  EXPECT_EQ(ones(0x5ff8, 8), 0);
}

TEST_F(FixedEntries, GiveNoPieceToAnRkeyThatCannotTakeThemAll) {
  const u32 lkey = create_fixed(12, 0x2000, {{kMemoryKey, 0x5000}, {kMemoryKey, 0x2000}});
  std::ranges::fill(engine_.memory().subspan(0x5ff8, 8), 1);
  engine_.post(qp_, {MLX5_OPCODE_RDMA_WRITE, 16, kStart + 0xff8, 0, lkey, engine_.create_key(12)});
  engine_.ring(*worker_, qp_);
  EXPECT_EQ(ones(0, 16), 0);
}

// Otherwise a message would take time in proportion to the square of its entries.
TEST_F(FixedEntries, AreNotAllCheckedAgainInMidMessage) {
  const u32 last = engine_.create_key(0x1000);
  const u32 lkey = create_fixed(12, 0x3000, {{kMemoryKey, 0}, {kMemoryKey, 0x2000}, {last, 0}});
  const mlx5_wqe_data_seg segment{big_endian(0x3000U), big_endian(lkey), big_endian(kStart)};
  const Buffer buffer{.segments = &segment, .count = 1, .accessor = {&engine_.adapter(), &qp_}};
  Extent extent;
  ASSERT_EQ(extent_of(*worker_, buffer, 0x1000, 0x2000, extent), Step::kDone);
  EXPECT_EQ(extent.address, &engine_.memory()[0x2000]);
  EXPECT_EQ(extent.length, 0x1000U);
  EXPECT_EQ(key(last).users.take(), 0U);
}

TEST_F(FixedEntries, AreNotAllCheckedAgainInMidRead) {
  constexpr u32 kSegment = kSegmentPackets * 256;
  const u32 last = engine_.create_key(kSegment);
  const u32 rkey = create_fixed(std::countr_zero(kSegment), u64{3} * kSegment,
                                {{kMemoryKey, 0}, {kMemoryKey, 0}, {last, 0}});
  qp_.attributes.mtu = IBV_MTU_256;
  engine_.post(qp_, {MLX5_OPCODE_RDMA_READ, 3 * kSegment, kSegment, kStart, kMemoryKey, rkey});
  for (const bool uses_last : {true, false, true}) {
    ASSERT_EQ(Requester(*worker_, engine_.adapter(), qp_).run(1), Halt::kUnfinished);
    EXPECT_EQ(key(last).users.take() != 0, uses_last);
  }
  EXPECT_EQ(engine_.poll(engine_.cq_of(qp_)).size(), 1U);
}

TEST_F(FixedEntries, LendNoRightThatTheKeyBeneathLacks) {
  const u32 region = engine_.create_key(0x1000);
  key(region).config.local_write = false;
  const u32 rkey = create_fixed(12, 0x1000, {{region, 0}});
  engine_.post(qp_, {MLX5_OPCODE_RDMA_READ, 16, 0, kStart, kMemoryKey, rkey});
  engine_.ring(*worker_, qp_);
  ASSERT_EQ(engine_.poll(engine_.cq_of(qp_)).size(), 1U);
  EXPECT_FALSE(write(rkey, 0x100));
  EXPECT_NE(key(region).users.take(), 0U);
}

}  // namespace
}  // namespace uhca::test
