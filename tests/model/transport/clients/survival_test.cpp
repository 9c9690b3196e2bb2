// A client that is stopped or killed at any point harms no other.
#include <algorithm>
#include <csignal>
#include <map>
#include <random>

#include "tests/support/soak.h"

namespace uhca::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr u64 kTargetBytes = 64 * kPageSize;
constexpr u64 kMessageBytes = 200;
constexpr u32 kSharedDepth = 64;

// SENDs to receives in unshared memory are staged.
enum class Slots : u8 { kShared, kUnshared };

// The bytes of a victim's SEND depend on the server's QP, and on how many SENDs came before.
u64 send_seed(u32 server_qp, u64 number) { return u64{server_qp} * 1000 + number; }

// The receiving side: one CQ and one SRQ for a checked stream and for whoever else comes.
class Server {
 public:
  explicit Server(Slots slots)
      : slots_mr_(slots == Slots::kShared ? device.register_memory(slots_.bytes())
                                          : register_beside_a_thread(device, slots_.bytes())) {
    fill(slots_.bytes(), 0);  // Shared slots would otherwise look like a leak as they fill.
    for (u64 slot = 0; slot < kSharedDepth; ++slot) offer(slot);
    witness_.connect(device, witness_qp_.get());
  }

  Owned<ibv_qp> create_qp() {
    auto qp = device.create_qp(cq_.get(), 1, IBV_QPT_RC, srq_.get());
    sends_heard_[qp->qp_num] = 0;
    return qp;
  }

  // True if the completion was the witness's next message, which must be intact.
  bool serve_one() {
    const auto completion = poll(cq_.get());
    if (!completion) return false;
    const bool checked = completion->qp_num == witness_qp_->qp_num;
    require(outstanding_.at(completion->wr_id), "completing each receive once");
    outstanding_[completion->wr_id] = false;
    if (checked) {
      require(completion->status == IBV_WC_SUCCESS, "completing the checked transfer");
      require(completion->imm_data == received_, "keeping the checked transfer in order");
      require(holds(message_of(*completion), received_) && completion->byte_len == kMessageBytes,
              "delivering the checked transfer's bytes");
      ++received_;
    } else if (completion->status == IBV_WC_SUCCESS && completion->opcode == IBV_WC_RECV) {
      const u64 number = sends_heard_.at(completion->qp_num)++;
      require(completion->byte_len == send_size(number) &&
                  holds(message_of(*completion), send_seed(completion->qp_num, number)),
              "delivering a victim's bytes in order");
    }
    offer(completion->wr_id);
    return checked;
  }

  void serve_for(steady_clock::duration time) {
    for (const auto end = steady_clock::now() + time; steady_clock::now() < end;) serve_one();
  }

  void ask_witness(u32 messages) {
    witness_.send(messages);
    asked_ += messages;
  }

  void await_witness() {
    while (received_ != asked_)
      require(eventually([&] { return serve_one(); }), "hearing from the witness");
  }

  // Destroying a QP discards its completions, so they are collected first.
  void retire(Owned<ibv_qp> qp) {
    must(move_to(qp.get(), IBV_QPS_ERR));
    for (u32 turn = 0; turn <= kSharedDepth; ++turn) serve_one();
    // An access error may come first, from a write that the daemon sent on the sender's behalf.
    while (next_event(device.context()).event_type != IBV_EVENT_QP_LAST_WQE_REACHED) continue;
  }

  // No receive has been lost if the witness can fill every one of them with nobody reposting.
  void expect_whole() {
    await_witness();
    witness_.send(kSharedDepth);
    for (u32 message = 0; message < kSharedDepth; ++message) {
      const ibv_wc completion = await_success(cq_.get());
      EXPECT_EQ(completion.imm_data, received_ + message);
      EXPECT_TRUE(holds(message_of(completion), received_ + message));
    }
    witness_.send(u32{0});
    EXPECT_TRUE(witness_.finish());
  }

  const Device device;

 private:
  static void witness(Channel& channel) {
    const Device device;
    const Endpoint end = channel.endpoint(device);
    u32 sent = 0;
    while (const auto count = channel.receive<u32>()) {
      for (const u32 last = sent + count; sent != last; ++sent) {
        fill(end.pages.bytes().first(kMessageBytes), sent);
        perform(
            end.qp.get(),
            {.opcode = IBV_WR_SEND_WITH_IMM, .local = end.part(0, kMessageBytes), .operand = sent});
      }
    }
  }

  Bytes message_of(const ibv_wc& completion) const {
    return slots_.bytes().subspan(completion.wr_id * kSlotBytes, completion.byte_len);
  }

  void offer(u64 slot) {
    outstanding_[slot] = true;
    post_receive(witness_qp_.get(), part(*slots_mr_, slot * kSlotBytes, kSlotBytes), slot);
  }

  Peer witness_{witness};
  Pages slots_{kSharedDepth * kSlotBytes};
  Owned<ibv_mr> slots_mr_;
  Owned<ibv_cq> cq_ = device.create_cq(2 * kSharedDepth);
  Owned<ibv_srq> srq_ = device.create_srq(kSharedDepth);
  std::map<u32, u64> sends_heard_;  // The key is the number of our QP.
  Owned<ibv_qp> witness_qp_ = create_qp();
  std::array<bool, kSharedDepth> outstanding_{};
  u32 asked_ = 0;
  u32 received_ = 0;
};

