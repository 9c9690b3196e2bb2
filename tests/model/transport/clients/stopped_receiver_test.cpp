// A receiver takes part in the delivery of staged SENDs. It may be stopped or killed at any point
// of that, and its sender must neither wait for it nor overtake it.
#include <atomic>
#include <csignal>
#include <mutex>
#include <random>

#include "tests/support/soak.h"

namespace uhca::test {
namespace {

constexpr u32 kReceives = 64;
constexpr u64 kNoteBytes = 256;
constexpr u32 kNotes = 2 * kReceives;  // The sender cannot get this far ahead of the checks.

// Some SENDs follow a WRITE, which is called their note. Notes come in bursts, and between the
// bursts staged SENDs pile up.
bool has_note(u64 number) { return number % 97 < 40 && number % 3 != 0; }
u64 note_offset(u64 number) { return number % kNotes * kNoteBytes; }
u64 note_seed(u64 number) { return number + 30'000; }

// Two threads poll one CQ. Receive number N is for SEND number N, and is posted only once all SENDs
// up to N - kReceives have been checked.
class PollingReceiver {
 public:
  explicit PollingReceiver(Channel& channel) {
    for (u32 i = 0; i < kReceives; ++i) post_next();
    channel.connect(device_, qp_.get());
    channel.connect(device_, side_qp_.get());
    channel.send(Remote::of(*notes_mr_));
    channel.send(Remote::of(*gauge_mr_));
  }

  // A failed check ends the process, and says why.
  [[noreturn]] void poll_for_ever() {
    for (u64 least = 0, misses = 0;;) {
      if (const auto completion = poll(cq_.get())) {
        require(completion->wr_id >= least, "polling completions in order");
        least = completion->wr_id + 1;
        check(*completion);
        retire(completion->wr_id);
      } else if (++misses % 64 == 0) {
        usleep(20);  // The sender and the daemon may need this CPU.
      }
    }
  }

  void await_checked(u64 count) const {
    require(eventually([&] { return posted_ == count + kReceives; }), "receiving every SEND");
  }

 private:
  bool has_arrived(u64 number) const {
    return holds(slots_.bytes().subspan(number % kReceives * kSlotBytes, send_size(number)),
                 number);
  }

  bool note_has_arrived(u64 number) const {
    return holds(notes_.bytes().subspan(note_offset(number), kNoteBytes), note_seed(number));
  }

  void check(const ibv_wc& completion) {
    const u64 number = completion.wr_id;
    require(completion.status == IBV_WC_SUCCESS, "completing a receive");
    require(completion.imm_data == number, "matching SENDs and receives in order");
    require(completion.byte_len == send_size(number) && has_arrived(number),
            "delivering a SEND's bytes");
    require(!has_note(number) || note_has_arrived(number), "keeping a SEND behind a WRITE");

    // The sender's newest WRITE shows that the SEND before it is in place, polled or not. The bytes
    // of a small SEND are the exception, because they wait in its CQE.
    const std::lock_guard lock(mutex_);
    for (u64 later = posted_; later > number + 1; --later) {
      if (!has_note(later) || !note_has_arrived(later)) continue;
      require(send_size(later - 1) <= 32 || has_arrived(later - 1),
              "keeping a WRITE behind a SEND");
      break;
    }
  }

  void retire(u64 number) {
    const std::lock_guard lock(mutex_);
    require(number + kReceives >= posted_ && !std::exchange(checked_[number % kReceives], true),
            "completing each receive once");
    while (std::exchange(checked_[posted_ % kReceives], false)) post_next();
  }

  void post_next() {
    post_receive(qp_.get(), part(*slots_mr_, posted_ % kReceives * kSlotBytes, kSlotBytes),
                 posted_);
    std::atomic_ref(*gauge_.data()).store(++posted_);
  }

  const Device device_;
  const Pages slots_{kReceives * kSlotBytes};
  const Pages notes_{kNotes * kNoteBytes};
  const Pages gauge_{kPageSize};  // The first byte counts the posted receives, and cannot tear.
  // The notes may be shared, so that a WRITE could easily overtake a SEND.
  Owned<ibv_mr> notes_mr_ = device_.register_memory(notes_.bytes());
  Owned<ibv_mr> gauge_mr_ = device_.register_memory(gauge_.bytes());
  Owned<ibv_mr> slots_mr_ = register_beside_a_thread(device_, slots_.bytes());
  Owned<ibv_cq> cq_ = device_.create_cq(2 * kReceives);
  Owned<ibv_cq> side_cq_ = device_.create_cq(4);
  Owned<ibv_qp> qp_ = device_.create_qp(cq_.get(), 2 * kReceives);
  Owned<ibv_qp> side_qp_ = device_.create_qp(side_cq_.get(), 4);
  std::mutex mutex_;
  std::array<bool, kReceives> checked_{};
  std::atomic<u64> posted_ = 0;
};

void receive_until_killed(Channel& channel) {
  PollingReceiver receiver(channel);
  std::thread first([&] { receiver.poll_for_ever(); });
  std::thread second([&] { receiver.poll_for_ever(); });
  for (;;) {
    receiver.await_checked(channel.receive<u64>());
    channel.send(true);
  }
}

class MixedSender {
 public:
  MixedSender(const Device& device, Peer& receiver)
      : end_(receiver.endpoint(device, {.bytes = kSlotBytes}, {.timeout = 12})),
        side_qp_(device.create_qp(end_.cq.get(), 4)) {
    receiver.connect(device, side_qp_.get());
    notes_ = receiver.receive<Remote>();
    gauge_ = receiver.receive<Remote>();
  }

  u64 sent() const { return sent_; }

  ibv_wc_status send(u64 count) {
    for (const u64 end = sent_ + count; sent_ != end; ++sent_) {
      ibv_wc_status status = IBV_WC_SUCCESS;
      if (has_note(sent_)) status = transmit(IBV_WR_RDMA_WRITE, kNoteBytes, note_seed(sent_));
      if (status == IBV_WC_SUCCESS)
        status = transmit(IBV_WR_SEND_WITH_IMM, send_size(sent_), sent_);
      if (status != IBV_WC_SUCCESS) return status;
    }
    return IBV_WC_SUCCESS;
  }

  // The READ has a QP of its own, so that it need not wait for the staged SENDs.
  u64 receives_left() const {
    perform(side_qp_.get(), {IBV_WR_RDMA_READ, end_.part(0, 1), gauge_});
    // The gauge may not yet show a receive that has been posted and used.
    const u8 left = *end_.pages.data() - sent_;
    return left <= kReceives ? left : 0;
  }

 private:
  ibv_wc_status transmit(ibv_wr_opcode opcode, u64 size, u64 seed) const {
    fill(end_.bytes(0, size), seed);
    post(end_.qp.get(), {opcode, end_.part(0, size), notes_ + note_offset(sent_), 0, sent_});
    return await(end_.cq.get()).status;
  }

  const Endpoint end_;
  Owned<ibv_qp> side_qp_;
  Remote notes_;
  Remote gauge_;
  u64 sent_ = 0;
};

void stop_often_and_kill(const Device& device, std::mt19937& random, u64 stops) {
  Peer receiver(receive_until_killed);
  MixedSender sender(device, receiver);
  for (u64 round = 0; round < stops; ++round) {
    ASSERT_EQ(sender.send(random() % (2 * kReceives)), IBV_WC_SUCCESS) << "in round " << round;
    stop(receiver.pid());
    const auto stopped = std::chrono::steady_clock::now();
    const u64 left = sender.receives_left();
    ASSERT_EQ(sender.send(random() % 2 == 0 ? left : random() % (left + 1)), IBV_WC_SUCCESS)
        << "in round " << round;
    ASSERT_LT(std::chrono::steady_clock::now() - stopped, std::chrono::seconds(1))
        << "in round " << round;
    kill(receiver.pid(), SIGCONT);
    // The next stop may find the receiver still at work on what has piled up.
    if (random() % 2 == 0) usleep(random() % 100);
  }
  receiver.send(sender.sent());
  receiver.receive<bool>();

  // The receiver dies with SENDs on their way, and the sender's next ones fail.
  if (random() % 2 == 0) stop(receiver.pid());
  ASSERT_EQ(sender.send(random() % kReceives), IBV_WC_SUCCESS);
  kill(receiver.pid(), SIGKILL);
  EXPECT_NE(sender.send(kNotes * 64), IBV_WC_SUCCESS);
}

TEST(StoppedReceiver, BlocksNoSenderAndGetsEveryByteInOrder) {
  constexpr u64 kLives = 5;
  const Device device;
  std::mt19937 random(soak_seed());
  ASSERT_NO_FATAL_FAILURE(stop_often_and_kill(device, random, 1));
  const DaemonHoldings before = holdings_after_silence();
  const auto objects = count_objects();
  for (u64 life = 0; life < kLives; ++life) {
    ASSERT_NO_FATAL_FAILURE(
        stop_often_and_kill(device, random, setting("UHCA_TEST_STOPS", 1000) / kLives));
  }
  expect_nothing_left_since(before);
  EXPECT_EQ(count_objects(), objects);
}

}  // namespace
}  // namespace uhca::test
