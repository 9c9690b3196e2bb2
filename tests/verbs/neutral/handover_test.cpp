// Threads that use a connection in turn, with nothing but the verbs to order their accesses.
//
// Between two turns the device works while no thread is in a verb. On the model that is the
// daemon's work, so these tests have the orderings that ThreadSanitizer cannot see for itself.
#include <atomic>
#include <thread>

#include "base/unseen_order.h"
#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

constexpr u32 kBytes = 128;  // A message of this size does not travel in its CQE.
// To ThreadSanitizer, taking turns must order nothing.
constexpr auto kTurnOrder =
    kSanitizesThreads ? std::memory_order_relaxed : std::memory_order_seq_cst;

// Message number `n` goes to part `n` of the receiver's memory, and is the wr_id at both ends.
class Handover : public Verbs {
 protected:
  void connect_ends(u32 send_depth, ibv_srq* shared = nullptr) {
    ends_ = pair({.cap = {send_depth, 1, 1, 1, kBytes}}, {.srq = shared});
    ends_.a.memory.put(0, Data(kBytes, 0xff));
    unrelated_ = pair().a;
  }

  // Runs each function in a thread of its own, one after another. No thread ends before the last.
  void in_turn(const std::vector<std::function<void()>>& turns) const {
    std::atomic<size_t> now = 0;
    const auto take = [&](size_t turn, const std::function<void()>& work) {
      ASSERT_TRUE(eventually([&] { return now.load(kTurnOrder) >= turn; }));
      EXPECT_NO_THROW(work());
      now.fetch_add(1, kTurnOrder);
    };
    const size_t count = turns.size();
    std::vector<std::jthread> threads(count);
    for (size_t i = 0; i < count; ++i) {
      threads[i] = std::jthread([&, i] {
        // A thread's first post claims a worker's slot, which would order it after the others.
        take(i, [this] { run(unrelated_, Request(IBV_WR_RDMA_WRITE, {})); });
        take(count + i, turns[i]);
        take(2 * count, [] {});
      });
    }
  }

  void send(u64 n) const {
    must(Request(IBV_WR_SEND, {ends_.a.memory.sge(0, kBytes)}, n)
             .flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED)
             .post(ends_.a.qp));
  }

  // On the model, an empty poll of any CQ retries a send that waits for its receive.
  void poll_in_vain() const { EXPECT_TRUE(stays_empty(unrelated_.sends())); }

  // Posts two receives at once, and waits without a verb for the first message.
  void receive_late() const {
    std::array parts{ends_.b.memory.sge(0, kBytes), ends_.b.memory.sge(kBytes, kBytes)};
    ibv_recv_wr second{1, nullptr, &parts[1], 1};
    ibv_recv_wr first{0, &second, parts.data(), 1};
    ibv_qp* qp = ends_.b.qp;
    ibv_recv_wr* bad = nullptr;
    must(qp->srq != nullptr ? ibv_post_srq_recv(qp->srq, &first, &bad)
                            : ibv_post_recv(qp, &first, &bad));
    const std::atomic_ref word(ends_.b.memory.word(0));
    require(eventually([&] { return word.load(std::memory_order_relaxed) != 0; }), "delivery");
    let_the_device_finish();
  }

  static void let_the_device_finish() { std::this_thread::sleep_for(kQuiet); }

  void expect_completed(u64 n) const {
    EXPECT_EQ(await_success(ends_.a.sends()).wr_id, n);
    EXPECT_EQ(await_success(ends_.b.receives()).wr_id, n);
    EXPECT_EQ(ends_.b.memory.read(n * kBytes, kBytes), Data(kBytes, 0xff));
  }

  void send_to_a_receive_that_the_device_has_counted(ibv_srq* shared) {
    connect_ends(2, shared);
    send(0);
    in_turn({[&] { receive_late(); }, [&] { send(1); }});
    expect_completed(0);
    expect_completed(1);
  }

  Pair ends_;
  Side unrelated_;
};

TEST_F(Handover, ASendFindsAnotherThreadsReceive) {
  send_to_a_receive_that_the_device_has_counted(nullptr);
}

TEST_F(Handover, ASendFindsAnotherThreadsSharedReceive) {
  send_to_a_receive_that_the_device_has_counted(srq());
}

TEST_F(Handover, APostReusesTheWqeThatAnotherThreadsPollRetried) {
  connect_ends(1);  // In so short a queue, each WQE overwrites some of the one before.
  send(0);
  const auto finish_and_send_again = [&] {
    receive_late();
    expect_completed(0);
    send(1);
  };
  in_turn({[&] { poll_in_vain(); }, finish_and_send_again});
  expect_completed(1);
}

TEST_F(Handover, APollRetriesAQueueThatAnotherThreadHadToItself) {
  constexpr int kStreak = 300;  // The model biases a send queue after fewer messages than this.
  connect_ends(1);
  const auto write_many = [&] {
    for (int i = 0; i < kStreak; ++i) {
      run(ends_.a,
          Request(IBV_WR_RDMA_WRITE, {ends_.a.memory.sge(0, 8)}).at(ends_.b.memory, kBytes));
    }
  };
  const auto send_early = [&] {
    send(0);
    let_the_device_finish();
  };
  in_turn({write_many, send_early, [&] { poll_in_vain(); }});
  receive_late();
  expect_completed(0);
}

}  // namespace
}  // namespace uhca::test
