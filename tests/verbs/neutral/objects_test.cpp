// Queries, limits, the life of objects, and the QP state machine.
#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

using Objects = Verbs;
using States = Verbs;

TEST_F(Objects, TheDeviceIsAConnectXWithALinkLayer) {
  ibv_device_attr plain{};
  must(ibv_query_device(context_, &plain));
  EXPECT_EQ(plain.vendor_id, 0x02c9U);
  EXPECT_EQ(plain.max_qp, device_.orig_attr.max_qp);
  EXPECT_EQ(plain.node_guid, ibv_get_device_guid(context_->device));
  EXPECT_EQ(plain.atomic_cap, IBV_ATOMIC_HCA);
  EXPECT_TRUE(port_.link_layer == IBV_LINK_LAYER_INFINIBAND || is_ethernet());
  EXPECT_EQ(port_.active_mtu, IBV_MTU_4096);
  EXPECT_EQ(port_.lid == 0, is_ethernet());
  EXPECT_EQ(ibv_query_port(context_, plain.phys_port_cnt + 1, &port_), EINVAL);
}

TEST_F(Objects, GidAndPkeyQueriesAgree) {
  ibv_gid gid{};
  ibv_gid_entry entry{};
  must(ibv_query_gid(context_, 1, 0, &gid));
  must(ibv_query_gid_ex(context_, 1, 0, &entry, 0));
  EXPECT_EQ(gid.raw[0], 0xfe);
  EXPECT_EQ(entry.gid.global.interface_id, gid.global.interface_id);
  EXPECT_EQ(entry.gid_type, is_ethernet() ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_IB);
  std::vector<ibv_gid_entry> table(port_.gid_tbl_len * device_.orig_attr.phys_port_cnt);
  ASSERT_GE(ibv_query_gid_table(context_, table.data(), table.size(), 0), 1);
  EXPECT_EQ(table[0].gid.global.interface_id, gid.global.interface_id);
  EXPECT_NE(ibv_query_gid(context_, 1, port_.gid_tbl_len, &gid), 0);

  __be16 pkey = 0;
  must(ibv_query_pkey(context_, 1, 0, &pkey));
  EXPECT_EQ(pkey, 0xffff);
  EXPECT_EQ(ibv_get_pkey_index(context_, 1, pkey), 0);
  EXPECT_NE(ibv_query_pkey(context_, 1, port_.pkey_tbl_len, &pkey), 0);
}

TEST_F(Objects, SizesPastTheLimitsAreRefused) {
  const ibv_device_attr& limits = device_.orig_attr;
  for (const int entries : {0, -1, limits.max_cqe + 1}) {
    EXPECT_EQ(ibv_create_cq(context_, entries, nullptr, nullptr, 0), nullptr);
    EXPECT_EQ(errno, EINVAL);
  }
  EXPECT_EQ(ibv_create_cq(context_, 1, nullptr, nullptr, context_->num_comp_vectors), nullptr);

  ibv_cq* queue = cq();
  // Linux 6.12 reports the depth for the largest WQEs, and allows smaller ones a ConnectX's 2^15.
  const u32 too_deep = std::max(limits.max_qp_wr, 1 << 15) + 1;
  for (const ibv_qp_cap& cap : std::initializer_list<ibv_qp_cap>{{too_deep, 1, 1, 1, 0},
                                                                 {1, too_deep, 1, 1, 0},
                                                                 {1, 1, 200, 1, 0},
                                                                 {1, 1, 1, 200, 0},
                                                                 {1, 1, 1, 1, 4096}}) {
    ibv_qp_init_attr attr{.send_cq = queue, .recv_cq = queue, .cap = cap, .qp_type = IBV_QPT_RC};
    EXPECT_EQ(ibv_create_qp(pd_, &attr), nullptr);
  }
  ibv_srq_init_attr attr{.attr = {static_cast<u32>(limits.max_srq_wr) + 2, 1}};
  EXPECT_EQ(ibv_create_srq(pd_, &attr), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

TEST_F(Objects, AnObjectInUseIsBusyAndStillWorks) {
  ibv_comp_channel* channel = own(ibv_create_comp_channel(context_), ibv_destroy_comp_channel);
  ibv_srq* shared = srq();
  const auto [a, b] = pair({.send_cq = cq(16, channel)}, {.srq = shared});
  EXPECT_EQ(destroy(pd_), EBUSY);
  EXPECT_EQ(destroy(a.sends()), EBUSY);
  EXPECT_EQ(destroy(shared), EBUSY);
  EXPECT_EQ(destroy(channel), EBUSY);

  must(receive(shared, {b.memory.sge(0, 100)}));
  run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(100))}});
  await_success(b.receives());
  EXPECT_EQ(b.memory.read(0, 100), pattern(100));
}

TEST_F(Objects, ADamagedHandleIsAnError) {
  const Side made = side();
  for (auto [object, handle] : std::initializer_list<std::pair<const void*, u32*>>{
           {made.qp, &made.qp->handle}, {made.memory.mr, &made.memory.mr->handle}}) {
    *handle ^= 0x5a5a00;
    EXPECT_EQ(destroy(object), ENOENT);
    *handle ^= 0x5a5a00;
    EXPECT_EQ(destroy(object), 0);
  }
}

