// The short ways to post a request write the same WQE, record and doorbell as the general one.
#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "verbs/datapath/send_batch.h"

namespace uhca::verbs {
namespace {

constexpr u32 kMostInline = 60;
constexpr u32 kNumber = 0xabcdef;

// A send queue in plain memory, of which every request is done as soon as it has been looked at.
class PlainQueue final : public Explainer {
 public:
  PlainQueue(Transport transport, bool exclusive)
      : queue({ring_.data(), kBlocks, 6, 2, 2, &record_, exclusive, this},
              {transport, {.page = page_.data()}, kMostInline, false, true}) {
    queue.set_number(kNumber);
    queue.accept_posts(true);
  }

  void explain(std::string_view /*cause*/) override {}

  int post(ibv_send_wr wr) {
    ibv_send_wr* bad = nullptr;
    return queue.post(&wr, &bad);
  }

  // Returns the ring, and then the record, the doorbell and the wr_id of the latest request.
  std::pair<std::vector<u8>, std::array<u64, 3>> take() {
    std::pair seen{
        std::vector(ring_.begin(), ring_.end()),
        std::array<u64, 3>{big_endian(record_), load_be<u64>(&page_[hw::kUarSendDoorbell]),
                           queue.slot(done_).wr_id}};
    ring_.fill(0);
    queue.retire(done_ = queue.head());
    return seen;
  }

  u8 fence() const { return queue.block(done_)[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)]; }

 private:
  static constexpr u32 kBlocks = 8;

  alignas(8) std::array<u8, kBlocks * kBlockBytes> ring_{};
  alignas(8) std::array<u8, 4096> page_{};
  u32 record_ = 0;
  Cursor done_ = 0;

 public:
  SendQueue queue;
};

class SendPaths : public testing::TestWithParam<bool> {
 protected:
  SendPaths() {
    std::thread([] {}).join();  // Until a process has had a thread, every queue is exclusive.
    std::iota(data_.begin(), data_.end(), 1);
  }

  // With a second SGE, which is empty, a request takes the general path.
  ibv_send_wr request(int opcode, unsigned flags, u32 length, int sges) {
    sges_[0] = {reinterpret_cast<u64>(data_.data()), length, 0x11223344};
    ibv_send_wr wr{length, nullptr, sges_.data(), sges, static_cast<ibv_wr_opcode>(opcode), flags};
    wr.imm_data = 0x55667788;
    wr.wr.atomic = {0x0102030405060708, 0x1112131415161718, 0x2122232425262728, 0x31323334};
    wr.qp_type.xrc.remote_srqn = 0x414243;
    return wr;
  }

