// Streams between two hosts on two rails, which migrate as cables are pulled, and which drain.
#include "tests/model/transport/clients/rails.h"

#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/model/transport/clients/counters.h"

namespace uhca::test {
namespace {

// The retries take 110 ms in all, which a busy machine's daemon does not lag.
constexpr Link kRailLink{.mtu = IBV_MTU_2048, .timeout = 10};

// Each round is a WRITE, a READ of what it wrote, an atomic and a SEND, in a slot of its own.
constexpr u64 kSlots = 8;
constexpr u64 kLongest = 20'000;
constexpr u64 kWords = kSlots * 3 * kLongest;  // After the slots comes one word for each.
constexpr Shape kStreamShape{.bytes = kWords + kPageSize, .depth = 4 * kSlots};
constexpr u32 kEndsSpell = 1U << 31;  // The responder finds this in the SEND's immediate.

// Most rounds are short, so that many requests are in flight at once.
u64 size_of(u64 seed, u64 round) {
  std::mt19937 random(seed << 20 | round);
  return random() % (random() % 4 == 0 ? kLongest : 300) + 1;
}
u64 offset_of(u64 round, u64 part) { return (round % kSlots * 3 + part) * kLongest; }

class Source {
 public:
  Source(Channel& channel, const Device& device, u64 seed)
      : end_(channel.endpoint(device, kStreamShape, kRailLink)), seed_(seed) {
    channel.send(seed);
    remote_ = channel.receive<Remote>();
  }

  ibv_qp* qp() const { return end_.qp.get(); }
  bool is_full() const { return posted_ - checked_ == kSlots; }

  void post_round(u32 flags = 0) {
    if (is_full()) check_round();
    const u64 round = posted_++;
    const auto part = [&](u64 index) {
      return end_.part(offset_of(round, index), size_of(seed_, round));
    };
    fill(end_.bytes(offset_of(round, 0), size_of(seed_, round)), round);
    post(qp(), {IBV_WR_RDMA_WRITE, part(0), remote_ + offset_of(round, 0), 4 * round});
    post(qp(), {IBV_WR_RDMA_READ, part(1), remote_ + offset_of(round, 0), 4 * round + 1});
    post(qp(), {IBV_WR_ATOMIC_FETCH_AND_ADD, end_.part(kWords + round % kSlots * 8, 8),
                remote_ + kWords, 4 * round + 2, 1});
    post(qp(), {IBV_WR_SEND_WITH_IMM, part(0), {}, 4 * round + 3, round | flags});
  }

  void finish() {
    while (checked_ < posted_) check_round();
  }

 private:
  void check_round() {
    const u64 round = checked_++;
    for (u64 step = 0; step < 4; ++step)
      require(await_success(end_.cq.get()).wr_id == 4 * round + step, "completing in order");
    require(holds(end_.bytes(offset_of(round, 1), size_of(seed_, round)), round), "reading back");
    require(end_.word(kWords + round % kSlots * 8) == round, "adding once in each round");
  }

