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
