// A requester and a responder, between which the test carries each packet, or loses or repeats it.
#include "model/transport/privileged/packets.h"

#include <gtest/gtest.h>

#include <random>

#include "model/transport/privileged/answers.h"
#include "model/transport/requester.h"
#include "tests/model/transport/bare_engine.h"

namespace uhca::test {
namespace {

using namespace model;
using Packets = std::vector<Packet>;
using Psns = std::vector<u32>;

constexpr u32 kMtu = 256;
constexpr u64 kFar = 64 << 10;  // The responder's half of the memory starts here.

// Each test runs from a PSN of zero, and from one that wraps in its first message.
class Steps : public testing::TestWithParam<u32>, public Wire {
 protected:
  Steps() {
    for (Qp* qp : {&ours_, &theirs_}) {
      qp->attributes.mtu = 1;
      qp->attributes.path.dlid = Lid{2};  // No clean path leads there.
      qp->attributes.ack_timeout = 14;
      qp->attributes.retry_count = 2;
      qp->attributes.min_rnr_timer = 12;
      qp->attributes.log_initiator_depth = qp->attributes.log_responder_depth = 2;
    }
    ours_.send.head_psn = GetParam();
    theirs_.sequence.store({GetParam()});
    std::ranges::generate(engine_.memory(), std::minstd_rand());
  }

  RouteFindings learn_route(Wqe /*wqe*/) override { return {}; }
  Step transmit(const Request& request) override {
    return make_packet(*worker_, ours_, request, sent_.emplace_back());
  }
  void set_timer(std::optional<u64> nanoseconds) override { timer_ = nanoseconds; }
  bool execute_umr(Wqe /*wqe*/) override { return false; }

  // Each of these three returns the requests that the requester then sends.
  Packets post(std::initializer_list<BareWork> works) {
    for (const BareWork& work : works) engine_.post(ours_, work);
    halt_ = requester().run(1000);
    return std::exchange(sent_, {});
  }
  Packets give_requester(const Packets& responses) {
    for (const Packet& response : responses) requester().take_response(response);
    return post({});
  }
  Packets time_out() {
    EXPECT_TRUE(std::exchange(timer_, std::nullopt));
    requester().time_out();
    return post({});
  }

  // The packets arrive in one turn of the event loop, and this returns the turn's answers.
  Packets give_responder(const Packets& requests) {
    for (const Packet& packet : requests) {
      Response response{};
      Request request = *request_in(packet, 1, 8);
      if (answers_.execute(request, packet.payload, response) == Step::kRefused)
        objection_ = response.objection;
    }
    Packets responses;
    Request refused{};
    Response response{};
    EXPECT_EQ(answers_.take(kSegmentPackets, responses, refused, response), Step::kDone);
    return responses;
  }

  void carry_all(Packets requests) {
    while (!requests.empty() || answers_.owes())
      requests = give_requester(give_responder(requests));
  }

  // PSNs count from the first one here.
  static Psns psns(const Packets& packets) {
    Psns found;
    for (const Packet& packet : packets) found.push_back(psn_distance(GetParam(), packet.psn));
    return found;
  }
  static Packets without(Packets packets, size_t index) {
    packets.erase(packets.begin() + index);
    return packets;
  }

  void expect_completed(size_t sends, size_t receives = 0) {
    EXPECT_EQ(halt_, Halt::kEmpty);
    EXPECT_FALSE(timer_);
    EXPECT_EQ(engine_.poll(engine_.cq_of(ours_)).size(), sends);
    EXPECT_EQ(engine_.poll(engine_.cq_of(theirs_)).size(), receives);
    EXPECT_EQ(ours_.send.head_psn, expected_psn(theirs_));
  }
  void expect_failure(u8 syndrome) {
    EXPECT_EQ(halt_, Halt::kRefused);
    EXPECT_EQ(transmission.failure, syndrome);
  }
  bool halves_match(u32 length) {
    return std::ranges::equal(engine_.memory().first(length),
                              engine_.memory().subspan(kFar, length));
  }
  u32 counted(QCounter counter) const { return engine_.adapter().counter_sets[0][raw(counter)]; }
  u64& word(u64 address) { return *reinterpret_cast<u64*>(&engine_.memory()[address]); }

  static BareWork write(u32 packets) { return {MLX5_OPCODE_RDMA_WRITE, packets * kMtu, 0, kFar}; }
  static BareWork read(u32 packets) { return {MLX5_OPCODE_RDMA_READ, packets * kMtu, 0, kFar}; }
  static constexpr BareWork kAddOne{MLX5_OPCODE_ATOMIC_FA, 8, kFar - 8, 2 * kFar - 8};