  Endpoint end_;
  u64 seed_;
  Remote remote_;
  u64 posted_ = 0;
  u64 checked_ = 0;
};

// Before each spell the source names a rail to rearm for, or 0 for none, or -1 to end.
void sink(Channel& channel) {
  const Device device;
  await_rail(device.context(), 1);
  const Endpoint end = channel.endpoint(device, kStreamShape, kRailLink);
  const auto seed = channel.receive<u64>();
  const auto offer = [&](u64 round) {
    post_receive(end.qp.get(), end.part(offset_of(round, 2), kLongest));
  };
  for (u64 round = 0; round < kSlots; ++round) offer(round);
  channel.send(end.remote());

  u64 round = 0;
  for (int rail = 0; (rail = channel.receive<int>()) >= 0;) {
    if (rail != 0) rearm(channel, end.qp.get(), rail, kRailLink.timeout);
    for (bool ends = false; !ends; offer(round++)) {
      const ibv_wc arrived = await_success(end.cq.get());
      ends = (arrived.imm_data & kEndsSpell) != 0;
      ASSERT_EQ(arrived.imm_data & ~kEndsSpell, round);
      ASSERT_EQ(arrived.byte_len, size_of(seed, round));
      ASSERT_TRUE(holds(end.bytes(offset_of(round, 2), arrived.byte_len), round));
    }
    if (rail != 0) expect_migration(end.qp.get(), rail);
  }
  EXPECT_EQ(end.word(kWords), round);
}

void arm(Peer& peer, Source& source, int rail) {
  peer.send(rail);
  rearm(peer, source.qp(), rail, kRailLink.timeout);
  source.post_round();
  source.finish();
  ASSERT_EQ(query(source.qp()).path_mig_state, IBV_MIG_ARMED);
}

void end_stream(Peer& peer, Source& source) {
  source.post_round(kEndsSpell);
  source.finish();
  peer.send(-1);
  EXPECT_TRUE(peer.finish());
}

u64 packets_sent(const Device& device, int rail) {
  u64 count = 0;
  std::ifstream(std::string(device.context()->device->ibdev_path) + "/ports/" +
                std::to_string(rail) + "/counters/port_xmit_packets") >>
      count;
  return count;
}

nlohmann::json status_of(const ibv_qp& qp) {
  const auto report = nlohmann::json::parse(uhca({"status", "--json"}));
  for (const auto& client : report["clients"]) {
    for (const auto& each : client["qps"]) {
      if (client["pid"] == getpid() && each["number"] == qp.qp_num) return each;
    }
  }
  throw std::runtime_error("the status lacks the QP");
}

TEST_F(Rails, TheFastPathTheCountersAndTheStatusFollowTheRailInUse) {
  Peer peer(sink);
  Source source(peer, device_, 1);
  const auto expect_on = [&](int rail, const char* migration) {
    constexpr u64 kRounds = 500;
    const u64 fast = fast_messages(*source.qp());
    const std::array before{packets_sent(device_, rail), packets_sent(device_, 3 - rail)};
    for (u64 round = 0; round < kRounds; ++round) {
      source.post_round();
      source.finish();
    }
    EXPECT_GT(fast_messages(*source.qp()) - fast, kRounds);
    EXPECT_GE(packets_sent(device_, rail) - before[0], 4 * kRounds);
    EXPECT_LT(packets_sent(device_, 3 - rail) - before[1], 20U);
    const nlohmann::json status = status_of(*source.qp());
    EXPECT_EQ(status["port"], rail);
    EXPECT_EQ(status["remote_lid"], query(source.qp()).ah_attr.dlid);
    EXPECT_EQ(status["migration"], migration);
  };
  arm(peer, source, 2);
  expect_on(1, "armed");
  ibv_qp_attr attr{.path_mig_state = IBV_MIG_MIGRATED};
  must(ibv_modify_qp(source.qp(), &attr, IBV_QP_PATH_MIG_STATE));
  expect_migration(source.qp(), 2);
  expect_on(2, "migrated");
  end_stream(peer, source);
}

TEST_F(Rails, WithBothCablesPulledTheRetriesRunOutTwice) {
  Peer peer(sink);
  Source source(peer, device_, 1);
  arm(peer, source, 2);
  for (const char* cable : {"host1:1", "host1:2"}) uhca({"link", "down", cable});
  source.post_round();
  await_status(source.qp()->send_cq, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(query(source.qp()).qp_state, IBV_QPS_ERR);
  EXPECT_EQ(query(source.qp()).port_num, 2);
}

class SeededRails : public Rails, public testing::WithParamInterface<u64> {
 protected:
  // With an odd seed the cables are slow, so that requests and answers are always in flight.
  void SetUp() override {
    Rails::SetUp();
    if (GetParam() % 2 == 0) return;
    for (const char* cable : {"host1:1", "host1:2"})
      uhca({"link", "fault", cable, "--delay", "200us"});
  }

  std::mt19937 random_{static_cast<u32>(GetParam())};
};

TEST_P(SeededRails, AStreamMigratesEachTimeThatItsCableIsPulled) {
  Peer peer(sink);
  Source source(peer, device_, GetParam());
  for (const int spare : {2, 1, 2}) {
    arm(peer, source, spare);
    const std::string cable =
        "host" + std::to_string(random_() % 2) + ":" + std::to_string(3 - spare);
    for (u32 rounds = random_() % 50; rounds != 0; --rounds) source.post_round();
    auto pulled = std::async(std::launch::async, [&] { uhca({"link", "down", cable.c_str()}); });
    while (pulled.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      source.post_round();
    pulled.get();
    for (u32 round = 0; round < 3 * kSlots; ++round) source.post_round();
    source.post_round(kEndsSpell);
    source.finish();
    expect_migration(source.qp(), spare);
    uhca({"link", "up", cable.c_str()});
  }
  peer.send(-1);
  EXPECT_TRUE(peer.finish());
}

TEST_P(SeededRails, AStreamDrainsAndGoesOn) {
  Peer peer(sink);
  Source source(peer, device_, GetParam());
  peer.send(0);
  for (int stop = 0; stop < 10; ++stop) {
    for (u32 rounds = random_() % kSlots; rounds != 0; --rounds) source.post_round();
    ibv_qp_attr attr{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    must(ibv_modify_qp(source.qp(), &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    source.post_round();
    while (next_event(device_.context()).event_type != IBV_EVENT_SQ_DRAINED) continue;
    const nlohmann::json status = status_of(*source.qp());
    EXPECT_EQ(status["state"], "SQD");
    EXPECT_EQ(status["send_queue"]["depth"], 4) << "only the last round waits";
    must(move_to(source.qp(), IBV_QPS_RTS));
    source.finish();
  }
  end_stream(peer, source);
}

INSTANTIATE_TEST_SUITE_P(, SeededRails, testing::Range<u64>(1, 1 + setting("UHCA_TEST_SEEDS", 4)));

}  // namespace
}  // namespace uhca::test
