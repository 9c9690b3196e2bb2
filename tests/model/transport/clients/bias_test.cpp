// A thread that has used a QP, CQ or SRQ alone for a while leaves its claim biased. Nobody may
// notice.
#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "tests/model/transport/clients/counters.h"
#include "tests/support/holdings.h"

namespace uhca::test {
namespace {

using model::Claimable;

// This is well past the streak that earns a bias for the first time.
constexpr u64 kStreak = 300;
constexpr u32 kInboxDepth = 256;

void send_number(ibv_qp* qp, u64 number, ibv_wr_opcode opcode = IBV_WR_SEND, Remote to = {}) {
  perform(qp, {.opcode = opcode,
               .local = {reinterpret_cast<u64>(&number), sizeof number, 0},
               .remote = to,
               .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
}

// On each new connection, sends 0, 1, 2 and so on, as many as it is told.
void count_aloud(Channel& channel) {
  const Device device;
  while (const auto count = channel.receive<u64>()) {
    const Endpoint end = channel.endpoint(device, {.bytes = 0});
    channel.meet();
    for (u64 number = 0; number < count; ++number) send_number(end.qp.get(), number);
    channel.meet();
  }
}

// Two QPs on one CQ, which checks that each counts without a gap or a repeat.
class Listener {
 public:
  Listener(const Device& device, bool shared)
      : mr_(device.register_memory(pages_.bytes())),
        cq_(device.create_cq(2 * kInboxDepth)),
        srq_(shared ? device.create_srq(2 * kInboxDepth) : Owned<ibv_srq>(nullptr, nullptr)),
        qps_{device.create_qp(cq_.get(), kInboxDepth, IBV_QPT_RC, srq_.get()),
             device.create_qp(cq_.get(), kInboxDepth, IBV_QPT_RC, srq_.get())} {
    for (u64 slot = 0; slot < 2 * kInboxDepth; ++slot) offer(slot);
  }

  ibv_qp* qp(int index) const { return qps_[index].get(); }

  void hear(int index, u64 count) {
    while (heard_[index] < count) {
      const ibv_wc completion = await_success(cq_.get());
      u64& expected = heard_[completion.qp_num == qp(0)->qp_num ? 0 : 1];
      require(reinterpret_cast<u64*>(pages_.data())[completion.wr_id] == expected++,
              "hearing each number once, in order");
      offer(completion.wr_id);
    }
  }

 private:
  void offer(u64 slot) { post_receive(qp(slot / kInboxDepth), part(*mr_, slot * 8, 8), slot); }

  Pages pages_{kPageSize};
  Owned<ibv_mr> mr_;
  Owned<ibv_cq> cq_;
  Owned<ibv_srq> srq_;
  std::array<Owned<ibv_qp>, 2> qps_;
  std::array<u64, 2> heard_{};
};

TEST(Bias, ARunningIdleOrStoppedHolderYieldsToASecondSender) {
  const Device device;
  Peer holder(count_aloud);
  Peer newcomer(count_aloud);
  std::mt19937 random(setting("UHCA_TEST_SEED", 1));
  for (u64 round = 0; round < setting("UHCA_TEST_STOPS", 1000) / 8; ++round) {
    Listener listener(device, round % 2 != 0);
    const BiasWatch receive_side(round % 2 != 0 ? Claimable::kSrq : Claimable::kCq);
    const bool idles = round % 3 == 0;
    const bool stops = round % 3 == 1;
    const u64 count = idles ? kStreak : 8 * kStreak;
    holder.send(count);
    holder.connect(device, listener.qp(0));
    newcomer.send(kStreak);
    newcomer.connect(device, listener.qp(1));

    holder.meet();
    listener.hear(0, idles ? count : kStreak + random() % kStreak);
    receive_side.expect_earned();
    if (stops) stop(holder.pid());
    newcomer.meet();
    listener.hear(1, kStreak);
    if (stops) kill(holder.pid(), SIGCONT);
    listener.hear(0, count);
    holder.meet();
    newcomer.meet();
  }
  for (Peer* peer : {&holder, &newcomer}) {
    peer->send(u64{0});
    EXPECT_TRUE(peer->finish());
  }
}

// A program that polls memory clears what it has seen, and would take a repeat for a new message.
TEST(Bias, AWriteIsNotRepeatedWhenItsLeaseEndsAfterItsLastByte) {
  static constexpr u64 kWords = 4 << 20;
  Peer writer([](Channel& channel) {
    const Device device;
    const Endpoint end = channel.endpoint(device, {.bytes = 0});
    const auto target = channel.receive<Remote>();
    for (u64 word = 0; word < kWords && (word % 4096 != 0 || !channel.readable()); ++word) {
      send_number(end.qp.get(), 1, IBV_WR_RDMA_WRITE, target + word * 8);
    }
    channel.meet();
  });
  const Device device;
  const Endpoint end = writer.endpoint(device, {.bytes = kWords * 8});
  const BiasWatch send_queue(Claimable::kSendQueue);
  writer.send(end.remote());

  const std::span words(reinterpret_cast<u64*>(end.pages.data()), kWords);
  const Pages unrelated(kPageSize);
  auto seen = words.begin();
  for (u64 round = setting("UHCA_TEST_STOPS", 1000); round != 0; --round) {
    usleep(50);
    stop(writer.pid());
    for (; seen != words.end() && *seen != 0; ++seen) *seen = 0;
    device.register_memory(unrelated.bytes());  // Deregistering it revokes leases.
    kill(writer.pid(), SIGCONT);
  }
  writer.meet();
  EXPECT_TRUE(writer.finish());
  send_queue.expect_earned();
  EXPECT_GT(seen - words.begin(), 0);
  EXPECT_EQ(std::count(words.begin(), seen, 1), 0);
}

// A QP that is connected to another of this thread's, and whose claims are biased.
class Biased : public testing::Test {
 protected:
  void SetUp() override {
    connect(sender_.get(), device_.address_of(*receiver_), {.timeout = 10});
    connect(receiver_.get(), device_.address_of(*sender_));
    const std::array watches{BiasWatch(Claimable::kSendQueue), BiasWatch(Claimable::kCq)};
    const u64 fast_before = fast_messages(*sender_);
    exchange(kStreak);
    for (const BiasWatch& watch : watches) watch.expect_earned();
    EXPECT_GT(fast_messages(*sender_) - fast_before, kStreak / 2);
  }

  void send() {
    post_receive(receiver_.get(), part(*mr_, 0, 8));
    send_number(sender_.get(), ++sent_);
  }

  void exchange(u64 count) {
    for (u64 i = 0; i < count; ++i) {
      send();
      await_success(receives_.get());
      ASSERT_EQ(*reinterpret_cast<u64*>(pages_.data()), sent_);
    }
  }

  const Device device_;
  const Pages pages_{kPageSize};
  Owned<ibv_mr> mr_ = device_.register_memory(pages_.bytes());
  Owned<ibv_comp_channel> channel_{ibv_create_comp_channel(device_.context()),
                                   ibv_destroy_comp_channel};
  Owned<ibv_cq> sends_ = device_.create_cq(4);
  Owned<ibv_cq> receives_{ibv_create_cq(device_.context(), 7, nullptr, channel_.get(), 0),
                          ibv_destroy_cq};
  Owned<ibv_qp> sender_ = device_.create_qp(sends_.get(), 4);
  Owned<ibv_qp> receiver_ = device_.create_qp(receives_.get(), 16);
  u64 sent_ = 0;
};

TEST_F(Biased, AnotherThreadTakesOverAndHandsBack) {
  for (const u64 count : {u64{1}, 10 * kStreak, u64{1}}) {
    std::thread([&] { exchange(count); }).join();
    exchange(10 * kStreak);
  }
}

TEST_F(Biased, AnArmedCqGivesItsEvent) {
  ASSERT_EQ(ibv_req_notify_cq(receives_.get(), 0), 0);
  EXPECT_FALSE(is_readable(channel_->fd, kQuiet));
  send();
  EXPECT_TRUE(is_readable(channel_->fd));
}

TEST_F(Biased, ACqIsResizedWithItsCompletions) {
  send();
  ASSERT_EQ(ibv_resize_cq(receives_.get(), 100), 0);
  await_success(receives_.get());
  exchange(kStreak);
}

TEST_F(Biased, AFullCqOverruns) {
  for (int i = 0; i < receives_->cqe + 1; ++i) send();
  post_receive(receiver_.get(), part(*mr_, 0, 8));
  post(sender_.get(), {.local = part(*mr_, 8, 8)});
  EXPECT_EQ(next_event(device_.context()).event_type, IBV_EVENT_CQ_ERR);
}

TEST_F(Biased, AKeyIsGoneOnceDeregistered) {
  const Remote target = Remote::of(*mr_);
  send_number(sender_.get(), 1, IBV_WR_RDMA_WRITE, target);
  send_number(sender_.get(), 2, IBV_WR_RDMA_WRITE, target);
  mr_.reset();
  EXPECT_THROW(send_number(sender_.get(), 3, IBV_WR_RDMA_WRITE, target), std::runtime_error);
  EXPECT_EQ(*reinterpret_cast<u64*>(pages_.data()), 2U);
}

TEST_F(Biased, ARegionsEndStillHolds) {
  const Remote last = Remote::of(*mr_) + (kPageSize - 8);
  send_number(sender_.get(), 1, IBV_WR_RDMA_WRITE, last);
  send_number(sender_.get(), 2, IBV_WR_RDMA_WRITE, last);
  post(sender_.get(), {IBV_WR_RDMA_WRITE, part(*mr_, 0, 8), last + 1});
  EXPECT_EQ(await(sends_.get()).status, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Biased, APayloadInTheCqeIsNotTakenForFlags) {
  std::ranges::fill(pages_.bytes().subspan(64, 32), 0xff);
  post_receive(receiver_.get(), part(*mr_, 0, 32));
  perform(sender_.get(), {.local = part(*mr_, 64, 32)});
  EXPECT_EQ(await_success(receives_.get()).wc_flags, 0U);
  EXPECT_EQ(std::ranges::count(pages_.bytes().first(64), 0xff), 32);
}

}  // namespace
}  // namespace uhca::test
