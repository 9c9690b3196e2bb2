// RC and UC traffic through ibv_post_send.
#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

class Connected : public Verbs, public testing::WithParamInterface<ibv_qp_type> {};
using Reliable = Verbs;
using Unreliable = Verbs;

INSTANTIATE_TEST_SUITE_P(Both, Connected, testing::Values(IBV_QPT_RC, IBV_QPT_UC),
                         [](const auto& info) { return info.param == IBV_QPT_RC ? "Rc" : "Uc"; });

TEST_P(Connected, SendsOfEverySizeArriveWholeAtEveryMtu) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    Link link = kSmallPackets;
    link.mtu = mtu;
    if (mtu == IBV_MTU_512) link.gid = own_address(true).grh.dgid;
    const auto [a, b] = pair({.type = GetParam()}, link);
    for (const u32 size : {0, 1, 3, 8, 17, 32, 33, 256, 4097, 9001}) {
      b.memory.put(5, Data(size + 1));
      must(receive(b.qp, {b.memory.sge(5, 10000)}, size));
      EXPECT_EQ(run(a, {IBV_WR_SEND, {a.memory.put(3, pattern(size, size))}}).opcode, IBV_WC_SEND);
      const ibv_wc wc = await_success(b.receives());
      EXPECT_EQ(wc.wr_id, size);
      EXPECT_EQ(wc.opcode, IBV_WC_RECV);
      EXPECT_EQ(wc.byte_len, size);
      EXPECT_EQ(wc.qp_num, b.qp->qp_num);
      EXPECT_EQ(b.memory.read(5, size), pattern(size, size));
      EXPECT_EQ(b.memory.data[5 + size], 0);
    }
  }
}

TEST_P(Connected, ImmediateDataComesWithSendsAndWrites) {
  const auto [a, b] = pair({.type = GetParam()});
  must(receive(b.qp, {b.memory.sge(0, 8)}));
  must(receive(b.qp, {}));
  run(a, Request(IBV_WR_SEND_WITH_IMM, {a.memory.sge(0, 8)}).immediate(0x01020304));
  const ibv_sge data = a.memory.put(0, pattern(2000));
  EXPECT_EQ(
      run(a, Request(IBV_WR_RDMA_WRITE_WITH_IMM, {data}).at(b.memory, 11).immediate(5)).opcode,
      IBV_WC_RDMA_WRITE);

  ibv_wc wc = await_success(b.receives());
  EXPECT_EQ(wc.wc_flags & IBV_WC_WITH_IMM, IBV_WC_WITH_IMM);
  EXPECT_EQ(wc.imm_data, 0x01020304U);
  wc = await_success(b.receives());
  EXPECT_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(wc.imm_data, 5U);
  EXPECT_EQ(wc.byte_len, 2000U);
  EXPECT_EQ(b.memory.read(11, 2000), pattern(2000));
}

TEST_P(Connected, ListsGatherAndScatterAroundEmptyEntries) {
  const auto [a, b] = pair({.type = GetParam()});
  for (const u32 size : {20, 3000}) {  // the first arrives in its CQE
    a.memory.put(0, pattern(size));
    must(receive(b.qp, {b.memory.sge(9000, 7), b.memory.sge(0, 0), b.memory.sge(100, 4000)}));
    run(a, {IBV_WR_SEND, {a.memory.sge(0, 11), a.memory.sge(0, 0), a.memory.sge(11, size - 11)}});
    EXPECT_EQ(await_success(b.receives()).byte_len, size);
    EXPECT_EQ(b.memory.read(9000, 7), a.memory.read(0, 7));
    EXPECT_EQ(b.memory.read(100, size - 7), a.memory.read(7, size - 7));
  }
}

TEST_P(Connected, InlineDataNeedsNoKeyAndWrapsAroundTheRing) {
  const auto [a, b] = pair({.type = GetParam(), .cap = {2, 2, 2, 1, 200}});
  for (u32 size = 0; size <= a.cap.max_inline_data; size += size < 40 ? 1 : 13) {
    Data data = pattern(size, size);
    const auto address = reinterpret_cast<u64>(data.data());
    must(receive(b.qp, {b.memory.sge(0, 512)}));
    must(Request(IBV_WR_SEND, {{address, size / 3, 0}, {address + size / 3, size - size / 3, 0}})
             .flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED)
             .post(a.qp));
    data.assign(size, 0);
    await_success(a.sends());
    ASSERT_EQ(await_success(b.receives()).byte_len, size);
    ASSERT_EQ(b.memory.read(0, size), pattern(size, size));
  }
}