TEST_F(States, EveryRequiredAttributeIsChecked) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    ibv_qp* qp = side({.type = type}).qp;
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      auto [attr, mask] = step(qp, state, qp->qp_num);
      for (int bit = IBV_QP_CUR_STATE; bit <= mask; bit <<= 1) {
        if ((mask & bit) == 0) continue;
        EXPECT_EQ(ibv_modify_qp(qp, &attr, mask & ~bit), EINVAL) << type << state << bit;
      }
      EXPECT_EQ(ibv_modify_qp(qp, &attr, mask | IBV_QP_CAP), EINVAL);
      must(ibv_modify_qp(qp, &attr, mask));
      EXPECT_EQ(query(qp).qp_state, state);
    }
  }
}

TEST_F(States, ThereAreNoShortCuts) {
  ibv_qp* qp = side().qp;
  auto [attr, mask] = step(qp, IBV_QPS_RTR, qp->qp_num);
  EXPECT_EQ(ibv_modify_qp(qp, &attr, mask), EINVAL);
  EXPECT_EQ(move_to(qp, IBV_QPS_SQD), EINVAL);
  connect(qp, qp->qp_num);
  EXPECT_EQ(query(qp).qp_state, IBV_QPS_RTS);
  must(move_to(qp, IBV_QPS_ERR));
  EXPECT_EQ(move_to(qp, IBV_QPS_RTS), EINVAL);
}

TEST_F(States, ValuesOutOfRangeAreRefused) {
  ibv_qp* qp = side().qp;
  const auto refused = [&](ibv_qp_state state, auto change) {
    auto [attr, mask] = step(qp, state, qp->qp_num);
    change(attr);
    return ibv_modify_qp(qp, &attr, mask) == EINVAL;
  };
  EXPECT_TRUE(refused(IBV_QPS_INIT, [](ibv_qp_attr& attr) { attr.port_num = 9; }));
  EXPECT_TRUE(refused(IBV_QPS_INIT, [](ibv_qp_attr& attr) { attr.pkey_index = 9000; }));
  connect(qp, 0, kSmallPackets, IBV_QPS_INIT);
  EXPECT_TRUE(
      refused(IBV_QPS_RTR, [](ibv_qp_attr& attr) { attr.path_mtu = static_cast<ibv_mtu>(6); }));
  EXPECT_TRUE(refused(IBV_QPS_RTR, [](ibv_qp_attr& attr) { attr.max_dest_rd_atomic = 200; }));
  EXPECT_EQ(query(qp).qp_state, IBV_QPS_INIT);
}

TEST_F(States, AQueryGivesWhatWasSet) {
  const auto [a, b] =
      pair({}, {.mtu = IBV_MTU_512, .psn = 77, .timeout = 17, .retries = 5, .reads = 4});
  ibv_qp_attr change{.qp_state = IBV_QPS_RTS, .min_rnr_timer = 9};
  must(ibv_modify_qp(a.qp, &change, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER));
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 1025)}).at(b.memory));
  const ibv_qp_attr attr = query(a.qp);
  EXPECT_EQ(attr.path_mtu, IBV_MTU_512);
  EXPECT_EQ(attr.dest_qp_num, b.qp->qp_num);
  EXPECT_EQ(attr.ah_attr.dlid, port_.lid);
  EXPECT_EQ(attr.timeout, 17);
  EXPECT_EQ(attr.retry_cnt, 5);
  EXPECT_EQ(attr.min_rnr_timer, 9);
  EXPECT_EQ(attr.max_rd_atomic, 4);
  EXPECT_EQ(attr.sq_psn, 80U);  // three packets later
  EXPECT_EQ(query(b.qp).rq_psn, 80U);
}

TEST_F(States, ResetDropsUnpolledCompletionsAndTheQpWorksAgain) {
  ibv_cq* common = cq();
  const auto [a, b] = pair({.send_cq = common});
  const auto [c, d] = pair({.send_cq = common});
  for (const u64 id : {1, 2, 3, 4}) {
    const Side& from = id % 2 != 0 ? a : c;
    const Side& to = id % 2 != 0 ? b : d;
    must(receive(to.qp, {}));
    must(Request(IBV_WR_SEND, {}, id).post(from.qp));
    await_success(to.receives());
  }
  for (ibv_qp* qp : {a.qp, b.qp}) must(move_to(qp, IBV_QPS_RESET));
  EXPECT_EQ(await_success(common).wr_id, 2U);
  EXPECT_EQ(await_success(common).wr_id, 4U);
  EXPECT_TRUE(stays_empty(common));

  connect(a.qp, b.qp->qp_num);
  connect(b.qp, a.qp->qp_num);
  must(receive(b.qp, {b.memory.sge(0, 64)}, 8));
  run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(64))}, 9});
  EXPECT_EQ(await_success(b.receives()).wr_id, 8U);
  EXPECT_EQ(b.memory.read(0, 64), pattern(64));
}

}  // namespace
}  // namespace uhca::test
