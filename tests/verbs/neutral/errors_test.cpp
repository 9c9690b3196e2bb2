// Posts that are refused, and work that ends in error.
#include <chrono>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

using Errors = Verbs;

Request write_of(const Side& from, u32 size = 100) {
  return {IBV_WR_RDMA_WRITE, {from.memory.put(0, pattern(size))}};
}

TEST_F(Errors, AFullSendQueueTakesTheStartOfAChain) {
  const auto [a, b] = pair();
  std::vector<ibv_send_wr> chain(a.cap.max_send_wr + 2);
  for (size_t i = 0; i < chain.size(); ++i) {
    chain[i] = {i, &chain[i] + 1, nullptr, 0, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED};
    chain[i].wr.rdma = {b.memory.address(), b.memory.mr->rkey};
  }
  chain.back().next = nullptr;
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a.qp, chain.data(), &bad), ENOMEM);
  ASSERT_EQ(bad, &chain[a.cap.max_send_wr]);
  for (u32 i = 0; i < a.cap.max_send_wr; ++i) EXPECT_EQ(await_success(a.sends()).wr_id, i);
  must(ibv_post_send(a.qp, bad, &bad));
  EXPECT_EQ(await_success(a.sends()).wr_id, a.cap.max_send_wr);
}

TEST_F(Errors, AFullReceiveQueueRefuses) {
  const auto [a, b] = pair();
  std::vector<ibv_recv_wr> chain(b.cap.max_recv_wr + 1);
  for (size_t i = 0; i + 1 < chain.size(); ++i) chain[i].next = &chain[i + 1];
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_recv(b.qp, chain.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &chain.back());
  run(a, {IBV_WR_SEND, {}});
  await_success(b.receives());
  EXPECT_EQ(receive(b.qp, {}), 0);
}

TEST_F(Errors, MalformedRequestsAreRefusedAndHarmNothing) {
  const auto [a, b] = pair();
  const std::vector<ibv_sge> many(40, a.memory.sge(0, 1));
  EXPECT_EQ(Request(IBV_WR_SEND, many).post(a.qp), ENOMEM);
  EXPECT_EQ(receive(a.qp, many), EINVAL);
  EXPECT_EQ(Request(IBV_WR_SEND, {a.memory.sge(0, 2000)}).flags(IBV_SEND_INLINE).post(a.qp),
            ENOMEM);
  run(a, write_of(a).at(b.memory));
}

TEST_F(Errors, ABadLocalKeyOrRangeIsAProtectionError) {
  ibv_pd* other = own(ibv_alloc_pd(context_), ibv_dealloc_pd);
  const Buffer foreign = buffer(4096, kFullAccess, other);
  const Buffer small = buffer(4096);
  for (const ibv_sge& sge :
       {ibv_sge{small.address(), 100, 0xbad00}, foreign.sge(0, 100), small.sge(4000, 100)}) {
    const auto [a, b] = pair();
    run(a, Request(IBV_WR_RDMA_WRITE, {sge}).at(b.memory), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(query(a.qp).qp_state, IBV_QPS_ERR);
  }
}

TEST_F(Errors, ABadRemoteKeyRangeOrRightIsAnAccessError) {
  const Buffer target = buffer(4096);
  const Buffer read_only = buffer(4096, IBV_ACCESS_REMOTE_READ);
  for (const auto& [address, rkey] : {std::pair{target.address(), target.mr->rkey ^ 0xff},
                                      std::pair{target.address(4000), target.mr->rkey},
                                      std::pair{read_only.address(), read_only.mr->rkey}}) {
    const auto [a, b] = pair();
    run(a, write_of(a).at(address, rkey), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(await_event(IBV_EVENT_QP_ACCESS_ERR).element.qp, b.qp);
    EXPECT_EQ(query(b.qp).qp_state, IBV_QPS_ERR);
  }
  EXPECT_EQ(target.read(0, 4096), Data(4096));
  EXPECT_EQ(read_only.read(0, 4096), Data(4096));
}

TEST_F(Errors, AQpGrantsOnlyTheRightsInItsAccessFlags) {
  const auto [a, b] = pair({}, {.reads = kFewReads, .access = IBV_ACCESS_REMOTE_READ});
  run(a, Request(IBV_WR_RDMA_READ, {a.memory.sge(0, 100)}).at(b.memory));
  must(write_of(a).at(b.memory).post(a.qp));
  const ibv_wc_status status = await(a.sends()).status;
  EXPECT_TRUE(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR) << status;
  EXPECT_EQ(b.memory.read(0, 100), Data(100));
}

TEST_F(Errors, AnUnalignedAtomicIsAnInvalidRequest) {
  const auto [a, b] = pair();
  run(a, Request(IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.sge(0, 8)}).at(b.memory, 4).operands(1),
      IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(await_event(IBV_EVENT_QP_REQ_ERR).element.qp, b.qp);
}

TEST_F(Errors, AReceiveThatIsTooShortFailsAtBothEnds) {
  const auto [a, b] = pair();
  must(receive(b.qp, {b.memory.sge(0, 100)}, 7));
  run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(101))}}, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(await_status(b.receives(), IBV_WC_LOC_LEN_ERR).wr_id, 7U);
  EXPECT_EQ(b.memory.data[100], 0);
}

