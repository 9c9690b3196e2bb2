// Prints a line for each liberty that a card may take, with a 1 for each attempt in which it did
// and otherwise a 0. An argument adds the attempts that take some time.
#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "tests/model/strict/rig.h"

namespace uhca::test {
namespace {

constexpr int kAttempts = 24;

// It never sleeps, since a card owes a sleeping program its work.
ibv_wc spin(ibv_cq* cq, int* polls = nullptr) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (int count = 1;; ++count) {
    if (const auto completion = poll(cq)) {
      must(completion->status, "a request");
      if (polls != nullptr) *polls = count;
      return *completion;
    }
    require(std::chrono::steady_clock::now() < deadline, "polling");
  }
}

bool reads_late(const Rig& rig) {
  rig.a.word(0) = 1;
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  rig.a.word(0) = 2;
  spin(rig.a.cq.get());
  return rig.b.word(0) == 2;
}

// The answer to a message completes before the message does.
bool completes_late(const Rig& rig) {
  rig.expect_message();
  post_receive(rig.a.qp.get(), rig.a.part(kPageSize, kLength));
  rig.post(rig.send());
  spin(rig.b.cq.get());
  post(rig.b.qp.get(), {.local = rig.b.part(0, 8)});
  const bool answer_first = spin(rig.a.cq.get()).opcode == IBV_WC_RECV;
  spin(rig.a.cq.get());
  spin(rig.b.cq.get());
  return answer_first;
}

// The sender has its completion, and the receiver not yet.
bool shows_receive_late(const Rig& rig) {
  rig.expect_message();
  rig.post(rig.send());
  spin(rig.a.cq.get());
  int polls = 0;
  spin(rig.b.cq.get(), &polls);
  return polls > 1;
}

bool sends_before_read(const Rig& rig, unsigned fence) {
  rig.a.word(0) = 1;
  rig.b.word(0) = 2;
  rig.post(with_flags(rig.access(IBV_WR_RDMA_READ), 0));
  rig.post({IBV_WR_RDMA_WRITE, rig.a.part(0, 8), rig.b.remote() + kPageSize, 0, 0, 0,
            IBV_SEND_SIGNALED | fence});
  spin(rig.a.cq.get());
  return rig.b.word(kPageSize) == 1;
}

bool writes_before_read(const Rig& rig, unsigned fence) {
  rig.a.word(kPageSize) = 1;
  rig.b.word(0) = 2;
  rig.post(with_flags(rig.access(IBV_WR_RDMA_READ), 0));
  rig.post({IBV_WR_RDMA_WRITE, rig.a.part(kPageSize, 8), rig.b.remote(), 0, 0, 0,
            IBV_SEND_SIGNALED | fence});
  spin(rig.a.cq.get());
  return rig.a.word(0) == 1;
}

// The stream has begun, so a kind card would wait for the late receive.
bool drops_datagram() {
  const Rig rig(of_type(IBV_QPT_UD));
  rig.expect_message();
  perform(rig.a.qp.get(), rig.send());
  spin(rig.b.cq.get());
  rig.post(rig.send());
  rig.expect_message();
  spin(rig.a.cq.get());
  return !eventually([&] { return poll(rig.b.cq.get()).has_value(); }, kQuiet);
}

// The receive comes at once, but the sender has been told to wait for 328 ms.
bool runs_rnr_timer() {
  const Rig rig(kRoomy, {}, {.rnr_timer = 30});
  const auto start = std::chrono::steady_clock::now();
  rig.post(rig.send());
  usleep(30'000);
  rig.expect_message();
  spin(rig.a.cq.get());
  return std::chrono::steady_clock::now() - start > std::chrono::milliseconds(320);
}

// Whatever the card holds back must come to a program that waits without polling.
bool arrives_unpolled(const Rig& rig, bool sleeps) {
  const u64 value = ++rig.a.word(0);
  rig.b.word(0) = 0;
  rig.post(rig.access(IBV_WR_RDMA_WRITE));
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (std::atomic_ref(rig.b.word(0)) != value && std::chrono::steady_clock::now() < deadline) {
    if (sleeps) usleep(100);
  }
  const bool arrived = rig.b.word(0) == value;
  spin(rig.a.cq.get());
  return arrived;
}

void observe(const char* name, const std::function<int()>& attempt, int attempts = kAttempts) {
  std::printf("%s ", name);
  for (int each = 0; each < attempts; ++each) std::printf("%d", attempt());
  std::printf("\n");
}

void observe_all(bool with_slow_ones) {
  const Rig rig;
  observe("reads-late", [&] { return reads_late(rig); });
  observe("completes-late", [&] { return completes_late(rig); });
  observe("shows-receive-late", [&] { return shows_receive_late(rig); });
  observe("sends-before-read", [&] { return sends_before_read(rig, 0); });
  observe("writes-before-read", [&] { return writes_before_read(rig, 0); });
  observe("passes-fence", [&] {
    return sends_before_read(rig, IBV_SEND_FENCE) || writes_before_read(rig, IBV_SEND_FENCE);
  });
  observe("polls", [&] {
    int polls = 0;
    rig.post(rig.access(IBV_WR_RDMA_WRITE));
    spin(rig.a.cq.get(), &polls);
    return polls;
  });
  if (!with_slow_ones) return;
  observe("drops-datagram", drops_datagram, 1);
  observe("runs-rnr-timer", runs_rnr_timer, 1);
  observe("reaches-a-sleeper", [&] { return arrives_unpolled(rig, true); });
  observe("reaches-a-spinner", [&] { return arrives_unpolled(rig, false); });
}

}  // namespace
}  // namespace uhca::test

int main(int argc, char** /*argv*/) { uhca::test::observe_all(argc > 1); }
