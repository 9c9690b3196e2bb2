// A port's hw_counters in sysfs. Both ends of each connection are on that port.
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <thread>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

using Counts = std::map<std::string, u64>;

class Counters : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    if (HasFatalFailure()) return;
    directory_ = std::filesystem::path(context_->device->ibdev_path) / "ports/1/hw_counters";
    ASSERT_TRUE(std::filesystem::is_directory(directory_)) << directory_;
    seen_ = read_all();
  }

  u64 read(const std::string& name) const {
    u64 value = 0;
    require(static_cast<bool>(std::ifstream(directory_ / name) >> value), name.c_str());
    return value;
  }

  // Linux serves its last reading again until that is `lifespan` milliseconds old.
  Counts read_all() const {
    std::this_thread::sleep_for(std::chrono::milliseconds(2 * read("lifespan")));
    Counts counts;
    for (const auto& file : std::filesystem::directory_iterator(directory_))
      counts[file.path().filename()] = read(file.path().filename());
    return counts;
  }

  // Returns the counters that have changed since the last call, with the growth of each.
  Counts growth() {
    Counts grown;
    for (const auto& [name, value] : read_all()) {
      if (const u64 before = std::exchange(seen_[name], value); value != before)
        grown[name] = value - before;
    }
    return grown;
  }

  // Linux 6.12 shows a few more counters than 6.1, and this leaves out those that are not shown.
  Counts where_shown(Counts counts) const {
    std::erase_if(counts, [&](const auto& count) {
      return count.first.ends_with("_retries_exceeded") && !seen_.contains(count.first);
    });
    return counts;
  }

  std::filesystem::path directory_;
  Counts seen_;
};

TEST_F(Counters, AreThoseOfMlx5) {
  std::set<std::string> names;
  for (const auto& [name, value] : seen_) names.insert(name);
  for (const char* since_6_1 :
       {"rx_dct_connect", "req_rnr_retries_exceeded", "req_transport_retries_exceeded"}) {
    names.erase(since_6_1);
  }
  EXPECT_EQ(names,
            (std::set<std::string>{
                "duplicate_request", "implied_nak_seq_err", "lifespan", "local_ack_timeout_err",
                "out_of_buffer", "out_of_sequence", "packet_seq_err", "req_cqe_error",
                "req_cqe_flush_error", "req_remote_access_errors", "req_remote_invalid_request",
                "resp_cqe_error", "resp_cqe_flush_error", "resp_local_length_error",
                "resp_remote_access_errors", "rnr_nak_retry_err", "rx_atomic_requests",
                "rx_read_requests", "rx_write_requests"}));
}

TEST_F(Counters, ALongMessageIsOneRequest) {
  const auto [a, b] = pair();
  const Buffer here = buffer(200'000);
  const Buffer there = buffer(200'000);
  run(a, Request(IBV_WR_RDMA_WRITE, {here.sge(0, here.size)}).at(there));
  run(a, Request(IBV_WR_RDMA_READ, {here.sge(0, here.size)}).at(there));
  EXPECT_EQ(growth(), (Counts{{"rx_write_requests", 1}, {"rx_read_requests", 1}}));
}

TEST_F(Counters, AFileThatIsHeldOpenStaysCurrent) {
  const auto [a, b] = pair();
  std::ifstream held(directory_ / "rx_write_requests");
  for (int round = 0; round < 3; ++round) {
    const u64 before = seen_["rx_write_requests"];
    run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 8)}).at(b.memory));
    std::this_thread::sleep_for(std::chrono::milliseconds(2 * read("lifespan")));
    u64 value = 0;
    held.seekg(0) >> value;
    EXPECT_EQ(value, before + round + 1);
  }
}

TEST_F(Counters, OutliveTheQpsThatTheyCounted) {
  for (const bool responder_first : {false, true}) {
    const auto [a, b] = pair();
    for (int i = 0; i < 5; ++i)
      run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 8)}).at(b.memory));
    must(destroy(responder_first ? b.qp : a.qp));
    EXPECT_EQ(growth(), (Counts{{"rx_write_requests", 5}}));
    must(destroy(responder_first ? a.qp : b.qp));
    EXPECT_EQ(growth(), Counts{});
  }
}