class UnequalMtus : public Verbs {
 protected:
  // The first end sends packets of 4096 bytes, and the second takes only 1024.
  Pair ends() {
    const Pair made{side(), side()};
    connect(made.a.qp, made.b.qp->qp_num, {.mtu = IBV_MTU_4096, .reads = kFewReads});
    connect(made.b.qp, made.a.qp->qp_num, {.mtu = IBV_MTU_1024, .reads = kFewReads});
    return made;
  }

  ibv_event_type next_event_of(const ibv_qp* qp) const {
    for (;;) {
      const ibv_async_event event = next_event(context_);
      if (event.element.qp == qp) return event.event_type;
    }
  }
};

TEST_F(UnequalMtus, AWriteOfLargerPacketsIsAnAccessErrorAtTheResponder) {
  for (const u32 size : {1025, 4096, 10000}) {
    const auto [a, b] = ends();
    run(a, write_of(a, size).at(b.memory), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(next_event_of(b.qp), IBV_EVENT_QP_ACCESS_ERR);
    EXPECT_EQ(query(b.qp).qp_state, IBV_QPS_ERR);
    EXPECT_EQ(b.memory.read(0, size), Data(size));
  }
}

TEST_F(UnequalMtus, ASendOfLargerPacketsIsALengthErrorOfItsReceive) {
  const auto [a, b] = ends();
  for (const u64 id : {7, 8}) must(receive(b.qp, {b.memory.sge(0, 4096)}, id));
  run(a, {IBV_WR_SEND, {a.memory.sge(0, 2000)}}, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(await_status(b.receives(), IBV_WC_LOC_LEN_ERR).wr_id, 7U);
  EXPECT_EQ(await_status(b.receives(), IBV_WC_WR_FLUSH_ERR).wr_id, 8U);
}

TEST_F(UnequalMtus, ASendOfLargerPacketsThatFindsNoReceiveRaisesTheEvent) {
  const auto [a, b] = ends();
  run(a, {IBV_WR_SEND, {a.memory.sge(0, 2000)}}, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(next_event_of(b.qp), IBV_EVENT_QP_ACCESS_ERR);
}

TEST_F(Errors, AReceiveIntoReadOnlyMemoryFailsAtBothEnds) {
  const Buffer read_only = buffer(4096, 0);
  const auto [a, b] = pair();
  must(receive(b.qp, {read_only.sge(0, 100)}));
  run(a, {IBV_WR_SEND, {a.memory.sge(0, 100)}}, IBV_WC_REM_OP_ERR);
  await_status(b.receives(), IBV_WC_LOC_PROT_ERR);
}

TEST_F(Errors, RnrRetriesRunOutAfterTheirTimers) {
  const Link link{.rnr_retries = 2, .rnr_timer = 20, .reads = kFewReads};  // 10.24 ms each
  const auto [a, b] = pair({}, link);
  const auto start = std::chrono::steady_clock::now();
  run(a, {IBV_WR_SEND, {}}, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(20));
  EXPECT_EQ(query(b.qp).qp_state, IBV_QPS_RTS);
}

TEST_F(Errors, RetriesRunOutWhenNobodyAnswers) {
  const Side lonely = side();
  connect(lonely.qp, 0xabcde, {.timeout = 8, .retries = 2, .reads = kFewReads});
  run(lonely, {IBV_WR_SEND, {}}, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Errors, WorkBeforeAndAfterAnErrorIsFlushedInOrder) {
  const auto [a, b] = pair();
  must(receive(a.qp, {}, 1));
  must(Request(IBV_WR_SEND, {}, 2).post(a.qp));  // waits for a receive
  must(Request(IBV_WR_SEND, {}, 3).flags(0).post(a.qp));
  must(move_to(a.qp, IBV_QPS_ERR));
  must(Request(IBV_WR_SEND, {}, 4).post(a.qp));
  must(receive(a.qp, {}, 5));
  for (const u64 id : {2, 3, 4}) EXPECT_EQ(await_status(a.sends(), IBV_WC_WR_FLUSH_ERR).wr_id, id);
  for (const u64 id : {1, 5}) EXPECT_EQ(await_status(a.receives(), IBV_WC_WR_FLUSH_ERR).wr_id, id);
}

TEST_F(Errors, BadRegistrationsAreRefused) {
  u8* page = allocate(4096);
  const auto error_of = [&](void* address, size_t length, int access) {
    return ibv_reg_mr(pd_, address, length, access) == nullptr ? errno : 0;
  };
  EXPECT_EQ(error_of(page, 4096, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(error_of(page, 0, 0), EINVAL);
  EXPECT_EQ(error_of(reinterpret_cast<void*>(4096), 4096, 0), EFAULT);
}

}  // namespace
}  // namespace uhca::test