TEST_P(Connected, AChainCompletesOnlyWhereSignalledAndFreesItsPlaces) {
  const auto [a, b] = pair({.type = GetParam()});
  const u32 depth = a.cap.max_send_wr;
  std::vector<ibv_sge> sges(depth);
  std::vector<ibv_send_wr> chain(depth);
  for (u8 lap = 0; lap < 3; ++lap) {
    a.memory.put(0, pattern(depth * 8, lap));
    for (u32 i = 0; i < depth; ++i) {
      sges[i] = a.memory.sge(i * 8, 8);
      chain[i] = {i, &chain[i] + 1, &sges[i], 1, IBV_WR_RDMA_WRITE};
      chain[i].wr.rdma = {b.memory.address(i * 8), b.memory.mr->rkey};
    }
    chain.back().next = nullptr;
    chain.back().opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    chain.back().send_flags = IBV_SEND_SIGNALED;
    must(receive(b.qp, {}));
    ibv_send_wr* bad = nullptr;
    must(ibv_post_send(a.qp, chain.data(), &bad));
    EXPECT_EQ(await_success(a.sends()).wr_id, depth - 1);
    await_success(b.receives());
    EXPECT_EQ(b.memory.read(0, depth * 8), pattern(depth * 8, lap));
  }
  EXPECT_TRUE(stays_empty(a.sends()));
}

TEST_F(Reliable, ReadsAndAtomicsReturnWhatWasThere) {
  for (const bool signal_all : {false, true}) {  // with the second, small results come in the CQE
    const auto [a, b] = pair({.signal_all = signal_all});
    b.memory.put(64, pattern(5000));
    for (const u32 size : {12, 5000}) {
      const ibv_wc wc =
          run(a, Request(IBV_WR_RDMA_READ, {a.memory.sge(101, 5), a.memory.sge(106, size - 5)})
                     .at(b.memory, 64));
      EXPECT_EQ(wc.opcode, IBV_WC_RDMA_READ);
      EXPECT_EQ(wc.byte_len, size);
      EXPECT_EQ(a.memory.read(101, size), pattern(size));
    }

    const auto atomic = [&](ibv_wr_opcode opcode, u64 first, u64 second) {
      return run(a, Request(opcode, {a.memory.sge(0, 8)}).at(b.memory, 8).operands(first, second));
    };
    b.memory.word(8) = 0xffffffff;
    EXPECT_EQ(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0).opcode, IBV_WC_FETCH_ADD);
    EXPECT_EQ(a.memory.word(0), 0xffffffffU);
    EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 6).opcode, IBV_WC_COMP_SWAP);
    EXPECT_EQ(b.memory.word(8), 0x100000001U);
    EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 0x100000001, 6).byte_len, 8U);
    EXPECT_EQ(a.memory.word(0), 0x100000001U);
    EXPECT_EQ(b.memory.word(8), 6U);
  }
}

TEST_F(Reliable, AFencedWriteWaitsForTheReadBeforeIt) {
  const auto [a, b] = pair();
  b.memory.put(0, pattern(6000));
  must(Request(IBV_WR_RDMA_READ, {a.memory.sge(0, 6000)}).at(b.memory).flags(0).post(a.qp));
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 6000)})
             .at(b.memory, 8192)
             .flags(IBV_SEND_FENCE | IBV_SEND_SIGNALED));
  EXPECT_EQ(b.memory.read(8192, 6000), pattern(6000));
}

TEST_F(Reliable, EndlessRnrRetryOutlastsALateReceive) {
  const Link link{.rnr_retries = 7, .rnr_timer = 14, .reads = kFewReads};  // 1.28 ms each
  const auto [a, b] = pair({}, link);
  must(Request(IBV_WR_SEND, {a.memory.put(0, pattern(100))}).post(a.qp));
  EXPECT_TRUE(stays_empty(a.sends()));
  must(receive(b.qp, {b.memory.sge(0, 100)}));
  await_success(b.receives());
  await_success(a.sends());
  EXPECT_EQ(b.memory.read(0, 100), pattern(100));
}

TEST_F(Unreliable, AMessageWithNoReceiveIsDroppedAndTheNextArrives) {
  const auto [a, b] = pair({.type = IBV_QPT_UC});
  run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(3000, 1))}});
  EXPECT_TRUE(stays_empty(b.receives()));
  must(receive(b.qp, {b.memory.sge(0, 3000)}));
  run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(3000, 2))}});
  await_success(b.receives());
  EXPECT_EQ(b.memory.read(0, 3000), pattern(3000, 2));
}

}  // namespace
}  // namespace uhca::test