TEST_F(Counters, ADatagramThatFindsNoReceiveIsOutOfBuffer) {
  const auto [a, b] = pair({.type = IBV_QPT_UD});
  ibv_ah* here = ah(own_address());
  for (int i = 0; i < 3; ++i)
    run(a, Request(IBV_WR_SEND, {a.memory.sge(0, 8)}).to(here, b.qp->qp_num));
  EXPECT_EQ(growth(), (Counts{{"out_of_buffer", 3}}));
}

TEST_F(Counters, ALostPacketIsASequenceErrorAtBothEnds) {
  const Link link{.timeout = 0, .reads = kFewReads};  // The requester never times out.
  const Side a = side();
  const Side b = side();
  connect(a.qp, b.qp->qp_num, link);
  Request write = Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 8)}).at(b.memory);
  must(write.post(a.qp));
  ASSERT_TRUE(stays_empty(a.sends()));
  connect(b.qp, a.qp->qp_num, link);
  run(a, write);
  await_success(a.sends());
  EXPECT_EQ(growth(),
            (Counts{{"out_of_sequence", 1}, {"packet_seq_err", 1}, {"rx_write_requests", 2}}));
}

TEST_F(Counters, EachRetryOfAnUnansweredRequestIsATimeOut) {
  const Side lonely = side();
  connect(lonely.qp, 0xabcde, {.timeout = 8, .retries = 2, .reads = kFewReads});
  run(lonely, {IBV_WR_SEND, {}}, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(growth(), where_shown({{"local_ack_timeout_err", 2},
                                   {"req_cqe_error", 1},
                                   {"req_transport_retries_exceeded", 1}}));
}

TEST_F(Counters, ABadRemoteKeyIsAnAccessErrorAtBothEnds) {
  const auto [a, b] = pair();
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 8)}).at(b.memory.address(), 0xbad00),
      IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(await_event(IBV_EVENT_QP_ACCESS_ERR).element.qp, b.qp);
  EXPECT_EQ(growth(), (Counts{{"req_cqe_error", 1},
                              {"req_remote_access_errors", 1},
                              {"resp_remote_access_errors", 1}}));
}

