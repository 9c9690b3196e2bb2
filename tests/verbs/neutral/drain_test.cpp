// The SQD state. Linux's mlx5 driver has no way into it.
#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

class Drain : public Verbs {
 protected:
  static int drain(ibv_qp* qp, bool announce = true) {
    ibv_qp_attr attr{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = announce};
    return ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
  }
  bool has_no_event() const { return !is_readable(context_->async_fd, kQuiet); }

  Request message(const Side& from, const Side& to, u64 id) {
    Request request(IBV_WR_SEND, {from.memory.put(id * 1024, pattern(1000, id))}, id);
    return from.qp->qp_type == IBV_QPT_UD ? request.to(ah(own_address()), to.qp->qp_num) : request;
  }
  static void offer(const Side& side, u64 id) {
    must(receive(side.qp, {side.memory.sge(8192 + id * 1100, 1100)}, id));
  }
  static void expect_message(const Side& side, u64 id) {
    EXPECT_EQ(await_success(side.receives()).wr_id, id);
    const u32 header = side.qp->qp_type == IBV_QPT_UD ? kGrhBytes : 0;
    EXPECT_EQ(side.memory.read(8192 + id * 1100 + header, 1000), pattern(1000, id));
  }
};

TEST_F(Drain, LaterRequestsWaitForRtsWhileTheResponderWorks) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    const auto [a, b] = pair({.type = type});
    for (u64 id = 0; id < 3; ++id) offer(b, id);
    run(a, message(a, b, 0));
    expect_message(b, 0);

    must(drain(a.qp));
    EXPECT_EQ(await_event(IBV_EVENT_SQ_DRAINED).element.qp, a.qp);
    EXPECT_EQ(query(a.qp).qp_state, IBV_QPS_SQD);
    EXPECT_EQ(query(a.qp).sq_draining, 0);
    for (const u64 id : {1, 2}) must(message(a, b, id).post(a.qp));
    offer(a, 3);
    run(b, message(b, a, 3));
    expect_message(a, 3);
    EXPECT_TRUE(stays_empty(b.receives()));
    EXPECT_FALSE(poll(a.sends()));

    must(move_to(a.qp, IBV_QPS_RTS));
    for (const u64 id : {1, 2}) {
      EXPECT_EQ(await_success(a.sends()).wr_id, id);
      expect_message(b, id);
    }
  }
}

TEST_F(Drain, StopsAnXrcInitiatorButNotItsTarget) {
  ibv_xrcd* domain = xrc_domain();
  const u32 number = xrc_srq(domain).number;
  const auto [a, b] = xrc_pair(domain);
  for (ibv_qp* qp : {a.qp, b.qp}) {
    must(drain(qp));
    EXPECT_EQ(await_event(IBV_EVENT_SQ_DRAINED).element.qp, qp);
  }
  Request write(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(100))});
  must(write.at(b.memory).srq(number).post(a.qp));
  EXPECT_TRUE(stays_empty(a.sends()));
  must(move_to(a.qp, IBV_QPS_RTS));
  await_success(a.sends());
  EXPECT_EQ(b.memory.read(0, 100), pattern(100));
}

TEST_F(Drain, LastsUntilTheMessageInFlightHasCompleted) {
  const auto [a, b] = pair();
  must(message(a, b, 0).post(a.qp));
  EXPECT_TRUE(stays_empty(a.sends())) << "it has no receive yet";
  must(drain(a.qp));
  must(message(a, b, 1).post(a.qp));
  EXPECT_TRUE(has_no_event());
  EXPECT_EQ(query(a.qp).qp_state, IBV_QPS_SQD);
  EXPECT_EQ(query(a.qp).sq_draining, 1);
  EXPECT_EQ(move_to(a.qp, IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(move_to(a.qp, IBV_QPS_SQD), EINVAL);

  for (const u64 id : {0, 1}) offer(b, id);
  EXPECT_EQ(await_event(IBV_EVENT_SQ_DRAINED).element.qp, a.qp);
  EXPECT_EQ(query(a.qp).sq_draining, 0);
  EXPECT_EQ(await_success(a.sends()).wr_id, 0U);
  expect_message(b, 0);
  EXPECT_TRUE(stays_empty(b.receives()));
  must(move_to(a.qp, IBV_QPS_RTS));
  expect_message(b, 1);
}

TEST_F(Drain, HasNoEventUnlessAskedAndAnErrorFlushesWhatWaits) {
  const auto [a, b] = pair();
  must(drain(a.qp, false));
  must(move_to(b.qp, IBV_QPS_SQD));
  EXPECT_TRUE(has_no_event());
  must(message(a, b, 1).post(a.qp));
  must(move_to(a.qp, IBV_QPS_ERR));
  EXPECT_EQ(await_status(a.sends(), IBV_WC_WR_FLUSH_ERR).wr_id, 1U);

  must(move_to(b.qp, IBV_QPS_RESET));
  EXPECT_EQ(drain(b.qp), EINVAL);
  connect(b.qp, b.qp->qp_num);
  offer(b, 2);
  run(b, message(b, b, 2));
}

TEST_F(Drain, EndsInAnErrorIfTheMessageInFlightFails) {
  Link link = kSmallPackets;
  link.timeout = 12;
  const auto [a, b] = pair({}, link);
  must(message(a, b, 0).post(a.qp));
  EXPECT_TRUE(stays_empty(a.sends()));
  must(drain(a.qp));
  must(message(a, b, 1).post(a.qp));
  must(move_to(b.qp, IBV_QPS_ERR));
  await_status(a.sends(), IBV_WC_RETRY_EXC_ERR);
  await_status(a.sends(), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(query(a.qp).qp_state, IBV_QPS_ERR);
  EXPECT_TRUE(has_no_event());
}

TEST_F(Drain, ADrainedQpTakesANewPathAndNewRetries) {
  const auto [a, b] = pair();
  ibv_qp_attr attr{.ah_attr = own_address(true),
                   .max_rd_atomic = 1,
                   .max_dest_rd_atomic = kFewReads,
                   .timeout = 15,
                   .retry_cnt = 3,
                   .rnr_retry = 0};
  attr.ah_attr.sl = 4;
  const int mask = IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                   IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
  EXPECT_EQ(ibv_modify_qp(a.qp, &attr, mask), EINVAL) << "in RTS";
  must(drain(a.qp, false));
  EXPECT_EQ(ibv_modify_qp(a.qp, &attr, mask | IBV_QP_SQ_PSN), EINVAL);
  must(ibv_modify_qp(a.qp, &attr, mask));
  EXPECT_EQ(query(a.qp).qp_state, IBV_QPS_SQD);
  must(move_to(a.qp, IBV_QPS_RTS));

  offer(b, 0);
  run(a, message(a, b, 0));
  const ibv_wc arrived = await_success(b.receives());
  if (!is_ethernet()) {
    EXPECT_EQ(arrived.sl, 4);
  }
  run(b, Request(IBV_WR_RDMA_READ, {b.memory.sge(0, 8)}).at(a.memory));
  run(a, message(a, b, 1), IBV_WC_RNR_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace uhca::test
