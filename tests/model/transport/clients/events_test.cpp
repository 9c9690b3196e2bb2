// Completion events that a sender gives to a blocked reader, with no trip through the daemon.
#include <fcntl.h>
#include <sys/time.h>
#include <sys/wait.h>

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

  // For a QP that is connected to itself.
  void wait_for_a_later_send() const {
    const std::jthread sender([this] {
      usleep(500);
      send();
    });
    take_event();
    take_event();
  }

  // Leaves the CQs awaited, which they are not if the daemon has found the reader late.
  void warm_up() const {
    const auto is_awaited = [this] {
      for (const ibv_cq* cq : {sends_.get(), receives_.get()}) state_of(*cq).waits_to_sit_out = 0;
      wait_for_a_later_send();
      return state_of(*sends_).arming.load().awaited && state_of(*receives_).arming.load().awaited;
    };
    require(eventually(is_awaited), "awaiting the CQs");
  }

  // The CQ is on the host that the test runs on.
  static model::Cq& state_of(const ibv_cq& cq) {
    static auto& adapter = view_of_arena<model::AdapterState>(model::adapter_address(1));
    return adapter.cqs[cq.handle];
  }

  Pages pages_{kPageSize};
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> sends_;
  Owned<ibv_cq> receives_;
  Owned<ibv_mr> mr_;
  Owned<ibv_qp> qp_;
};

class Events : public testing::Test {
 protected:
  Events() { connect(own_.qp(), device_.address_of(*own_.qp())); }

  Device device_;
  Sleeper own_{device_};
};

constexpr u32 kEventRounds = 5000;

