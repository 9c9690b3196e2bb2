// Four threads on one QP and one CQ.
#include <atomic>
#include <chrono>
#include <thread>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

constexpr u32 kThreads = 4;
constexpr u32 kEach = 1000;
constexpr u32 kMessages = kThreads * kEach;
constexpr u64 kReceive = u64{1} << 32;
constexpr u32 kDepth = 32;

// Each thread sends its numbers in order, polls the one CQ, and offers again what it receives.
class Threads : public Verbs {
 protected:
  void exchange(ibv_srq* shared) {
    shared_ = shared;
    cq_ = cq(4 * kDepth);
    const QpSpec spec{.cap = {kDepth, kDepth, 1, 1, 100},
                      .send_ops = IBV_QP_EX_WITH_SEND,
                      .send_cq = cq_,
                      .recv_cq = cq_,
                      .srq = shared};
    self_ = side(spec);
    connect(self_.qp, self_.qp->qp_num);
    for (u32 slot = 0; slot < kDepth; ++slot) must(offer(slot));
    {
      std::vector<std::jthread> threads(kThreads);
      for (u32 i = 0; i < kThreads; ++i) threads[i] = std::jthread([this, i] { work(i); });
    }
    for (u32 number = 0; number < kMessages; ++number) {
      ASSERT_EQ(sent_[number], 1) << number;
      ASSERT_EQ(received_[number], 1) << number;
    }
    EXPECT_TRUE(stays_empty(cq_));
  }

 private:
  // Small messages arrive in their CQE, and large ones take several blocks of the send queue.
  static u32 words_in(u32 number) { return number % 3 == 0 ? 24 : 2; }

  int offer(u32 slot) const {
    const ibv_sge sge = self_.memory.sge(slot * 128, 128);
    return shared_ != nullptr ? receive(shared_, {sge}, kReceive | slot)
                              : receive(self_.qp, {sge}, kReceive | slot);
  }

  int send(u32 number, bool as_batch) const {
    std::vector<u32> words(words_in(number), number);
    const u32 bytes = words.size() * sizeof(u32);
    if (!as_batch) {
      return Request(IBV_WR_SEND, {{reinterpret_cast<u64>(words.data()), bytes, 0}}, number)
          .flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED)
          .post(self_.qp);
    }
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(self_.qp);
    ibv_wr_start(qp);
    qp->wr_id = number;
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, words.data(), bytes);
    return ibv_wr_complete(qp);
  }

  void take(const ibv_wc& wc) {
    ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
    ++completions_;
    if ((wc.wr_id & kReceive) == 0) {
      ++sent_.at(wc.wr_id);
      ++credits_;
      return;
    }
    const u32 slot = wc.wr_id;
    const auto* words = reinterpret_cast<const u32*>(self_.memory.data + slot * 128);
    ASSERT_EQ(wc.byte_len, words_in(words[0]) * sizeof(u32));
    ASSERT_EQ(words[words_in(words[0]) - 1], words[0]);
    ++received_.at(words[0]);
    ASSERT_EQ(offer(slot), 0) << "a polled completion must leave room at once";
  }

  void work(u32 thread) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    for (u32 done = 0; completions_ < 2 * kMessages && !HasFailure();) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      if (done < kEach) {
        if (--credits_ >= 0) {
          ASSERT_EQ(send(thread * kEach + done++, thread % 2 != 0), 0);
        } else {
          ++credits_;
        }
      }
      std::array<ibv_wc, kThreads> wcs;
      const int count = ibv_poll_cq(cq_, thread + 1, wcs.data());
      for (int i = 0; i < count; ++i) take(wcs[i]);
      if (count == 0) std::this_thread::yield();
    }
  }

  Side self_;
  ibv_srq* shared_ = nullptr;
  ibv_cq* cq_ = nullptr;
  std::atomic<int> credits_ = kDepth;
  std::atomic<u32> completions_ = 0;
  std::array<std::atomic<int>, kMessages> sent_{};
  std::array<std::atomic<int>, kMessages> received_{};
};

TEST_F(Threads, LoseAndRepeatNothingOnOneQpAndCq) { exchange(nullptr); }

TEST_F(Threads, LoseAndRepeatNothingOnOneSrq) { exchange(srq(kDepth)); }

TEST_F(Threads, APollerIsUndisturbedByQpsComingAndGoingAndByResizes) {
  ibv_cq* common = cq();
  const auto [a, b] = pair({.send_cq = common});
  std::atomic<u64> polled = 0;
  const std::jthread poller([&, steady = a.qp->qp_num](const std::stop_token& stop) {
    for (ibv_wc wc; !stop.stop_requested(); std::this_thread::yield()) {
      if (ibv_poll_cq(common, 1, &wc) != 1 || wc.qp_num != steady) continue;
      EXPECT_EQ(wc.wr_id, polled++);
    }
  });
  for (u64 id = 0; id < 12; ++id) {
    const Side brief = side({.send_cq = common, .recv_cq = common});
    connect(brief.qp, brief.qp->qp_num);
    for (int i = 0; i < 8; ++i) must(receive(brief.qp, {}));
    must(move_to(brief.qp, IBV_QPS_ERR));
    must(Request(IBV_WR_RDMA_WRITE, {}, id).at(b.memory).post(a.qp));
    must(ibv_resize_cq(common, id % 2 != 0 ? 100 : 300));
    must(destroy(brief.qp));
  }
  eventually([&] { return polled >= 12; });
  EXPECT_EQ(polled, 12U);
}

}  // namespace
}  // namespace uhca::test
