// Completion channels, async events, and changes to a live CQ.
#include <sys/epoll.h>
#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "base/fd.h"
#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

class Events : public Verbs {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(Verbs::SetUp());
    channel_ = own(ibv_create_comp_channel(context_), ibv_destroy_comp_channel);
    watched_ = cq(63, channel_);
    link_ = pair({}, {.recv_cq = watched_});
  }

  void send_one(unsigned flags = 0, u64 id = 1) const {
    must(receive(link_.b.qp, {}, id));
    run(link_.a, Request(IBV_WR_SEND, {}).flags(IBV_SEND_SIGNALED | flags));
  }

  bool wakes(std::chrono::milliseconds patience = kPatience, bool acknowledge = true) const {
    if (!is_readable(channel_->fd, patience)) return false;
    ibv_cq* which = nullptr;
    void* context = nullptr;
    must(ibv_get_cq_event(channel_, &which, &context));
    EXPECT_EQ(which, watched_);
    EXPECT_EQ(context, static_cast<const Verbs*>(this));
    if (acknowledge) ibv_ack_cq_events(which, 1);
    return true;
  }

  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* watched_ = nullptr;
  Pair link_;
};

TEST_F(Events, EachArmingGivesOneEventThatEpollSees) {
  const Fd epoll(epoll_create1(0));
  epoll_event event{.events = EPOLLIN};
  must(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, channel_->fd, &event));
  for (int round = 0; round < 6; ++round) {  // past the wrap of the arming's sequence number
    must(ibv_req_notify_cq(watched_, 0));
    EXPECT_EQ(epoll_wait(epoll.get(), &event, 1, 0), 0);
    send_one();
    send_one();
    ASSERT_EQ(epoll_wait(epoll.get(), &event, 1, kPatience.count()), 1);
    EXPECT_TRUE(wakes({}));
    await_success(watched_);
    await_success(watched_);
  }
  EXPECT_FALSE(wakes(kQuiet));
}

TEST_F(Events, SolicitedOnlyIgnoresOrdinaryMessagesButNotErrors) {
  must(ibv_req_notify_cq(watched_, 1));
  send_one();
  EXPECT_FALSE(wakes(kQuiet));
  send_one(IBV_SEND_SOLICITED);
  EXPECT_TRUE(wakes());
  await_success(watched_);
  await_success(watched_);

  must(ibv_req_notify_cq(watched_, 1));
  must(receive(link_.b.qp, {}));
  must(move_to(link_.b.qp, IBV_QPS_ERR));
  EXPECT_TRUE(wakes());
}

TEST_F(Events, AWaiterSleepsUndisturbed) {
  must(ibv_req_notify_cq(watched_, 0));
  rusage before{};
  rusage after{};
  getrusage(RUSAGE_SELF, &before);
  EXPECT_FALSE(wakes(std::chrono::milliseconds(300)));
  getrusage(RUSAGE_SELF, &after);
  const auto microseconds = [](const rusage& usage) {
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1'000'000 + usage.ru_utime.tv_usec +
           usage.ru_stime.tv_usec;
  };
  EXPECT_LT(microseconds(after) - microseconds(before), 30'000);
  EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 10);
}

// Each message is sent the moment that the one before is polled, so it races with the next arming.
TEST_F(Events, NoWakeUpIsLostWhenArmingRacesWithASender) {
  constexpr int kMessages = 1500;
  std::atomic<int> polled = 0;
  const std::jthread sender([&](const std::stop_token& stop) {
    for (int sent = 0; sent < kMessages && !stop.stop_requested(); std::this_thread::yield()) {
      if (polled < sent) continue;
      for (volatile int delay = 0; delay < sent % 64 * 8;) delay = delay + 1;
      send_one();
      ++sent;
    }
  });
  const auto drain = [&] {
    for (ibv_wc wc; ibv_poll_cq(watched_, 1, &wc) == 1;) ++polled;
  };
  while (true) {
    must(ibv_req_notify_cq(watched_, 0));
    drain();
    if (polled == kMessages) break;
    ASSERT_TRUE(wakes()) << "after " << polled << " messages";
    drain();
  }
}