// Now and then a side is slow enough for the daemon to step in.
void play(Channel& channel, const Device& device, bool serves) {
  const Sleeper end(device);
  channel.connect(device, end.qp());
  channel.meet();
  u32 sent = 0;
  u32 completed = 0;
  for (u32 received = 0; received < kEventRounds || completed < kEventRounds;) {
    if (sent == completed && sent < kEventRounds && sent < received + serves) {
      end.send();
      if (++sent % 500 == 0) usleep(3'000);
    } else {
      ++(end.take_event() ? received : completed);
    }
  }
  channel.meet();
  EXPECT_FALSE(is_readable(end.channel()->fd, kQuiet));
  EXPECT_TRUE(!serves || Sleeper::state_of(*end.receives_).raised_ns != 0)
      << "no event came straight from the sender";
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

// Two threads that arm one CQ can leave it so, when the doorbell of the first comes late.
TEST_F(Events, OneInTheChannelIsReadThoughItsCqLooksArmed) {
  own_.send();
  ASSERT_TRUE(is_readable(own_.channel()->fd));
  usleep(20'000);
  for (const ibv_cq* cq : {own_.sends_.get(), own_.receives_.get()}) {
    model::Arming arming = Sleeper::state_of(*cq).arming.load();
    arming.armed = 1;
    Sleeper::state_of(*cq).arming.store(arming);
  }
  alarm(10);
  EXPECT_NE(own_.take_event(), own_.take_event());
  alarm(0);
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

volatile sig_atomic_t g_alarms = 0;

// The alarm comes again after a tenth of a second, in case the first comes before the read.
void set_alarm(suseconds_t microseconds, int flags) {
  struct sigaction action{};
  action.sa_handler = [](int) { g_alarms = g_alarms + 1; };
  action.sa_flags = flags;
  g_alarms = 0;
  const itimerval timer{{0, 100'000}, {0, microseconds}};
  require(sigaction(SIGALRM, &action, nullptr) == 0 && setitimer(ITIMER_REAL, &timer, nullptr) == 0,
          "setting a timer");
}

TEST_F(Events, ASignalEndsAWaitWheneverItComes) {
  for (const suseconds_t delay : {1'000, 2'000, 5'000, 10'000, 20'000}) {
    const auto is_ended_by_the_first = [&] {
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      set_alarm(delay, 0);
      EXPECT_EQ(ibv_get_cq_event(own_.channel(), &cq, &context), -1);
      EXPECT_EQ(errno, EINTR);
      return g_alarms == 1;
    };
    EXPECT_TRUE(eventually(is_ended_by_the_first, std::chrono::seconds(1))) << delay;
  }
  set_alarm(0, SA_RESTART);
}

TEST_F(Events, AHandlerThatRestartsLetsTheWaitGoOn) {
  set_alarm(1'000, SA_RESTART);
  const std::jthread sender([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    own_.send();
  });
  EXPECT_NE(own_.take_event(), own_.take_event());
  set_alarm(0, SA_RESTART);
}

TEST_F(Events, AForkedChildWithAChannelOfItsOwnTakesNone) {
  own_.warm_up();
  const pid_t child = fork();
  if (child == 0) {
    const Device device;
    const int fd = ibv_create_comp_channel(device.context())->fd;
    require(dup2(fd, own_.channel()->fd) >= 0, "dup2");
    set_alarm(100'000, 0);
    u64 cookie = 0;
    _exit(read(own_.channel()->fd, &cookie, sizeof cookie) < 0 && errno == EINTR ? 0 : 1);
  }
  usleep(50'000);
  own_.send();
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_EQ(status, 0);
  EXPECT_NE(own_.take_event(), own_.take_event());
}

TEST_F(Events, AForkedChildMayDestroyTheCqsAndReuseTheDescriptor) {
  own_.warm_up();
  const pid_t child = fork();
  if (child == 0) {
    const int fd = own_.channel()->fd;
    own_.qp_.reset();
    for (ibv_cq* cq : {own_.sends_.get(), own_.receives_.get()}) must(ibv_destroy_cq(cq));
    must(ibv_destroy_comp_channel(own_.channel()));
    u64 zeros = 1;
    _exit(dup2(open("/dev/zero", O_RDONLY), fd) != fd || read(fd, &zeros, 8) != 8 || zeros != 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(Events, OfOtherCqsStillComeAfterOneIsAddedOrDestroyed) {
  for (const bool is_added : {true, false}) {
    const auto make = [this] {
      return ibv_create_cq(device_.context(), 1, nullptr, own_.channel(), 0);
    };
    ibv_cq* third = is_added ? nullptr : make();
    own_.warm_up();
    auto reader = std::async(std::launch::async, [this] { return own_.take_event(); });
    usleep(5'000);
    if (is_added) third = make();
    if (!is_added) must(ibv_destroy_cq(third));
    own_.send();
    const bool first = reader.get();
    EXPECT_NE(own_.take_event(), first);
    if (is_added) must(ibv_destroy_cq(third));
  }
}

// The daemon may step in and deliver them in another order, so most rounds decide.
TEST_F(Events, ABusyCqLetsAnotherHaveItsTurn) {
  int turns = 0;
  for (int round = 0; round < 21; ++round) {
    const Sleeper end(device_);
    connect(end.qp(), device_.address_of(*end.qp()));
    post_receive(end.qp(), part(*end.mr_, 0, 8));
    end.warm_up();
    end.send();
    const ibv_cq* busy = end.take_event() ? end.receives_.get() : end.sends_.get();
    end.send();
    ibv_cq* next = nullptr;
    void* context = nullptr;
    ASSERT_EQ(ibv_get_cq_event(end.channel(), &next, &context), 0);
    ibv_ack_cq_events(next, 1);
    turns += next != busy;
  }
  EXPECT_GT(turns, 10);
}

TEST_F(Events, AProgramThatAlsoPollsSeldomWaitsForTheDaemonsTick) {
  constexpr int kRounds = 200;
  own_.warm_up();
  int late = 0;
  for (int round = 0; round < kRounds; ++round) {
    own_.wait_for_a_later_send();
    late += Sleeper::state_of(*own_.sends_).arming.load().awaited;
    own_.send();
    for (int event = 0; event < 2; ++event) {
      ASSERT_TRUE(is_readable(own_.channel()->fd));
      own_.take_event();
    }
  }
  EXPECT_LT(late, 10);
}

// AddressSanitizer leaves the frames that a cancellation unwinds marked, and then reports its own
// runtime's use of that stack. So only the other builds have these two.
#ifndef __SANITIZE_ADDRESS__

TEST_F(Events, APendingCancellationComesBeforeAnEvent) {
  own_.warm_up();
  const auto wait = [](void* sleeper) -> void* {
    const auto& own = *static_cast<const Sleeper*>(sleeper);
    own.send();
    pthread_cancel(pthread_self());
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    ibv_get_cq_event(own.channel(), &cq, &context);
    return cq;
  };
  pthread_t thread{};
  void* result = nullptr;
  must(pthread_create(&thread, nullptr, wait, &own_));
  must(pthread_join(thread, &result));
  EXPECT_EQ(result, PTHREAD_CANCELED);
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

#endif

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
