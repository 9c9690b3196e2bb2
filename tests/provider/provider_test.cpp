// What uhca promises beyond Linux's driver, or where that driver would crash or hang.
#include <sys/wait.h>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

using Provider = Verbs;

TEST_F(Provider, AMessageInsideItsCqeFollowsTheKeysOwnAddresses) {
  const auto [a, b] = pair();
  const Buffer memory = buffer();
  ibv_mr* moved = own(ibv_reg_mr_iova2(pd_, memory.data, 4096, 0x1000, kFullAccess), ibv_dereg_mr);
  ibv_alloc_dm_attr attr{.length = 64};
  ibv_dm* dm = own(ibv_alloc_dm(context_, &attr), ibv_free_dm);
  ibv_mr* on_device = own(
      ibv_reg_dm_mr(pd_, dm, 0, 64, IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE), ibv_dereg_mr);

  must(receive(b.qp, {{0x1005, 9, moved->lkey}, {3, 20, on_device->lkey}}));
  run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(20))}});
  await_success(b.receives());
  EXPECT_EQ(memory.read(5, 9), pattern(9));
  Data rest(16);
  must(ibv_memcpy_from_dm(rest.data(), dm, 0, rest.size()));
  EXPECT_EQ(Data(&rest[3], &rest[14]), a.memory.read(9, 11));
}

TEST_F(Provider, ASmallMessageToABadKeyIsAnErrorAndWritesNothing) {
  const auto [a, b] = pair();
  must(receive(b.qp, {{8, 16, 0xbad00}}));
  must(Request(IBV_WR_SEND, {a.memory.sge(0, 16)}).post(a.qp));
  await_status(b.receives(), IBV_WC_LOC_PROT_ERR);

  const auto [c, d] = pair();
  must(receive(d.qp, {d.memory.sge(0, 16)}));
  run(c, {IBV_WR_SEND, {c.memory.put(0, pattern(16))}});
  must(destroy(d.memory.mr));
  std::fill_n(d.memory.data, 16, 0);
  await(d.receives());
  EXPECT_EQ(d.memory.read(0, 16), Data(16));
}

TEST_F(Provider, PostsInTheWrongStateOrOfTheWrongKindAreRefused) {
  const Side early = side();
  EXPECT_EQ(receive(early.qp, {}), EINVAL);
  connect(early.qp, early.qp->qp_num, kSmallPackets, IBV_QPS_RTR);
  EXPECT_EQ(Request(IBV_WR_SEND, {}).post(early.qp), EINVAL);

  const Side datagrams = pair({.type = IBV_QPT_UD}).a;
  EXPECT_EQ(Request(IBV_WR_RDMA_WRITE, {}).post(datagrams.qp), EINVAL);
  EXPECT_EQ(Request(IBV_WR_SEND, {}).post(datagrams.qp), EINVAL);
  EXPECT_EQ(Request(IBV_WR_RDMA_READ, {}).post(pair({.type = IBV_QPT_UC}).a.qp), EINVAL);

  const Side connected = pair({.srq = srq()}).a;
  EXPECT_EQ(Request(IBV_WR_TSO, {}).post(connected.qp), EINVAL);
  EXPECT_EQ(Request(IBV_WR_ATOMIC_FETCH_AND_ADD, {}).post(connected.qp), EINVAL);
  EXPECT_EQ(Request(IBV_WR_BIND_MW, {}).post(connected.qp), EINVAL);
  EXPECT_EQ(receive(connected.qp, {}), EINVAL);
}

TEST_F(Provider, WhatIsNotSupportedIsNotAdvertised) {
  EXPECT_EQ(device_.raw_packet_caps, 0U);
  ibv_qp_init_attr attr{.send_cq = cq(), .recv_cq = cq(), .qp_type = IBV_QPT_RAW_PACKET};
  EXPECT_EQ(ibv_create_qp(pd_, &attr), nullptr);
  EXPECT_EQ(errno, EINVAL);  // Linux gives this on InfiniBand.
}

TEST_F(Provider, ObjectsOfAnotherContextAreRefusedAndClosingItDestroysThem) {
  ibv_context* other = ibv_open_device(context_->device);
  ASSERT_NE(other, nullptr);
  ibv_cq* foreign = ibv_create_cq(other, 8, nullptr, nullptr, 0);
  ibv_qp_init_attr attr{
      .send_cq = foreign, .recv_cq = foreign, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(ibv_create_qp(pd_, &attr), nullptr);
  EXPECT_EQ(errno, EINVAL);

  ibv_qp* left_open = ibv_create_qp(ibv_alloc_pd(other), &attr);
  const Side ours = side();
  connect(left_open, ours.qp->qp_num);
  connect(ours.qp, left_open->qp_num, {.timeout = 8, .retries = 1});
  must(ibv_close_device(other));
  run(ours, {IBV_WR_SEND, {}}, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Provider, AForkedChildThatClosesTheDeviceLeavesItsParentsObjects) {
  const auto [a, b] = pair();
  const pid_t child = fork();
  if (child == 0) _exit(ibv_close_device(context_));
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 8)}).at(b.memory));
}

TEST_F(Provider, DestroyGivesUpOnAnAcknowledgementWhichMayStillComeLater) {
  ibv_qp* qp = pair({.srq = srq()}).a.qp;
  must(move_to(qp, IBV_QPS_ERR));
  ibv_async_event event = await_event(IBV_EVENT_QP_LAST_WQE_REACHED, false);
  EXPECT_EQ(destroy(qp), 0);
  ibv_ack_async_event(&event);
}

}  // namespace
}  // namespace uhca::test