TEST_F(Events, ModerationWaitsForACountOrAPeriod) {
  ibv_modify_cq_attr attr{IBV_CQ_ATTR_MODERATE, {3, 5000}};
  EXPECT_EQ(ibv_modify_cq(watched_, &attr), EINVAL);
  attr.moderate.cq_period = 4000;
  must(ibv_modify_cq(watched_, &attr));
  must(ibv_req_notify_cq(watched_, 0));
  const auto start = std::chrono::steady_clock::now();
  send_one();
  EXPECT_TRUE(wakes());
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::microseconds(4000));
}

TEST_F(Events, DestroyingAnObjectWithdrawsItsUnreadEvents) {
  ibv_srq* shared = srq();
  const Side gone = pair({}, {.srq = shared}).b;
  const Side kept = pair({}, {.srq = shared}).b;
  must(move_to(gone.qp, IBV_QPS_ERR));
  ASSERT_TRUE(is_readable(context_->async_fd));
  must(move_to(kept.qp, IBV_QPS_ERR));
  must(destroy(gone.qp));
  EXPECT_EQ(await_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp, kept.qp);

  must(ibv_req_notify_cq(watched_, 0));
  send_one();
  ASSERT_TRUE(is_readable(channel_->fd));
  must(destroy(link_.b.qp));
  must(destroy(watched_));
  EXPECT_FALSE(is_readable(channel_->fd, {}));
}

TEST_F(Events, DestroyWaitsForTheAcknowledgementOfAnEventThatWasRead) {
  must(ibv_req_notify_cq(watched_, 0));
  send_one();
  ASSERT_TRUE(wakes(kPatience, false));
  must(destroy(link_.b.qp));
  std::atomic<bool> acknowledged = false;
  const std::jthread late([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1000));
    acknowledged = true;
    ibv_ack_cq_events(watched_, 1);
  });
  must(destroy(watched_));
  EXPECT_TRUE(acknowledged);
}

TEST_F(Events, TheFirstMessageInRtrEstablishesCommunication) {
  const Side active = side();
  const Side passive = side();
  connect(active.qp, passive.qp->qp_num);
  connect(passive.qp, active.qp->qp_num, kSmallPackets, IBV_QPS_RTR);
  run(active, Request(IBV_WR_RDMA_WRITE, {active.memory.sge(0, 8)}).at(passive.memory));
  EXPECT_EQ(await_event(IBV_EVENT_COMM_EST).element.qp, passive.qp);
}

TEST_F(Events, AnOverrunIsFatalToTheCq) {
  ibv_cq* tiny = cq(1);
  const auto [a, b] = pair({.send_cq = tiny});
  for (int i = 0; i < tiny->cqe + 3; ++i)
    must(Request(IBV_WR_RDMA_WRITE, {}).at(b.memory).post(a.qp));
  EXPECT_EQ(await_event(IBV_EVENT_CQ_ERR).element.cq, tiny);
}

TEST_F(Events, AResizedCqKeepsItsCompletionsInOrder) {
  u64 sent = 0;
  u64 polled = 0;
  for (const int entries : {500, 15, 100, 15}) {
    for (int i = 0; i < 10; ++i) send_one(0, sent++);
    EXPECT_EQ(ibv_resize_cq(watched_, 0), EINVAL);
    must(ibv_resize_cq(watched_, entries));
    EXPECT_GE(watched_->cqe, entries);
    for (int i = 0; i < 3; ++i) send_one(0, sent++);
    while (polled < sent) ASSERT_EQ(await_success(watched_).wr_id, polled++);
  }
  for (int i = 0; i < 10; ++i) send_one();
  EXPECT_EQ(ibv_resize_cq(watched_, 3), EINVAL);
}

}  // namespace
}  // namespace uhca::test
