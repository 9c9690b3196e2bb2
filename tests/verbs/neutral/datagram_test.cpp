// UD, address handles and multicast.
#include <atomic>
#include <cstring>
#include <thread>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

using Datagrams = Verbs;

constexpr QpSpec kUd{.type = IBV_QPT_UD};

TEST_F(Datagrams, ArriveAfterRoomForAGrhAndNameTheirSource) {
  const auto [a, b] = pair(kUd);
  ibv_ah* address = ah(own_address());
  for (const u32 size : {0, 16, 4096}) {
    must(receive(b.qp, {b.memory.sge(0, 30), b.memory.sge(30, 5000)}));
    run(a, Request(IBV_WR_SEND_WITH_IMM, {a.memory.put(0, pattern(size))})
               .to(address, b.qp->qp_num)
               .immediate(size));
    const ibv_wc wc = await_success(b.receives());
    EXPECT_EQ(wc.byte_len, kGrhBytes + size);
    EXPECT_EQ(wc.src_qp, a.qp->qp_num);
    EXPECT_EQ(wc.slid, port_.lid);
    EXPECT_EQ(wc.imm_data, size);
    EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_IMM | (is_ethernet() ? IBV_WC_GRH : 0));
    EXPECT_EQ(b.memory.read(kGrhBytes, size), pattern(size));
  }
}

TEST_F(Datagrams, AReplyFindsItsWayByTheGrh) {
  const auto [a, b] = pair(kUd);
  const ibv_ah_attr global = own_address(true);
  must(receive(b.qp, {b.memory.sge(0, 100)}));
  run(a, Request(IBV_WR_SEND, {a.memory.sge(0, 8)}).to(ah(global), b.qp->qp_num));
  ibv_wc wc = await_success(b.receives());
  auto* grh = reinterpret_cast<ibv_grh*>(b.memory.data);
  ASSERT_EQ(wc.wc_flags, IBV_WC_GRH);
  // Over IPv4, the last 20 bytes are the IP header, which ends with the two addresses.
  if (is_ethernet()) {
    EXPECT_EQ(b.memory.read(32, 4), Data(&global.grh.dgid.raw[12], &global.grh.dgid.raw[16]));
  } else {
    EXPECT_EQ(grh->sgid.global.interface_id, global.grh.dgid.global.interface_id);
  }

  ibv_ah* back = own(ibv_create_ah_from_wc(pd_, &wc, grh, 1), ibv_destroy_ah);
  must(receive(a.qp, {a.memory.sge(0, 100)}));
  run(b, Request(IBV_WR_SEND, {b.memory.put(200, pattern(50))})
             .to(back, wc.src_qp)
             .flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED));
  EXPECT_EQ(await_success(a.receives()).src_qp, b.qp->qp_num);
  EXPECT_EQ(a.memory.read(kGrhBytes, 50), pattern(50));
}

TEST_F(Datagrams, AWrongQkeyOrQpIsDroppedInSilence) {
  const auto [a, b] = pair(kUd);
  ibv_ah* address = ah(own_address());
  must(receive(b.qp, {b.memory.sge(0, 100)}));
  run(a, Request(IBV_WR_SEND, {}).to(address, b.qp->qp_num, kQkey + 1));
  run(a, Request(IBV_WR_SEND, {}).to(address, 0xabcde));
  EXPECT_TRUE(stays_empty(b.receives()));
  // A Q_Key with its top bit set stands for the sender's own.
  run(a, Request(IBV_WR_SEND, {}).to(address, b.qp->qp_num, 0x80000000));
  await_success(b.receives());
}

TEST_F(Datagrams, TheSearchForAnAbsentPeerHoldsUpNoOtherThread) {
  ibv_ah_attr absent = address_for(context_, 0x7ff);
  std::atomic<bool> has_ended = false;
  int error = 0;
  std::thread searcher([&] {
    ibv_ah* made = ibv_create_ah(pd_, &absent);
    error = made != nullptr ? ibv_destroy_ah(made) : errno;
    has_ended = true;
  });
  std::this_thread::sleep_for(kQuiet);
  own(ibv_alloc_pd(context_), ibv_dealloc_pd);
  const bool came_first = !has_ended;
  searcher.join();
  // InfiniBand asks nobody.
  EXPECT_EQ(error, is_ethernet() ? ETIMEDOUT : 0);
  EXPECT_TRUE(came_first || !is_ethernet());
}