  Requester requester() { return {*worker_, engine_.adapter(), ours_, this}; }

  BareEngine engine_;
  std::unique_ptr<Worker> worker_ = engine_.create_worker();
  Qp& ours_ = engine_.create_qp();
  Qp& theirs_ = engine_.create_qp();
  Answers answers_{*worker_, engine_.adapter(), theirs_};
  Packets sent_;
  std::optional<u64> timer_;
  Halt halt_ = Halt::kEmpty;
  std::optional<Objection> objection_;
};

INSTANTIATE_TEST_SUITE_P(FirstPsn, Steps, testing::Values(0, kPsnMask - 1));

TEST_P(Steps, OneAckCompletesAllThatCameBeforeIt) {
  const Packets requests = post({write(3), write(1)});
  ASSERT_EQ(psns(requests), (Psns{0, 1, 2, 3}));
  EXPECT_EQ(timer_, 4096 << 14);
  const Packets acks = give_responder(requests);
  ASSERT_EQ(psns(acks), Psns{3});
  EXPECT_EQ(acks[0].msn, 2U);
  EXPECT_TRUE(give_requester(acks).empty());
  expect_completed(2);
  EXPECT_TRUE(halves_match(3 * kMtu));
}

TEST_P(Steps, AtMost64PacketsAreInFlight) {
  const Packets requests = post({write(100)});
  EXPECT_EQ(requests.size(), 64U);
  EXPECT_EQ(halt_, Halt::kInFlight);
  carry_all(requests);
  expect_completed(1);
  EXPECT_TRUE(halves_match(100 * kMtu));
}

TEST_P(Steps, AGapDrawsOneNakAndTheRequesterGoesBackToIt) {
  const Packets requests = post({write(5)});
  const Packets naks = give_responder({requests[0], requests[2]});
  ASSERT_EQ(psns(naks), Psns{1});
  EXPECT_EQ(naks[0].syndrome, kSequenceNak);
  EXPECT_TRUE(give_responder({requests[3], requests[4]}).empty());
  const Packets again = give_requester(naks);
  EXPECT_EQ(psns(again), (Psns{1, 2, 3, 4}));
  carry_all(again);
  expect_completed(1);
  EXPECT_TRUE(halves_match(5 * kMtu));
  EXPECT_EQ(counted(QCounter::kOutOfSequence), 1U);
  EXPECT_EQ(counted(QCounter::kSequenceNakRetries), 1U);
  EXPECT_EQ(counted(QCounter::kWriteRequests), 1U);
}

TEST_P(Steps, ASendWhoseAckIsLostIsAcknowledgedAgainAndReceivedOnce) {
  engine_.post_receive(theirs_, kFar);
  engine_.post_receive(theirs_, kFar);
  const Packets lost = give_responder(post({{}}));
  const Packets acks = give_responder(time_out());
  EXPECT_EQ(psns(acks), Psns{0});
  give_requester(acks);
  give_requester(lost);
  expect_completed(1, 1);
}

TEST_P(Steps, SilenceUsesUpTheRetriesAndProgressRestoresThem) {
  const Packets requests = post({write(1), write(1)});
  EXPECT_EQ(psns(time_out()), (Psns{0, 1}));
  give_requester(give_responder({requests[0]}));
  EXPECT_EQ(psns(time_out()), Psns{1});
  EXPECT_EQ(psns(time_out()), Psns{1});
  EXPECT_TRUE(time_out().empty());
  expect_failure(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);
}

TEST_P(Steps, RetriesWaitLongerAsFarAsTheStandardAndACardAllow) {
  ours_.attributes.retry_count = 7;
  for (const auto& [code, waits] :
       {std::pair{14, std::array{14, 15, 16, 16}}, std::pair{16, std::array{16, 17, 17, 17}},
        std::pair{20, std::array{20, 20, 20, 20}}}) {
    ours_.attributes.ack_timeout = code;
    Packets requests = post({write(1)});
    for (const int wait : waits) {
      EXPECT_EQ(timer_, u64{4096} << wait);
      requests = time_out();
    }
    carry_all(requests);
  }
}

TEST_P(Steps, AnRnrNakPausesForTheTimeThatItNames) {
  const Packets naks = give_responder(post({{}, write(1)}));
  ASSERT_EQ(psns(naks), Psns{0});
  EXPECT_EQ(naks[0].syndrome, kRnrNak | 12);
  EXPECT_TRUE(give_requester(naks).empty());
  EXPECT_EQ(timer_, 640'000);
  engine_.post_receive(theirs_, kFar);
  carry_all(time_out());
  expect_completed(2, 1);
}

TEST_P(Steps, ARepeatedRnrNakCostsNoSecondRetry) {
  ours_.attributes.rnr_retry = 1;
  const Packets naks = give_responder(post({{}}));
  give_requester({naks[0], naks[0]});
  EXPECT_EQ(halt_, Halt::kInFlight);
  give_requester(give_responder(time_out()));
  expect_failure(MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
}

TEST_P(Steps, AFatalNakCompletesEarlierWorkAndFailsItsOwn) {
  const Packets requests = post({write(1), write(1)});
  give_requester({response_from(engine_.adapter(), theirs_, PacketKind::kAcknowledge,
                                requests[1].psn, kAccessNak)});
  expect_failure(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
  EXPECT_EQ(engine_.poll(engine_.cq_of(ours_)).size(), 1U);
}

TEST_P(Steps, AWqeWithABadKeySendsNothingAndWaitsForThoseBeforeIt) {
  BareWork bad = write(100);
  bad.lkey = engine_.create_key(99 * kMtu);
  const Packets requests = post({write(1), bad});
  EXPECT_EQ(psns(requests), Psns{0});
  EXPECT_EQ(halt_, Halt::kInFlight);
  EXPECT_TRUE(give_requester(give_responder(requests)).empty());
  expect_failure(0);
  EXPECT_EQ(worker_->fault.cause, Cause::kOutOfBounds);
}

TEST_P(Steps, AReadOfAnyLengthIsOneRequest) {
  const Packets requests = post({read(200)});
  ASSERT_EQ(requests.size(), 1U);
  EXPECT_EQ(requests[0].dma_length, 200 * kMtu);
  Packets reply = give_responder(requests);
  while (answers_.owes()) std::ranges::move(give_responder({}), std::back_inserter(reply));
  ASSERT_EQ(reply.size(), 200U);
  EXPECT_EQ(reply.front().kind, PacketKind::kReadResponseFirst);
  EXPECT_EQ(std::ranges::count(reply, PacketKind::kReadResponseMiddle, &Packet::kind), 198);
  EXPECT_EQ(reply.back().kind, PacketKind::kReadResponseLast);
  EXPECT_TRUE(give_requester(reply).empty());
  expect_completed(1);
  EXPECT_TRUE(halves_match(200 * kMtu));
}

TEST_P(Steps, AReadThatOverrunsItsKeyGetsNoReply) {
  BareWork overrun = read(200);
  overrun.rkey = engine_.create_key(kFar + 199 * kMtu);
  EXPECT_TRUE(give_responder(post({overrun})).empty());
  EXPECT_EQ(objection_, Objection::kFault);
  EXPECT_EQ(expected_psn(theirs_), GetParam());
}

TEST_P(Steps, AfterAGapInAReplyOneRequestAsksForTheRest) {
  const Packets again = give_requester(without(give_responder(post({read(200)})), 10));
  ASSERT_EQ(psns(again), Psns{10});
  EXPECT_EQ(again[0].address, kFar + 10 * kMtu);
  EXPECT_EQ(again[0].dma_length, 190 * kMtu);
  const Packets reply = give_responder(again);
  EXPECT_EQ(psns(reply)[0], 10U);
  EXPECT_EQ(reply[0].kind, PacketKind::kReadResponseFirst);
  carry_all(give_requester(reply));
  expect_completed(1);
  EXPECT_TRUE(halves_match(200 * kMtu));
}

TEST_P(Steps, AnAtomicWhoseReplyIsLostHappensOnce) {
  word(kAddOne.remote) = 41;
  const Packets again = give_requester(without(give_responder(post({kAddOne, write(1)})), 0));
  EXPECT_EQ(psns(again), (Psns{0, 1}));
  carry_all(again);
  expect_completed(2);
  EXPECT_EQ(word(kAddOne.local), 41U);
  EXPECT_EQ(word(kAddOne.remote), 42U);
  EXPECT_EQ(counted(QCounter::kImpliedNakRetries), 1U);
  EXPECT_EQ(counted(QCounter::kAtomicRequests), 1U);
  EXPECT_EQ(counted(QCounter::kDuplicateRequests), 2U);
}

// Linux's rxe would complete the READ or the atomic on such an ACK, with nothing fetched.
TEST_P(Steps, OnEthernetNoAckHasThePsnOfARequestThatNeedsAReply) {
  const auto answers_to = [this](const Packets& requests) {
    for (const Packet& packet : requests) {
      Response response{};
      Request request = *request_in(packet, 1, 8);
      EXPECT_EQ(answers_.execute(request, packet.payload, response), Step::kDone);
    }
    theirs_.attributes.path.is_roce = true;
    const Packets responses = give_responder({});
    theirs_.attributes.path.is_roce = false;
    return psns(responses);
  };
  const Packets requests = post({write(1), read(2), write(1), kAddOne, write(1)});
  EXPECT_EQ(answers_to({requests[0], requests[1]}), (Psns{1, 2}));
  EXPECT_EQ(answers_to({requests[0]}), Psns{0});
  EXPECT_EQ(answers_to({requests[2], requests[3]}), Psns{4});
  EXPECT_EQ(answers_to({requests[0], requests[1], requests[2]}), (Psns{1, 2, 3}));
  EXPECT_EQ(answers_to({requests[4], requests[0]}), Psns{5});
}

TEST_P(Steps, TheRequesterKeepsToItsDepthAndToFences) {
  BareWork fenced = write(1);
  fenced.flags |= MLX5_WQE_CTRL_FENCE;
  const Packets first = post({read(1), read(1), read(1), read(1), read(1), fenced});
  EXPECT_EQ(psns(first), (Psns{0, 1, 2, 3}));
  const Packets second = give_requester(give_responder(first));
  EXPECT_EQ(psns(second), Psns{4});
  carry_all(second);
  expect_completed(6);
}

TEST_P(Steps, TheResponderRefusesReadsBeyondItsDepthButNotRepeats) {
  theirs_.attributes.log_responder_depth = 1;
  const Packets requests = post({read(1), kAddOne, read(1)});
  EXPECT_EQ(psns(give_responder({requests[0], requests[1], requests[0], requests[2]})),
            (Psns{0, 1}));
  EXPECT_EQ(objection_, Objection::kTooManyReads);
  objection_.reset();
  EXPECT_EQ(psns(give_responder(requests)), (Psns{0, 1, 2}));
  EXPECT_FALSE(objection_);
}

TEST_P(Steps, UcDropsAMessageWithAGapAndTakesTheNext) {
  ours_.config.service = theirs_.config.service = Service::kUc;
  engine_.post_receive(theirs_, kFar, 3 * kMtu);
  const Packets requests = post({{.length = 3 * kMtu, .local = kMtu}, {.length = 2 * kMtu}});
  EXPECT_EQ(timer_, 0) << "a call must not overtake the packets";
  EXPECT_TRUE(give_responder(without(requests, 1)).empty());
  time_out();
  expect_completed(2, 1);
  EXPECT_TRUE(halves_match(2 * kMtu));
}

TEST_P(Steps, RandomLossRepeatsAndReorderingChangeNoResult) {
  ours_.attributes.retry_count = 255;
  for (u32 seed = 1; seed <= 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const auto spoil = [&](const Packets& packets) {
      Packets spoilt;
      for (const Packet& packet : packets) {
        const u32 fate = random() % 20;
        spoilt.insert(spoilt.end(), fate == 0 ? 0 : fate == 1 ? 2 : 1, packet);
        if (fate == 2) std::swap(spoilt.back(), spoilt[random() % spoilt.size()]);
      }
      return spoilt;
    };
    const u32 length = 1 + random() % (100 * kMtu);
    std::ranges::generate(engine_.memory().first(length), random);
    const u64 count = word(kAddOne.remote);
    engine_.post_receive(theirs_, kFar + kFar / 2, length);
    Packets requests = post({{MLX5_OPCODE_RDMA_WRITE, length, 0, kFar},
                             kAddOne,
                             {MLX5_OPCODE_RDMA_READ, length, kFar / 2, kFar},
                             {.length = length}});
    for (int turn = 0; halt_ == Halt::kInFlight && turn < 1000; ++turn) {
      const bool silent = requests.empty() && !answers_.owes();
      requests = silent ? time_out() : give_requester(spoil(give_responder(spoil(requests))));
    }
    expect_completed(4, 1);
    EXPECT_EQ(word(kAddOne.local), count);
    EXPECT_EQ(word(kAddOne.remote), count + 1);
    for (const u64 copy : {kFar / 2, kFar, kFar + kFar / 2})
      EXPECT_TRUE(std::ranges::equal(engine_.memory().first(length),
                                     engine_.memory().subspan(copy, length)));
  }
}

}  // namespace
}  // namespace uhca::test