  std::array<u8, kMostInline + 1> data_;
  std::array<ibv_sge, 2> sges_{};
};

INSTANTIATE_TEST_SUITE_P(Exclusive, SendPaths, testing::Bool());

TEST_P(SendPaths, OneSgeIsPostedOrRefusedAsByTheGeneralPath) {
  AddressHandle address{};
  address.vector.rlid = 0x5152;
  for (const Transport transport :
       {Transport::kRc, Transport::kUc, Transport::kUd, Transport::kXrc}) {
    PlainQueue simple(transport, GetParam());
    PlainQueue general(transport, GetParam());
    for (const int opcode :
         {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
          IBV_WR_RDMA_READ, IBV_WR_SEND_WITH_INV, IBV_WR_TSO}) {
      for (unsigned flags = 0; flags < 2 * IBV_SEND_INLINE; ++flags) {
        for (u32 length = 0; length <= data_.size(); ++length) {
          SCOPED_TRACE(fmt::format("transport {}, opcode {}, flags {}, length {}", raw(transport),
                                   opcode, flags, length));
          ibv_send_wr one = request(opcode, flags, length, 1);
          if (transport == Transport::kUd) one.wr.ud.ah = &address;
          ibv_send_wr two = one;
          two.num_sge = 2;
          ASSERT_EQ(simple.post(one), general.post(two));
          ASSERT_EQ(simple.take(), general.take());
        }
      }
    }
  }
}

// A request behind a small fence takes the general path too.
TEST_P(SendPaths, AnAtomicIsPostedAsByTheGeneralPath) {
  for (const Transport transport : {Transport::kRc, Transport::kXrc}) {
    PlainQueue simple(transport, GetParam());
    PlainQueue general(transport, GetParam());
    for (u32 length = 0; length <= 16; ++length) {
      for (const int opcode : {IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        // Two requests with no data are as long as the invalidation.
        for (int i = 0; i < 2; ++i) ASSERT_EQ(simple.post({.opcode = IBV_WR_SEND}), 0);
        ASSERT_EQ(general.post({.opcode = IBV_WR_LOCAL_INV}), 0);
        simple.take();
        general.take();
        const ibv_send_wr wr = request(opcode, IBV_SEND_FENCE, length, 1);
        ASSERT_EQ(simple.post(wr), 0);
        ASSERT_EQ(general.post(wr), 0);
        ASSERT_EQ(simple.take(), general.take());
      }
    }
  }
}

TEST_P(SendPaths, ABatchOfOneIsPostedAsByTheGeneralPath) {
  PlainQueue general(Transport::kRc, GetParam());
  PlainQueue batched(Transport::kRc, GetParam());
  for (u32 length = 0; length <= kMostInline; ++length) {
    ASSERT_EQ(general.post(request(IBV_WR_SEND, IBV_SEND_INLINE, length, 2)), 0);
    SendBatch batch(batched.queue);
    std::memset(batch.first_place(), 0, 2 * kBlockBytes);
    batch.start();
    batch.open<Transport::kRc>(batch.first_place(), IBV_WR_SEND, length, 0);
    batch.set_inline(data_.data(), length);
    ASSERT_EQ(batch.complete<hw::MappedDoorbell>(), 0);
    ASSERT_EQ(batched.take(), general.take()) << length;
  }
}

TEST_P(SendPaths, TheDoorbellAndTheRecordNameTheRequest) {
  PlainQueue plain(Transport::kRc, GetParam());
  for (u64 count = 0; count < 0x10002; ++count) {
    ASSERT_EQ(plain.post(request(IBV_WR_RDMA_WRITE, 0, 8, 1)), 0);
    const u64 control =
        (count & 0xffff) << 40 | u64{MLX5_OPCODE_RDMA_WRITE} << 32 | kNumber << 8 | 3;
    ASSERT_EQ(plain.take().second, (std::array<u64, 3>{(count + 1) & 0xffff, control, 8}));
  }
}

TEST_P(SendPaths, OnlyTheRequestAfterAChangeOfKeyHasASmallFence) {
  PlainQueue plain(Transport::kRc, GetParam());
  for (const unsigned flags : {0U, unsigned{IBV_SEND_INLINE}}) {
    ASSERT_EQ(plain.post({.opcode = IBV_WR_LOCAL_INV}), 0);
    for (const u8 fence : {int{MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE}, 0}) {
      plain.take();
      ASSERT_EQ(plain.post(request(IBV_WR_SEND, flags, 8, 1)), 0);
      EXPECT_EQ(plain.fence(), fence);
    }
  }
}

TEST_P(SendPaths, AQueueThatIsResetTakesNothing) {
  PlainQueue plain(Transport::kRc, GetParam());
  plain.queue.reset();
  EXPECT_EQ(plain.post(request(IBV_WR_SEND, 0, 8, 1)), EINVAL);
  EXPECT_EQ(plain.post(request(IBV_WR_SEND, IBV_SEND_INLINE, 8, 1)), EINVAL);
  EXPECT_EQ(plain.post(request(IBV_WR_SEND, IBV_SEND_INLINE, kMostInline, 1)), EINVAL);
  ibv_send_wr chain = request(IBV_WR_SEND, 0, 8, 1);
  ibv_send_wr second = chain;
  chain.next = &second;
  EXPECT_EQ(plain.post(chain), EINVAL);
  SendBatch batch(plain.queue);
  batch.start();
  batch.open<Transport::kRc>(batch.first_place(), IBV_WR_SEND, 0, 0);
  batch.set_pointer(8, 0, 0);
  EXPECT_EQ(batch.complete<hw::MappedDoorbell>(), EINVAL);
  EXPECT_EQ(plain.queue.head(), 0U);
}

}  // namespace
}  // namespace uhca::verbs