TEST_F(Datagrams, AnEmptyPkeyReachesNobody) {
  const Side a = side(kUd);
  const Side b = side(kUd);
  connect(b.qp, 0);
  auto [attr, mask] = step(a.qp, IBV_QPS_INIT, 0);
  attr.pkey_index = 5;
  if (is_ethernet()) {
    EXPECT_EQ(ibv_modify_qp(a.qp, &attr, mask), EINVAL) << "Ethernet has one P_Key";
    return;
  }
  must(ibv_modify_qp(a.qp, &attr, mask));
  must(move_to(a.qp, IBV_QPS_RTR));
  std::tie(attr, mask) = step(a.qp, IBV_QPS_RTS, 0);
  must(ibv_modify_qp(a.qp, &attr, mask));
  must(receive(b.qp, {b.memory.sge(0, 100)}));
  must(Request(IBV_WR_SEND, {}).to(ah(own_address()), b.qp->qp_num).post(a.qp));
  await(a.sends());
  EXPECT_TRUE(stays_empty(b.receives()));
}

TEST_F(Datagrams, ASendErrorStopsOnlyTheSendQueueUntilItIsResumed) {
  const auto [a, b] = pair(kUd);
  ibv_ah* address = ah(own_address());
  run(a, Request(IBV_WR_SEND, {a.memory.sge(0, 4097)}).to(address, b.qp->qp_num),
      IBV_WC_LOC_LEN_ERR);
  ASSERT_EQ(query(a.qp).qp_state, IBV_QPS_SQE);
  run(a, Request(IBV_WR_SEND, {}).to(address, b.qp->qp_num), IBV_WC_WR_FLUSH_ERR);

  must(receive(a.qp, {a.memory.sge(0, 100)}));
  run(b, Request(IBV_WR_SEND, {}).to(address, a.qp->qp_num));
  await_success(a.receives());

  must(move_to(a.qp, IBV_QPS_RTS));
  must(receive(b.qp, {b.memory.sge(0, 100)}));
  run(a, Request(IBV_WR_SEND, {}).to(address, b.qp->qp_num));
  await_success(b.receives());
}

TEST_F(Datagrams, MulticastReachesEachAttachedQp) {
  ibv_ah_attr group = own_address(true);
  group.dlid = 0xc077;
  group.grh.dgid = {.raw = {0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x77}};
  if (is_ethernet())
    group.grh.dgid = {.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 0x77}};
  const ibv_gid* gid = &group.grh.dgid;
  const Side sender = pair(kUd).a;
  const auto [first, second] =
      pair({.type = IBV_QPT_UD, .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}, kUd);
  const ibv_gid unicast = own_address(true).grh.dgid;
  EXPECT_EQ(ibv_attach_mcast(first.qp, is_ethernet() ? &unicast : gid, port_.lid), EINVAL);
  EXPECT_EQ(ibv_attach_mcast(pair().a.qp, gid, group.dlid), EINVAL);
  for (const Side& member : {first, second}) {
    must(ibv_attach_mcast(member.qp, gid, group.dlid));
    for (const int offset : {0, 200, 400})
      must(receive(member.qp, {member.memory.sge(offset, 200)}));
  }
  EXPECT_EQ(destroy(first.qp), EBUSY);

  Request send(IBV_WR_SEND, {sender.memory.put(0, pattern(64))});
  run(sender, send.to(ah(group), 0xffffff));
  for (const Side& member : {first, second}) {
    EXPECT_EQ(await_success(member.receives()).wc_flags, IBV_WC_GRH);
    EXPECT_EQ(member.memory.read(kGrhBytes, 64), pattern(64));
  }

  run(first, Request(IBV_WR_SEND, {}).to(send.work.ah, 0xffffff));
  EXPECT_EQ(await_success(second.receives()).src_qp, first.qp->qp_num);
  EXPECT_TRUE(stays_empty(first.receives())) << "it asked not to hear itself";

  must(ibv_detach_mcast(first.qp, gid, group.dlid));
  EXPECT_EQ(ibv_detach_mcast(first.qp, gid, group.dlid), EINVAL);
  run(sender, send);
  await_success(second.receives());
  EXPECT_TRUE(stays_empty(first.receives()));
  must(ibv_detach_mcast(second.qp, gid, group.dlid));
}

}  // namespace
}  // namespace uhca::test
