// The WQEs of raw packet QPs on cards that want a frame's headers inline, which the model does not.
#include "verbs/datapath/frame.h"

#include <gtest/gtest.h>

#include <numeric>

namespace uhca::verbs {
namespace {

constexpr u32 kRingBlocks = 16;

// Reads the WQE at a block as a card would. Returns the frame.
std::vector<u8> frame_in(std::vector<u8> ring, u32 block, u32 size, u32 headers) {
  std::ranges::rotate(ring, ring.begin() + size_t{block} * kBlockBytes);
  mlx5_wqe_eth_seg segment;
  std::memcpy(&segment, &ring[kSegmentBytes], sizeof segment);
  EXPECT_EQ(big_endian(segment.inline_hdr_sz), headers);
  EXPECT_EQ(segment.cs_flags, MLX5_ETH_WQE_L3_CSUM | MLX5_ETH_WQE_L4_CSUM);
  EXPECT_EQ(segment.mss, 0);
  std::vector<u8> frame(&ring[30], &ring[30 + headers]);
  u32 at = align_up(30 + headers, 16);
  while (at < size) {
    const u32 word = load_be<u32>(&ring[at]);
    const u32 length = word & ~MLX5_INLINE_SEG;
    EXPECT_NE(length, 0U);
    const u8* data =
        word != length ? &ring[at + 4] : reinterpret_cast<u8*>(load_be<u64>(&ring[at + 8]));
    frame.insert(frame.end(), data, data + length);
    at += word != length ? align_up(4 + length, 16) : 16;
  }
  EXPECT_EQ(at, size);
  return frame;
}

TEST(FrameWqe, HoldsTheHeadersThatTheCardAsksFor) {
  std::vector<u8> bytes(200);
  std::iota(bytes.begin(), bytes.end(), 1);
  for (const u8 headers : {0, 18, 146}) {
    const SendQueue queue(
        {}, {.transport = Transport::kEthernet, .max_inline = 200, .frames = {headers, true}});
    for (const u32 length : {18, 19, 60, 146, 200}) {
      for (u32 cut = 0; cut <= length; ++cut) {
        const auto start = reinterpret_cast<u64>(bytes.data());
        const std::array<ibv_sge, 2> sges{{{start, cut}, {start + cut, length - cut}}};
        for (const unsigned inlined : {0U, unsigned{IBV_SEND_INLINE}}) {
          const Frame<ibv_sge> frame(queue, sges, IBV_SEND_IP_CSUM | inlined);
          ASSERT_TRUE(frame.is_valid());
          std::vector<u8> ring(size_t{kRingBlocks} * kBlockBytes, 0xee);
          const u32 block = kRingBlocks - 1 - cut % 4;
          const u32 size = frame.write(ring.data(), ring.size() - 1, block);
          ASSERT_EQ(size, frame.wqe_bytes());
          ASSERT_EQ(frame_in(ring, block, size, std::min<u32>(headers, length)),
                    std::vector(bytes.begin(), bytes.begin() + length));
        }
      }
    }
    const ibv_sge runt{reinterpret_cast<u64>(bytes.data()), 17};
    EXPECT_EQ(Frame<ibv_sge>(queue, {&runt, 1}, 0).is_valid(), headers == 0);
  }
}

}  // namespace
}  // namespace uhca::verbs
