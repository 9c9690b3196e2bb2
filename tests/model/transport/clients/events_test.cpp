// Completion events that a sender gives to a blocked reader, with no trip through the daemon.
#include <fcntl.h>
#include <sys/time.h>

#include <csignal>
#include <future>
#include <thread>

#include "tests/model/transport/clients/counters.h"

namespace uhca::test {
namespace {

// An RC QP whose two CQs share a completion channel.
class Sleeper {
 public:
  explicit Sleeper(const Device& device)
      : channel_(ibv_create_comp_channel(device.context()), ibv_destroy_comp_channel),
        sends_(ibv_create_cq(device.context(), 16, nullptr, channel_.get(), 0), ibv_destroy_cq),
        receives_(ibv_create_cq(device.context(), 16, nullptr, channel_.get(), 0), ibv_destroy_cq),
        mr_(device.register_memory(pages_.bytes())),
        qp_(device.create_qp({.send_cq = sends_.get(),
                              .recv_cq = receives_.get(),
                              .cap = {8, 8, 1, 1},
                              .qp_type = IBV_QPT_RC})) {
    post_receive(qp_.get(), part(*mr_, 0, 8));
    for (ibv_cq* cq : {sends_.get(), receives_.get()}) must(ibv_req_notify_cq(cq, 0));
  }

  ibv_qp* qp() const { return qp_.get(); }
  ibv_comp_channel* channel() const { return channel_.get(); }
  void send() const { post(qp_.get(), {.local = part(*mr_, 8, 8)}); }

  // Blocks for an event, which must have exactly one completion. Returns whether that is a receive.
  bool take_event(bool acknowledge = true) const {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    require(ibv_get_cq_event(channel_.get(), &cq, &context) == 0, "ibv_get_cq_event");
    if (acknowledge) ibv_ack_cq_events(cq, 1);
    must(ibv_req_notify_cq(cq, 0));
    require(poll(cq).has_value() && !poll(cq), "finding one completion for an event");
    if (cq == receives_.get()) post_receive(qp_.get(), part(*mr_, 0, 8));
    return cq == receives_.get();
  }

  // Leaves the CQs awaited, which a wait that the daemon has ended does not.
  void warm_up() const {
    const auto is_awaited = [this] {
      const std::jthread sender([this] {
        usleep(1000);
        send();
      });
      take_event();
      take_event();
      return arming_of(*sends_).awaited && arming_of(*receives_).awaited;
    };
    require(eventually(is_awaited), "awaiting the CQs");
  }

  Pages pages_{kPageSize};
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> sends_;
  Owned<ibv_cq> receives_;
  Owned<ibv_mr> mr_;
  Owned<ibv_qp> qp_;

 private:
  static model::Arming arming_of(const ibv_cq& cq) {
    static const auto& adapter = view_of_arena<model::AdapterState>(model::adapter_address(1));
    return adapter.cqs[cq.handle].arming.load();
  }
};

class Events : public testing::Test {
 protected:
  Events() { connect(own_.qp(), device_.address_of(*own_.qp())); }

