// Races whose windows are too narrow for random signals. Each test stops a worker inside one.
#include <gtest/gtest.h>

#include "tests/model/transport/bare_engine.h"
#include "tests/model/transport/stepping.h"

namespace uhca::test {
namespace {

using model::Cq;
using model::Qp;
using model::Srq;
using model::Worker;

// This is well past the streak that earns an object for the first time.
constexpr u32 kLongStreak = 300;

void exchange(const BareEngine& engine, Worker& worker, Qp& qp, u32 messages) {
  for (u32 message = 0; message < messages; ++message) {
    engine.post_receive(qp);
    engine.post_send(qp);
    engine.ring(worker, qp);
  }
}

u32 messages_until_kept(BareEngine& engine, Worker& worker) {
  Qp& qp = engine.create_qp();
  u32 messages = 0;
  for (; messages < kLongStreak && !BareEngine::is_kept(qp); ++messages)
    exchange(engine, worker, qp, 1);
  return messages;
}

// The doorbell that earns the queue is interrupted as soon as its thread is outside the engine. The
// handler's SEND finds no receive, so the handler gives the queue up again.
TEST(Races, AThreadKnowsThatItsSignalHandlerGaveUpAKeptQueue) {
  BareEngine engine;
  const auto worker = engine.create_worker();
  const auto daemon = engine.create_worker();
  const u32 streak = messages_until_kept(engine, *worker);
  ASSERT_LT(streak, kLongStreak);
  Qp& qp = engine.create_qp();
  exchange(engine, *worker, qp, streak - 1);

  ASSERT_TRUE(interrupt_when([&] { return BareEngine::is_kept(qp) && !worker->inside(); },
                             [&] { exchange(engine, *worker, qp, 1); },
                             [&] {
                               engine.post_send(qp);
                               engine.ring(*worker, qp);
                             }));
  ASSERT_EQ(BareEngine::expected_psn(qp), streak);

  ASSERT_TRUE(engine.take_over(*daemon, qp));
  engine.post_receive(qp);
  engine.ring(*worker, qp);
  EXPECT_EQ(BareEngine::expected_psn(qp), streak) << "the thread ran a queue that the daemon has";
}

// The QP's cursor has 16 bits, and comes round to where it stood before the first SRQ's last WQE.
TEST(Races, AnXrcSrqDoesNotHandOutItsLastReceiveAgain) {
  BareEngine engine;
  const auto worker = engine.create_worker();
  const auto daemon = engine.create_worker();
  Qp& qp = engine.create_xrc_target();
  Srq& first = engine.create_xrc_srq();
  Srq& second = engine.create_xrc_srq();
  const auto receive = [&](Srq& srq, u32 messages) {
    u16 index = 0;
    for (u32 message = 0; message < messages; ++message) {
      engine.post_receive(srq);
      index = engine.consume_receive(*worker, qp, srq);
    }
    return index;
  };
  const u16 last = receive(first, kLongStreak);
  receive(second, 0xffff);

  engine.withdraw_permit(*worker);
  engine.settle(*daemon, first);
  worker->renew();
  EXPECT_EQ(receive(first, 1), last + 1);
}

// A WRITE of no bytes makes no guarded copy, which would notice that its permit has gone.
TEST(Races, AWriteFromBeforeAResetDoesNotCountInTheNextConnection) {
  static constexpr u32 kNextPsn = 5000;
  at_every_moment([](const Interrupter& interrupt) {
    BareEngine engine;
    const auto worker = engine.create_worker();
    Qp& qp = engine.create_qp();
    const bool reset = interrupt([&] { engine.write_nothing(*worker, qp, 0); },
                                 [&] { engine.reconnect(qp, kNextPsn, *worker); });
    EXPECT_EQ(BareEngine::expected_psn(qp), reset ? kNextPsn : 1);
  });
}

// The daemon looks while the writer is interrupted, and so sees what the writer's death would
// leave.
void expect_event_if_visible(bool error) {
  u32 deaths_after_the_cqe = 0;
  at_every_moment([&](const Interrupter& interrupt) {
    BareEngine engine;
    const auto worker = engine.create_worker();
    const auto daemon = engine.create_worker();
    Qp& qp = engine.create_qp();
    Cq& cq = engine.create_cq();
    interrupt([&] { engine.complete(*worker, qp, cq, error); },
              [&] {
                engine.withdraw_permit(*worker);
                const u32 visible = engine.visible_completions(cq);
                EXPECT_EQ(engine.owes_solicited_event(*daemon, cq), visible == 1);
                EXPECT_EQ(BareEngine::expected_psn(qp), visible);
                deaths_after_the_cqe += visible;
              });
  });
  EXPECT_GT(deaths_after_the_cqe, 0U);
}

TEST(Races, ASolicitedCompletionGivesItsEventThoughItsWriterDies) {
  expect_event_if_visible(false);
}
TEST(Races, AnErrorCompletionGivesItsEventThoughItsWriterDies) { expect_event_if_visible(true); }

// A signal handler may end its thread in the middle of a doorbell.
TEST(Races, AThreadThatEndsInsideTheEngineLeavesItsQueueAndItsSlotFree) {
  BareEngine engine;
  const auto daemon = engine.create_worker();
  auto worker = engine.create_worker();
  Qp& qp = engine.create_qp();
  ASSERT_TRUE(engine.start_running(*worker, qp));
  worker.reset();
  EXPECT_TRUE(engine.take_over(*daemon, qp));
  EXPECT_FALSE(engine.create_worker()->inside());
}

// A keeper enters with no barrier, which is safe only if the daemon can force one on it.
TEST(Barriers, NothingIsKeptUnlessTheDaemonAndTheClientBothHaveThem) {
  for (const bool forces : {false, true}) {
    for (const bool accepts : {false, true}) {
      BareEngine engine(forces);
      const auto worker = engine.create_worker(accepts);
      Qp& qp = engine.create_qp();
      exchange(engine, *worker, qp, kLongStreak);
      EXPECT_EQ(BareEngine::expected_psn(qp), kLongStreak);
      EXPECT_EQ(BareEngine::is_kept(qp), forces && accepts);
      EXPECT_EQ(BareEngine::is_kept(engine.adapter().cq(qp.config.receive_cq)), forces && accepts);
    }
  }
}

}  // namespace
}  // namespace uhca::test
