// Stops a sender at each store of one SEND, while a second sender shares its CQ and its SRQ, and at
// each store of an atomic.
#include <gtest/gtest.h>

#include "tests/model/transport/bare_engine.h"

namespace uhca::test {
namespace {

using namespace model;

struct Setting {
  bool fast;     // The sender is on the fast path, with biased claims.
  bool shared;   // The receives come from an SRQ.
  bool revoked;  // The second sender runs during the stop, and so the first loses its lease.
};

class StoppedSender {
 public:
  explicit StoppedSender(Setting setting) : setting_(setting) {
    engine_.exchange(*sender_, qp_, warm_up_);
    EXPECT_EQ(is_biased(qp_) && is_biased(cq_.claim), setting.fast);
    EXPECT_EQ(is_biased(srq_.claim), setting.fast && setting.shared);
    for (const u64 message : {0, 1}) {
      word(kSources + message) = 100 + message;
      engine_.post_receive(message == 0 ? qp_ : other_qp_, 8 * (kTargets + message));
    }
  }

  // Returns false if the SEND has fewer stores.
  bool send_with_a_stop_at(u32 store) {
    const u64 fast_before = qp_.send.fast_messages();
    u32 stores = 0;
    stops_before_store = [&] {
      if (stores++ != store) return false;
      if (setting_.revoked) take_over();
      return true;
    };
    engine_.post(qp_, {.local = 8 * kSources});
    engine_.ring(*sender_, qp_);
    stops_before_store = nullptr;
    const bool stopped = stores > store;
    if (!stopped) {
      EXPECT_EQ(qp_.send.fast_messages() - fast_before, setting_.fast ? 1 : 0);
    }
    if (!stopped || !setting_.revoked) take_over();
    expect_each_message_once();
    return stopped;
  }

 private:
  static constexpr u64 kSources = 10;
  static constexpr u64 kTargets = 20;

  u64& word(u64 index) { return reinterpret_cast<u64*>(engine_.memory().data())[index]; }

  std::vector<BareCompletion> completions_of(const Qp& qp, u8 opcode) {
    std::ranges::copy(engine_.poll(cq_), std::back_inserter(polled_));
    std::vector<BareCompletion> found = polled_;
    std::erase_if(found,
                  [&](BareCompletion cqe) { return cqe.qp != qp.number || cqe.opcode != opcode; });
    return found;
  }

  // What holds here would hold for good if the first sender had died.
  void take_over() {
    engine_.revoke(*sender_);
    engine_.post(other_qp_, {.local = 8 * (kSources + 1)});
    engine_.ring(*other_, other_qp_);
    EXPECT_EQ(completions_of(other_qp_, MLX5_CQE_REQ).size(), 1U);
    const size_t received = completions_of(qp_, MLX5_CQE_RESP_SEND).size();
    EXPECT_EQ(expected_psn(qp_), warm_up_ + received);
    EXPECT_EQ(cq_.claim.word.load().counter(), 2 * warm_up_ + polled_.size());
    if (setting_.shared) {
      EXPECT_EQ(srq_.cursor.load().taken(), warm_up_ + 1 + received + qp_.cursor.load().holds());
    }
  }

  void expect_each_message_once() {
    for (const u64 message : {0, 1}) {
      const Qp& qp = message == 0 ? qp_ : other_qp_;
      EXPECT_EQ(completions_of(qp, MLX5_CQE_REQ).size(), 1U);
      const auto received = completions_of(qp, MLX5_CQE_RESP_SEND);
      ASSERT_EQ(received.size(), 1U);
      const u64 target = setting_.shared ? (received[0].counter - warm_up_) % 16 : message;
      EXPECT_EQ(word(kTargets + target), 100 + message);
    }
    EXPECT_EQ(expected_psn(qp_), warm_up_ + 1);
  }

  Setting setting_;
  u32 warm_up_ = setting_.fast ? kLongStreak : 0;
  BareEngine engine_;
  std::unique_ptr<Worker> sender_ = engine_.create_worker();
  std::unique_ptr<Worker> other_ = engine_.create_worker();
  Cq& cq_ = engine_.create_cq();
  Srq& srq_ = engine_.create_srq();
  Qp& qp_ = engine_.create_qp(&cq_, setting_.shared ? &srq_ : nullptr);
  Qp& other_qp_ = engine_.create_qp(&cq_, setting_.shared ? &srq_ : nullptr);
  std::vector<BareCompletion> polled_;
};

class Claims : public testing::TestWithParam<std::tuple<bool, bool, bool>> {};

TEST_P(Claims, EachMessageCompletesOnceWhereverItsSenderStops) {
  u32 store = 0;
  for (bool stopped = true; stopped && !HasFailure(); ++store) {
    SCOPED_TRACE(testing::Message() << "stopped at store " << store);
    stopped = StoppedSender(std::make_from_tuple<Setting>(GetParam())).send_with_a_stop_at(store);
  }
  EXPECT_GT(store, 20U) << "two CQEs and a commit alone have that many words";
}

INSTANTIATE_TEST_SUITE_P(FastSharedRevoked, Claims,
                         testing::Combine(testing::Bool(), testing::Bool(), testing::Bool()));

// Returns false if the atomic has fewer stores.
bool add_with_a_stop_at(u32 store, bool fast, bool revoked) {
  BareEngine engine;
  const auto worker = engine.create_worker();
  Qp& qp = engine.create_qp();
  const auto* words = reinterpret_cast<const u64*>(engine.memory().data());
  const auto add = [&] {
    engine.post(qp, {.opcode = MLX5_OPCODE_ATOMIC_FA, .local = 8});
    engine.ring(*worker, qp);
    engine.ring(*worker, qp);  // This stands for the daemon, if the first has left work to it.
    EXPECT_EQ(engine.poll(engine.cq_of(qp)).size(), 1U);
  };
  const u32 earlier = fast ? kLongStreak : 0;
  for (u32 count = 0; count < earlier; ++count) add();
  EXPECT_EQ(qp.send.fast_messages(), fast ? earlier - 1 : 0);

  u32 stores = 0;
  stops_before_store = [&] {
    if (stores++ != store) return false;
    if (revoked) engine.revoke(*worker);
    return true;
  };
  add();
  stops_before_store = nullptr;
  EXPECT_EQ(words[0], earlier + 1);
  EXPECT_EQ(words[1], earlier);
  EXPECT_EQ(expected_psn(qp), earlier + 1);
  EXPECT_EQ(qp.send.atomics.value(), earlier + 1);
  return stores > store;
}

class Atomics : public testing::TestWithParam<std::tuple<bool, bool>> {};

TEST_P(Atomics, EachHappensOnceWhereverItsSenderStops) {
  const auto [fast, revoked] = GetParam();
  u32 store = 0;
  for (bool stopped = true; stopped && !HasFailure(); ++store) {
    SCOPED_TRACE(testing::Message() << "stopped at store " << store);
    stopped = add_with_a_stop_at(store, fast, revoked);
  }
  EXPECT_GT(store, 12U) << "its record and its CQE alone have that many words";
}

INSTANTIATE_TEST_SUITE_P(FastRevoked, Atomics, testing::Combine(testing::Bool(), testing::Bool()));

}  // namespace
}  // namespace uhca::test