  Device device_;
  Sleeper own_{device_};
};

constexpr u32 kEventRounds = 5000;

// Now and then a side is slow enough for the daemon to step in, or for the other to stop waiting.
void play(Channel& channel, const Device& device, bool serves) {
  const Sleeper end(device);
  channel.connect(device, end.qp());
  channel.meet();
  u32 sent = 0;
  u32 completed = 0;
  for (u32 received = 0; received < kEventRounds || completed < kEventRounds;) {
    if (sent == completed && sent < kEventRounds && sent < received + serves) {
      if (++sent % 250 == 0) usleep(sent % 1000 == 0 ? 15'000 : 2'000);
      end.send();
    } else {
      ++(end.take_event() ? received : completed);
    }
  }
  channel.meet();
  EXPECT_FALSE(is_readable(end.channel()->fd, kQuiet));
}

TEST_F(Events, EachComesOnceInAPingPong) {
  Peer peer([](Channel& channel) { play(channel, Device(), false); });
  play(peer, device_, true);
  EXPECT_TRUE(peer.finish());
}

TEST_F(Events, OneThatIsNotTakenMakesTheChannelReadable) {
  own_.warm_up();
  own_.send();
  ASSERT_TRUE(is_readable(own_.channel()->fd));
  EXPECT_NE(own_.take_event(), own_.take_event());
  EXPECT_FALSE(is_readable(own_.channel()->fd, kQuiet));
}

TEST_F(Events, AChannelThatStopsBlockingLosesNone) {
  own_.warm_up();
  own_.send();
  ASSERT_EQ(fcntl(own_.channel()->fd, F_SETFL, O_NONBLOCK), 0);
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  for (int event = 0; event < 2; ++event) {
    ASSERT_TRUE(eventually([&] { return ibv_get_cq_event(own_.channel(), &cq, &context) == 0; }));
    ibv_ack_cq_events(cq, 1);
  }
  EXPECT_EQ(ibv_get_cq_event(own_.channel(), &cq, &context), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Events, ADestroyedCqTakesItsEventWithIt) {
  own_.warm_up();
  own_.send();
  own_.qp_.reset();
  own_.sends_.reset();
  own_.receives_.reset();
  EXPECT_FALSE(is_readable(own_.channel()->fd, kQuiet));
}

TEST_F(Events, DestroyingACqWaitsForItsAcknowledgement) {
  own_.warm_up();
  own_.send();
  Owned<ibv_cq>& cq = own_.take_event(false) ? own_.receives_ : own_.sends_;
  own_.qp_.reset();
  auto destroyed = std::async(std::launch::async, ibv_destroy_cq, cq.get());
  ASSERT_EQ(destroyed.wait_for(kQuiet), std::future_status::timeout);
  ibv_ack_cq_events(cq.release(), 1);
  EXPECT_EQ(destroyed.get(), 0);
}

TEST_F(Events, ACqThatCouldNotBeDestroyedIsStillAwaited) {
  EXPECT_EQ(ibv_destroy_cq(own_.sends_.get()), EBUSY);
  own_.warm_up();
}

// The signal repeats, since the first may come before the read.
TEST_F(Events, ASignalEndsAWaitUnlessItsHandlerRestarts) {
  const auto ring_with = [](int flags, suseconds_t period) {
    struct sigaction action{};
    action.sa_handler = [](int) {};
    action.sa_flags = flags;
    const itimerval timer{{0, period}, {0, period}};
    require(
        sigaction(SIGALRM, &action, nullptr) == 0 && setitimer(ITIMER_REAL, &timer, nullptr) == 0,
        "setting a timer");
  };
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ring_with(0, 1000);
  EXPECT_EQ(ibv_get_cq_event(own_.channel(), &cq, &context), -1);
  EXPECT_EQ(errno, EINTR);
  ring_with(SA_RESTART, 1000);
  const std::jthread sender([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    own_.send();
  });
  EXPECT_NE(own_.take_event(), own_.take_event());
  ring_with(SA_RESTART, 0);
}

TEST_F(Events, AWaitCanBeCancelled) {
  pthread_t thread{};
  const auto wait = [](void* sleeper) -> void* {
    static_cast<const Sleeper*>(sleeper)->take_event();
    return nullptr;
  };
  must(pthread_create(&thread, nullptr, wait, &own_));
  usleep(2000);
  must(pthread_cancel(thread));
  void* result = nullptr;
  must(pthread_join(thread, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);
  own_.warm_up();
}

TEST_F(Events, TwoReadersShareThem) {
  for (int round = 0; round < 50; ++round) {
    const auto take = [this] { return own_.take_event(); };
    std::array readers{std::async(std::launch::async, take), std::async(std::launch::async, take)};
    usleep(round * 20);
    own_.send();
    ASSERT_NE(readers[0].get(), readers[1].get());
  }
}

}  // namespace
}  // namespace uhca::test
