// The lock-free datapath, with threads suspended at each of its steps.
#include <algorithm>
#include <latch>
#include <numeric>
#include <thread>

#include "tests/verbs/toy_device.h"
#include "verbs/datapath/post_send.h"
#include "verbs/datapath/send_batch.h"

namespace uhca::verbs {
namespace {

using Ids = std::vector<u64>;

// A thread that has run its call as far as a step, or to the end if the call has no such step.
class Suspended {
 public:
  template <class Call>
  Suspended(Step step, Call call)
      : step_(step), thread_([this, call] {
          current_ = this;
          call();
          if (!stopped_) arrived_.count_down();
        }) {
    arrived_.wait();
  }
  ~Suspended() { finish(); }

  bool stopped() const { return stopped_; }

  void finish() {
    if (!thread_.joinable()) return;
    resumed_.count_down();
    thread_.join();
  }

  struct Policy {
    static constexpr bool kShared = true;
    static void at(Step step) {
      Suspended* self = current_;
      if (self == nullptr || self->step_ != step || self->stopped_) return;
      self->stopped_ = true;
      self->arrived_.count_down();
      self->resumed_.wait();
    }
  };

 private:
  static inline thread_local Suspended* current_ = nullptr;

  Step step_;
  bool stopped_ = false;
  std::latch arrived_{1};
  std::latch resumed_{1};
  std::thread thread_;
};

using Policy = Suspended::Policy;

constexpr std::array kPostSteps = {Step::kPostMeasured,   Step::kPostClaimed,  Step::kPostWritten,
                                   Step::kPostHandedOver, Step::kPostRecorded, Step::kPostAnnounced,
                                   Step::kPostPassedTurn};
constexpr std::array kPollSteps = {Step::kPollEntered, Step::kPollRead, Step::kPollClaimed,
                                   Step::kPollRetired};

enum class Queue { kSend, kReceive, kShared };

// Odd requests take two blocks of a send queue. A receive lands in the inbox at its number.
int post(ToyDevice& device, Queue queue, u64 id) {
  if (queue == Queue::kSend) {
    std::array<u8, 64> data{};
    ibv_sge sge{reinterpret_cast<u64>(data.data()), id % 2 != 0 ? 64U : 8U, 0};
    ibv_send_wr wr{id, nullptr, &sge, 1, IBV_WR_SEND, IBV_SEND_INLINE};
    ibv_send_wr* bad = nullptr;
    return kSendPosts<hw::TrappedDoorbell, Transport::kRc, Policy>.post(device.send, &wr, &bad);
  }
  ibv_sge sge{id % device.inbox.size() * sizeof(u64), sizeof(u64), ToyDevice::kKey};
  ibv_recv_wr wr{id, nullptr, &sge, 1};
  ibv_recv_wr* bad = nullptr;
  return queue == Queue::kReceive
             ? post_receives<ReceiveQueue, Policy>(device.receive, &wr, &bad)
             : post_receives<SharedReceiveQueue, Policy>(device.shared, &wr, &bad);
}

constexpr u64 kPayload = 0x0123456789abcdef;

void deliver_all(ToyDevice& device, Queue queue) {
  while (queue != Queue::kSend && device.deliver(queue == Queue::kShared, kPayload)) {
  }
}

void poll(ToyDevice& device, Ids& ids, int count = 16) {
  std::array<ibv_wc, 16> wcs;
  const int got =
      CompletionQueue::poll_as<hw::TrappedDoorbell, Policy>(device.cq, count, wcs.data());
  for (const ibv_wc& wc : std::span(wcs).first(got)) {
    EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
    if (wc.opcode == IBV_WC_RECV) {
      EXPECT_EQ(std::exchange(device.inbox[wc.wr_id % device.inbox.size()], 0), kPayload);
    }
    ids.push_back(wc.wr_id);
  }
}

Ids drain(ToyDevice& device, Queue queue) {
  Ids ids;
  deliver_all(device, queue);
  poll(device, ids);
  return ids;
}

void expect_each_once(Ids ids, u64 count) {
  Ids all(count);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(ids);
  EXPECT_EQ(ids, all);
}

void expect_whole_depth(ToyDevice& device, Queue queue) {
  const u32 depth = ToyDevice::kDepth - (queue == Queue::kShared ? 1 : 0);
  for (u64 id = 0; id < depth; ++id) ASSERT_EQ(post(device, queue, id), 0);
  EXPECT_EQ(post(device, queue, depth), ENOMEM);
  expect_each_once(drain(device, queue), depth);
}

class Datapath : public testing::TestWithParam<Queue> {};

INSTANTIATE_TEST_SUITE_P(Each, Datapath,
                         testing::Values(Queue::kSend, Queue::kReceive, Queue::kShared),
                         [](const auto& info) {
                           return (
                               std::array{"Send", "Receive", "Srq"})[static_cast<int>(info.param)];
                         });

TEST_P(Datapath, OthersPostAndPollWhileTwoPostersAreSuspendedAtAnySteps) {
  std::array<bool, kPostSteps.size()> reached{};
  for (const Step first_step : kPostSteps) {
    for (const Step second_step : kPostSteps) {
      for (const bool in_order : {true, false}) {
        ToyDevice device;
        Suspended first(first_step, [&] { EXPECT_EQ(post(device, GetParam(), 0), 0); });
        Suspended second(second_step, [&] { EXPECT_EQ(post(device, GetParam(), 1), 0); });
        reached[raw(second_step)] |= second.stopped();
        EXPECT_EQ(post(device, GetParam(), 2), 0);
        Ids ids = drain(device, GetParam());
        (in_order ? first : second).finish();
        EXPECT_EQ(post(device, GetParam(), 3), 0);
        (in_order ? second : first).finish();
        for (const u64 id : drain(device, GetParam())) ids.push_back(id);
        EXPECT_LT(std::ranges::find(ids, 2), std::ranges::find(ids, 3));
        expect_each_once(ids, 4);
        expect_whole_depth(device, GetParam());
      }
    }
  }
  EXPECT_EQ(std::ranges::count(reached, false), 0);
}

TEST_P(Datapath, WorkAheadOfASuspendedPostIsNotDelayed) {
  ToyDevice device;
  Suspended ahead(Step::kPostClaimed, [&] { post(device, GetParam(), 0); });
  Suspended behind(Step::kPostClaimed, [&] { post(device, GetParam(), 1); });
  ahead.finish();
  EXPECT_EQ(drain(device, GetParam()), Ids{0});
}

// The others go several times round the CQ and the queue, so they are given all their room back.
TEST_P(Datapath, OthersRunLapsWhileTwoPollersAreSuspendedAtAnySteps) {
  for (const Step resident_step : kPollSteps) {
    for (size_t round = 0; round < 2 * kPollSteps.size(); ++round) {
      const Step guest_step = kPollSteps[round / 2];
      const int batch = 1 + round % 2;  // a single completion takes a path of its own
      ToyDevice device;
      u64 posted = 0;
      const auto produce = [&](int count) {
        for (int i = 0; i < count; ++i) ASSERT_EQ(post(device, GetParam(), posted++), 0);
        deliver_all(device, GetParam());
      };
      Ids ids;
      Ids of_resident;
      Ids of_guest;
      produce(4);
      Suspended resident(resident_step, [&] { poll(device, of_resident, batch); });
      Suspended guest(guest_step, [&] { poll(device, of_guest, 1); });
      ASSERT_TRUE(resident.stopped() && guest.stopped());
      for (int lap = 0; lap < 14; ++lap) {
        poll(device, ids);
        produce(4);
      }
      const u32 before = device.consumed();
      guest.finish();
      resident.finish();
      EXPECT_GE(device.consumed(), before);
      poll(device, ids);
      ids.insert(ids.end(), of_resident.begin(), of_resident.end());
      ids.insert(ids.end(), of_guest.begin(), of_guest.end());
      expect_each_once(ids, posted);
      expect_whole_depth(device, GetParam());
    }
  }
}

TEST_P(Datapath, TheDepthHoldsAcrossTheWrapOfTheWqeCounter) {
  ToyDevice device;
  for (int lap = 0; lap < 9500 && !HasFailure(); ++lap) expect_whole_depth(device, GetParam());
  EXPECT_EQ(device.explanations.size(), 1U) << "a full queue is explained once";
}

TEST(Polling, AnEmptyPollLetsTheDeviceWorkAndADeadDeviceIsFlushed) {
  ToyDevice device;
  std::array<ibv_wc, 4> wcs;
  for (const u64 id : {5, 6}) post(device, Queue::kReceive, id);
  EXPECT_EQ(device.cq.poll(wcs.size(), wcs.data()), 0);
  EXPECT_EQ(device.idle_calls, 1U);
  device.failure = kDeviceFailed;
  ASSERT_EQ(device.cq.poll(wcs.size(), wcs.data()), 2);
  EXPECT_EQ(wcs[0].status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(wcs[0].wr_id, 5U);
  EXPECT_EQ(wcs[1].wr_id, 6U);
  EXPECT_EQ(device.cq.poll(wcs.size(), wcs.data()), 0);
}

TEST(Polling, AFreezeWaitsOnlyAsLongAsItIsToldForASuspendedPoller) {
  ToyDevice device;
  Ids ids;
  post(device, Queue::kSend, 0);
  Suspended poller(Step::kPollClaimed, [&] { poll(device, ids); });
  EXPECT_FALSE(device.cq.freeze(std::chrono::milliseconds(5)));
  poller.finish();
  EXPECT_TRUE(device.cq.freeze(std::chrono::milliseconds(5)));
}

TEST(Batch, APostOvertakesAnOpenBatchWhoseWqesAreThenRenumberedAndFenced) {
  std::thread([] {}).join();
  ToyDevice device;
  SendBatch batch(device.send);
  batch.start();
  for (const u64 id : {1, 2}) {
    batch.open<Transport::kRc>(batch.next_place(), IBV_WR_SEND, id, 0);
    batch.set_pointer(8, ToyDevice::kKey, 0);
  }
  ibv_send_wr invalidate{.wr_id = 0, .opcode = IBV_WR_LOCAL_INV};
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(device.send.post(&invalidate, &bad), 0);
  ASSERT_EQ(batch.complete<hw::TrappedDoorbell>(), 0);
  EXPECT_EQ(drain(device, Queue::kSend), (Ids{0, 1, 2}));
  EXPECT_EQ(device.fences, (std::vector<u8>{0, MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE, 0}));
}

}  // namespace
}  // namespace uhca::verbs