TEST_F(Counters, AReceiveThatIsTooShortIsALengthError) {
  const auto [a, b] = pair();
  must(receive(b.qp, {b.memory.sge(0, 100)}));
  run(a, {IBV_WR_SEND, {a.memory.sge(0, 101)}}, IBV_WC_REM_INV_REQ_ERR);
  await_status(b.receives(), IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(growth(), (Counts{{"req_cqe_error", 1},
                              {"req_remote_invalid_request", 1},
                              {"resp_cqe_error", 1},
                              {"resp_local_length_error", 1}}));
}

TEST_F(Counters, AFlushedRequestIsAnErrorCompletionToo) {
  const auto [a, b] = pair();
  for (int i = 0; i < 3; ++i) must(receive(a.qp, {}));
  must(move_to(a.qp, IBV_QPS_ERR));
  for (int i = 0; i < 3; ++i) await_status(a.receives(), IBV_WC_WR_FLUSH_ERR);
  for (int i = 0; i < 2; ++i) run(a, {IBV_WR_SEND, {}}, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(growth(), (Counts{{"req_cqe_error", 2},
                              {"req_cqe_flush_error", 2},
                              {"resp_cqe_error", 3},
                              {"resp_cqe_flush_error", 3}}));
}

// The parameter is the responder's path MTU, which no message here exceeds. The software card
// delivers by a call if the two ends' MTUs are equal, and otherwise as packets.
class CountersOfEitherDelivery : public Counters, public testing::WithParamInterface<ibv_mtu> {
 protected:
  Pair ends(Link link = kSmallPackets, ibv_qp_type type = IBV_QPT_RC, u32 responder_ahead = 0) {
    const Pair made{side({.type = type}), side({.type = type})};
    link.mtu = IBV_MTU_1024;
    connect(made.a.qp, made.b.qp->qp_num, link);
    link.mtu = GetParam();
    link.psn += responder_ahead;
    connect(made.b.qp, made.a.qp->qp_num, link);
    return made;
  }
};

TEST_P(CountersOfEitherDelivery, CountRequestsByKind) {
  const auto [a, b] = ends({.timeout = 20, .reads = kFewReads});
  const auto repeat = [&](int times, ibv_wr_opcode opcode, u32 size) {
    for (int i = 0; i < times; ++i) {
      const bool receives = opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
      if (receives) must(receive(b.qp, {b.memory.sge(0, size)}));
      run(a, Request(opcode, {a.memory.sge(0, size)}).at(b.memory));
      if (receives) await_success(b.receives());
    }
  };
  repeat(200, IBV_WR_RDMA_WRITE, 8);
  repeat(10, IBV_WR_RDMA_WRITE, 1000);
  repeat(20, IBV_WR_RDMA_WRITE_WITH_IMM, 8);
  repeat(40, IBV_WR_SEND, 100);
  repeat(30, IBV_WR_RDMA_READ, 100);
  repeat(4, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
  repeat(3, IBV_WR_ATOMIC_CMP_AND_SWP, 8);
  EXPECT_EQ(
      growth(),
      (Counts{{"rx_write_requests", 230}, {"rx_read_requests", 30}, {"rx_atomic_requests", 7}}));
}

TEST_P(CountersOfEitherDelivery, ASendThatWaitsForAReceiveCountsAtBothEnds) {
  const auto [a, b] = ends({.timeout = 20, .rnr_timer = 20, .reads = kFewReads});  // 10.24 ms
  const auto start = std::chrono::steady_clock::now();
  must(Request(IBV_WR_SEND, {}).post(a.qp));
  ASSERT_TRUE(eventually(
      [&] { return !poll(a.sends()) && read("out_of_buffer") >= seen_["out_of_buffer"] + 3; }));
  must(receive(b.qp, {}));
  await_success(a.sends());
  const u64 periods = (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(10);
  Counts grown = growth();
  const u64 naks = grown["out_of_buffer"];
  EXPECT_LE(naks, periods + 1);
  EXPECT_EQ(grown, (Counts{{"out_of_buffer", naks}, {"rnr_nak_retry_err", naks}}));
}

TEST_P(CountersOfEitherDelivery, TheRnrNakThatEndsTheRetriesIsNoRetry) {
  const auto [a, b] = ends({.timeout = 20, .rnr_retries = 2, .reads = kFewReads});
  run(a, {IBV_WR_SEND, {}}, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(growth(), where_shown({{"out_of_buffer", 3},
                                   {"rnr_nak_retry_err", 2},
                                   {"req_cqe_error", 1},
                                   {"req_rnr_retries_exceeded", 1}}));
}

TEST_P(CountersOfEitherDelivery, AnUnreliableMessageThatFindsNoReceiveIsOutOfBuffer) {
  const auto [a, b] = ends(kSmallPackets, IBV_QPT_UC);
  run(a, {IBV_WR_SEND, {a.memory.sge(0, 8)}});
  run(a, Request(IBV_WR_RDMA_WRITE_WITH_IMM, {a.memory.sge(0, 8)}).at(b.memory));
  EXPECT_EQ(growth(), (Counts{{"out_of_buffer", 2}}));
}

TEST_P(CountersOfEitherDelivery, ARequestBehindTheExpectedPsnIsADuplicate) {
  const auto [a, b] = ends({.timeout = 20, .reads = kFewReads}, IBV_QPT_RC, 1);
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 8)}).at(b.memory));
  EXPECT_EQ(growth(), (Counts{{"duplicate_request", 1}}));
}

INSTANTIATE_TEST_SUITE_P(Mtus, CountersOfEitherDelivery,
                         testing::Values(IBV_MTU_1024, IBV_MTU_2048),
                         [](const testing::TestParamInfo<ibv_mtu>& mtu) {
                           return mtu.param == IBV_MTU_1024 ? "Equal" : "Unequal";
                         });

}  // namespace
}  // namespace uhca::test
