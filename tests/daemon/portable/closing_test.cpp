// A call that waits on a file is not disturbed when another thread closes the descriptor. Programs
// such as rping end in this way, and take any error from the call as fatal.
#include <fcntl.h>
#include <sched.h>

#include <csignal>
#include <fstream>
#include <functional>
#include <future>
#include <thread>

#include "tests/daemon/portable/own_port.h"
#include "tests/daemon/rdma_cm_fixture.h"

namespace uhca::test {
namespace {

using namespace std::chrono_literals;

// A thread that blocks in a call.
class Waiter {
 public:
  explicit Waiter(const std::function<int()>& call) {
    error_ = std::async(std::launch::async, [this, call] {
      thread_ = gettid();
      return call() == 0 ? 0 : errno;
    });
    EXPECT_TRUE(eventually([this] { return is_blocked(); }));
  }

  // The thread then runs only when the caller sleeps, as long as the caller stays on its CPU.
  void take_turns() {
    CPU_SET(sched_getcpu(), &cpu_);
    const sched_param none{};
    EXPECT_EQ(sched_setaffinity(thread_, sizeof cpu_, &cpu_), 0);
    EXPECT_EQ(sched_setscheduler(thread_, SCHED_IDLE, &none), 0);
  }

  // A rival for the CPU makes the thread slow to wake.
  void hold_back() {
    take_turns();
    rival_ = std::jthread([this](const std::stop_token& stop) {
      sched_setaffinity(0, sizeof cpu_, &cpu_);
      while (!stop.stop_requested()) continue;
    });
    usleep(2000);
  }

  bool returns_within(std::chrono::milliseconds time) {
    rival_.request_stop();
    return error_.wait_for(time) == std::future_status::ready;
  }

  void interrupt() const {
    struct sigaction action{};
    action.sa_handler = [](int) {};
    sigaction(SIGUSR1, &action, nullptr);
    tgkill(getpid(), thread_, SIGUSR1);
  }

  // Interrupts the call if it still waits, and returns its errno.
  int finish() {
    while (!returns_within(1ms)) interrupt();
    return error_.get();
  }

 private:
  bool is_blocked() const {
    std::string status;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread_) + "/stat"), status);
    return status.find(") S ") != std::string::npos;
  }

  cpu_set_t cpu_{};
  std::atomic<pid_t> thread_ = 0;
  std::future<int> error_;
  std::jthread rival_;
};

using Closing = RdmaCm;

TEST_F(Closing, AWaitForACmEventOutlastsTheEventAndTheChannel) {
  const auto end = std::chrono::steady_clock::now() + 5s;  // A busy machine slows the waiter.
  for (int round = 0; round < 100 && std::chrono::steady_clock::now() < end; ++round) {
    rdma_event_channel* channel = rdma_create_event_channel();
    rdma_cm_id* id = create(channel);
    Waiter waiter([copy = *channel]() mutable {
      rdma_cm_event* event = nullptr;
      return rdma_get_cm_event(&copy, &event) != 0 ? -1 : rdma_ack_cm_event(event);
    });
    waiter.take_turns();
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, Address(kHost0), kPatienceMs), 0);
    close(id);
    rdma_destroy_event_channel(channel);
    const int error = waiter.finish();
    ASSERT_TRUE(error == EINTR || error == 0) << strerror(error);  // It may have been in time.
  }
}

class ClosingACq : public testing::TestWithParam<int> {
 protected:
  ~ClosingACq() override {
    ibv_close_device(context);
    ibv_free_device_list(devices);
  }

  void destroy_cq_and_channel() {
    EXPECT_EQ(ibv_destroy_cq(cq), 0);
    EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
  }

  ibv_device** devices = ibv_get_device_list(nullptr);
  ibv_context* context = ibv_open_device(*devices);
  ibv_comp_channel* channel = ibv_create_comp_channel(context);
  ibv_cq* cq = ibv_create_cq(context, 1, nullptr, channel, 0);
  Waiter waiter{[this] {
    ibv_cq* of_event = nullptr;
    void* cq_context = nullptr;
    return ibv_get_cq_event(channel, &of_event, &cq_context);
  }};
};

TEST_P(ClosingACq, AWaitOutlastsItAndTheChannel) {
  waiter.hold_back();
  destroy_cq_and_channel();
  EXPECT_FALSE(waiter.returns_within(20ms));
  EXPECT_EQ(waiter.finish(), EINTR);
}

TEST_P(ClosingACq, AWaitLeavesALaterChannelAlone) {
  const int fd = channel->fd;
  destroy_cq_and_channel();
  channel = ibv_create_comp_channel(context);
  EXPECT_EQ(channel->fd, fd);
  EXPECT_EQ(fcntl(fd, F_SETFL, O_NONBLOCK), 0);  // A read of this one would return.
  cq = ibv_create_cq(context, 1, nullptr, channel, 0);
  EXPECT_FALSE(waiter.returns_within(20ms));
  EXPECT_EQ(waiter.finish(), EINTR);
  destroy_cq_and_channel();
}

TEST_P(ClosingACq, ASignalJustBeforeEndsTheWait) {
  waiter.hold_back();
  waiter.interrupt();
  destroy_cq_and_channel();
  EXPECT_TRUE(waiter.returns_within(kPortPatience));
  EXPECT_EQ(waiter.finish(), EINTR);
}

// These are races, so each is tried several times.
INSTANTIATE_TEST_SUITE_P(, ClosingACq, testing::Range(0, 5));

}  // namespace
}  // namespace uhca::test
