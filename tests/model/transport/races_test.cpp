// Races whose windows are too narrow for random signals. Each test stops a worker inside one.
#include <gtest/gtest.h>

#include "model/transport/rings/event.h"
#include "tests/model/transport/bare_engine.h"
#include "tests/model/transport/stepping.h"

namespace uhca::test {
namespace {

using namespace model;

u32 messages_until_biased(BareEngine& engine, Worker& worker) {
  Qp& qp = engine.create_qp();
  u32 messages = 0;
  for (; messages < kLongStreak && !is_biased(qp); ++messages) engine.exchange(worker, qp, 1);
  return messages;
}

// The doorbell that earns the queue is interrupted as soon as its thread is outside the engine. The
// handler's SEND finds no receive, so the handler gives the queue up again.
TEST(Races, AThreadKnowsThatItsSignalHandlerGaveUpABiasedQueue) {
  BareEngine engine;
  const auto worker = engine.create_worker();
  const auto daemon = engine.create_worker();
  const u32 streak = messages_until_biased(engine, *worker);
  ASSERT_LT(streak, kLongStreak);
  Qp& qp = engine.create_qp();
  engine.exchange(*worker, qp, streak - 1);

  ASSERT_TRUE(interrupt_when([&] { return is_biased(qp) && !worker->inside(); },
                             [&] { engine.exchange(*worker, qp, 1); },
                             [&] {
                               engine.post(qp);
                               engine.ring(*worker, qp);
                             }));
  ASSERT_EQ(expected_psn(qp), streak);

  ASSERT_TRUE(claim_queue(*daemon, engine.adapter(), qp, kDaemon));
  engine.post_receive(qp);
  engine.ring(*worker, qp);
  EXPECT_EQ(expected_psn(qp), streak) << "the thread ran a queue that the daemon has";
}

// The QP's cursor has 16 bits, and comes round to where it stood before the first SRQ's last WQE.
TEST(Races, AnXrcSrqDoesNotHandOutItsLastReceiveAgain) {
  BareEngine engine;
  const auto worker = engine.create_worker();
  const auto daemon = engine.create_worker();
  Qp& qp = engine.create_qp();
  qp.config.receive_source = ReceiveSource::kXrcSrq;
  Srq& first = engine.create_srq(true);
  Srq& second = engine.create_srq(true);
  const auto receive = [&](Srq& srq, u32 messages) {
    u16 index = 0;
    for (u32 message = 0; message < messages; ++message) {
      engine.post_receive(srq);
      Receive taken;
      EXPECT_EQ(next_receive(*worker, engine.adapter(), qp, &srq, taken), Step::kDone);
      qp.cursor.store(taken.after);
      index = taken.counter;
    }
    return index;
  };
  const u16 last = receive(first, kLongStreak);
  receive(second, 0xffff);

  engine.revoke(*worker);
  ASSERT_EQ(settle_srq(*daemon, engine.adapter(), first), Step::kDone);
  worker->renew();
  EXPECT_EQ(receive(first, 1), last + 1);
}

// A WRITE of no bytes makes no guarded copy, which would notice that its lease has ended.
TEST(Races, AWriteFromBeforeAResetDoesNotCountInTheNextConnection) {
  static constexpr u32 kNextPsn = 5000;
  at_every_moment([](const Interrupter& interrupt) {
    BareEngine engine;
    const auto worker = engine.create_worker();
    Qp& qp = engine.create_qp();
    const Buffer nothing;
    const Request write{.transport = Transport::kRc,
                        .operation = Operation::kWrite,
                        .first = true,
                        .last = true,
                        .port = 1,
                        .pkey = 0xffff,
                        .packets = 1,
                        .buffer = &nothing};
    Response response{};
    const bool reset = interrupt([&] { respond(*worker, engine.adapter(), qp, write, response); },
                                 [&] { engine.reconnect(qp, kNextPsn, *worker); });
    EXPECT_EQ(expected_psn(qp), reset ? kNextPsn : 1);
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
    Cq& cq = engine.cq_of(qp);
    const u8 op_own = error ? MLX5_CQE_RESP_ERR << 4 : MLX5_CQE_RESP_SEND << 4 | kSolicitedCqe;
    const auto add = [&](const auto& writer) {
      return writer.add({.op_own = op_own, .qp = qp.number}, &qp, {.after = {1}});
    };
    interrupt([&] { with_cq(*worker, engine.adapter(), cq, add); },
              [&] {
                engine.revoke(*worker);
                const u32 visible = engine.poll(cq).size();
                EXPECT_EQ(settle_cq(*daemon, engine.adapter(), cq), Step::kDone);
                EXPECT_EQ(event_due(cq, {.solicited_only = 1, .armed = 1},
                                    cq.claim.word.load().counter()),
                          visible == 1);
                EXPECT_EQ(expected_psn(qp), visible);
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
  ASSERT_TRUE(enter_queue(*worker, engine.adapter(), qp));
  worker.reset();
  EXPECT_TRUE(claim_queue(*daemon, engine.adapter(), qp, kDaemon));
  EXPECT_FALSE(engine.create_worker()->inside());
}

// The holder of a biased claim enters with no barrier, which is safe only if the daemon can force
// one on it.
TEST(Barriers, NothingIsBiasedUnlessTheDaemonAndTheClientBothHaveThem) {
  for (const bool forces : {false, true}) {
    for (const bool accepts : {false, true}) {
      BareEngine engine(forces);
      const auto worker = engine.create_worker(accepts);
      Qp& qp = engine.create_qp();
      engine.exchange(*worker, qp, kLongStreak);
      EXPECT_EQ(expected_psn(qp), kLongStreak);
      EXPECT_EQ(is_biased(qp), forces && accepts);
      EXPECT_EQ(is_biased(engine.cq_of(qp).claim), forces && accepts);
    }
  }
}

}  // namespace
}  // namespace uhca::test