// Connects, and then keeps the engine busy with every kind of store until something fails or the
// server has more to say. With `churn` it registers memory meanwhile.
void hammer(Channel& channel, const Device& device, bool churn) {
  const Pages pages(kTargetBytes);
  fill(pages.bytes(), 1);
  const auto mr = device.register_memory(pages.bytes());
  const auto cq = device.create_cq(4);
  const auto qp = device.create_qp(cq.get(), 4);
  channel.send(device.address_of(*qp));
  const auto server = channel.receive<QpAddress>();
  connect(qp.get(), server, {.timeout = 8});
  const auto target = channel.receive<Remote>();
  channel.send(true);
  for (u64 turn = 0, sends = 0; turn % 64 != 0 || !channel.readable(); ++turn) {
    const Work send{IBV_WR_SEND, part(*mr, 0, send_size(sends))};
    const std::array<Work, 7> kinds{{
        send,
        {IBV_WR_RDMA_WRITE, part(*mr, 0, turn % 64 == 1 ? kTargetBytes : 4096), target},
        send,
        {IBV_WR_ATOMIC_FETCH_AND_ADD, part(*mr, kTargetBytes - 8, 8), target, 0, 1},
        {IBV_WR_RDMA_WRITE_WITH_IMM, part(*mr, 0, 64), target + 64},
        send,
        send,
    }};
    const Work& work = kinds[turn % kinds.size()];
    if (work.opcode == IBV_WR_SEND)
      fill(pages.bytes().first(work.local.length), send_seed(server.qp, sends++));
    post(qp.get(), work);
    if (await(cq.get()).status != IBV_WC_SUCCESS) return;
    if (churn && turn % 128 == 0) device.register_memory(Pages(4 * kPageSize).bytes());
  }
}

// Each kind of slot gets half of a soak's rounds.
class Survival : public testing::TestWithParam<Slots> {};

INSTANTIATE_TEST_SUITE_P(, Survival, testing::Values(Slots::kShared, Slots::kUnshared),
                         [](const auto& each) {
                           return each.param == Slots::kShared ? "Shared" : "Unshared";
                         });

TEST_P(Survival, AStoppedSenderBlocksNothingAndChangesNothingLater) {
  Server server(GetParam());
  Peer sender([](Channel& channel) {
    const Device device;
    while (channel.receive<bool>()) {
      hammer(channel, device, false);
      channel.send(true);
    }
  });
  std::mt19937 random(soak_seed());
  const Pages pages(kTargetBytes);
  const u64 rounds = setting("UHCA_TEST_STOPS", 1000) / 2;
  for (u64 round = 0; round < rounds; ++round) {
    // Every other round the edges are copied, so that system calls are caught midway too.
    auto qp = server.create_qp();
    const Pages shifted(kTargetBytes + kPageSize);
    const Bytes bytes = round % 2 == 0 ? pages.bytes() : shifted.bytes().subspan(8, kTargetBytes);
    // An overlapping region keeps the pages shared, so that detaching them cannot be what saves us.
    const auto keeper =
        round % 4 < 2 ? server.device.register_memory(bytes) : Owned<ibv_mr>(nullptr, nullptr);
    auto mr = server.device.register_memory(bytes);
    sender.send(true);
    connect(qp.get(), sender.receive<QpAddress>());
    sender.send(server.device.address_of(*qp));
    sender.send(Remote::of(*mr));
    sender.receive<bool>();

    server.serve_for(std::chrono::microseconds(random() % 400));
    stop(sender.pid());
    const auto stopped = steady_clock::now();
    if (round % 3 == 0) {
      server.ask_witness(2);
      server.await_witness();
    }
    mr.reset();
    std::ranges::fill(bytes, 0);
    server.retire(std::move(qp));
    server.ask_witness(2);
    server.await_witness();
    ASSERT_LT(steady_clock::now() - stopped, 1s) << "in round " << round;

    kill(sender.pid(), SIGCONT);
    sender.receive<bool>();
    ASSERT_EQ(std::ranges::count(bytes, 0), bytes.size()) << "in round " << round;
  }
  sender.send(false);
  EXPECT_TRUE(sender.finish());
  server.expect_whole();
}

// It is killed somewhere between opening the device and its thousandth message.
void live_briefly(Channel& channel) {
  const Device device;
  hammer(channel, device, true);
}

// Gives a victim what it asks for until its time is up.
void kill_one(Server& server, std::mt19937& random) {
  const Pages pages(kTargetBytes);
  const auto mr = server.device.register_memory(pages.bytes());
  auto qp = server.create_qp();
  {
    Peer victim(live_briefly);
    const u32 stage = random() % 8;
    if (stage > 0) {
      connect(qp.get(), victim.receive<QpAddress>());
      victim.send(server.device.address_of(*qp));
      victim.send(Remote::of(*mr));
    }
    if (stage > 1) victim.receive<bool>();
    server.ask_witness(20);
    server.serve_for(std::chrono::microseconds(random() % (stage == 0 ? 5000 : 1000)));
  }
  server.await_witness();
  server.retire(std::move(qp));
}

TEST_P(Survival, KilledClientsHarmNobodyAndLeaveNothing) {
  Server server(GetParam());
  std::mt19937 random(soak_seed());
  for (int round = 0; round < 5; ++round) kill_one(server, random);
  const DaemonHoldings before = holdings_after_silence();
  const auto objects = count_objects();
  for (u64 round = setting("UHCA_TEST_KILLS", 1000) / 2; round != 0; --round) {
    kill_one(server, random);
  }

  expect_nothing_left_since(before);
  EXPECT_GT(objects.at("host1 qps"), 0U);  // the witness's, on the victims' card
  EXPECT_EQ(count_objects(), objects);
  server.expect_whole();
}

}  // namespace
}  // namespace uhca::test
