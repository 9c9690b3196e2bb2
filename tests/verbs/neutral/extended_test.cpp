// ibv_wr_* and ibv_start_poll.
#include <chrono>
#include <thread>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

constexpr u64 kSendOps = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr u64 kRcOps = kSendOps | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                       IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                       IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_BIND_MW |
                       IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;

// With a thread domain a driver may build straight into the ring, and without one it may not.
class Batches : public Verbs, public testing::WithParamInterface<bool> {
 protected:
  Pair extended_pair(ibv_qp_type type = IBV_QPT_RC) {
    std::thread([] {}).join();  // a process that has never had a second thread needs no care either
    ibv_pd* pd = pd_;
    if (GetParam()) {
      ibv_td_init_attr td{};
      ibv_parent_domain_init_attr attr{pd_, own(ibv_alloc_td(context_, &td), ibv_dealloc_td)};
      pd = own(ibv_alloc_parent_domain(context_, &attr), ibv_dealloc_pd);
    }
    const Pair made =
        pair({.type = type, .send_ops = type == IBV_QPT_RC ? kRcOps : kSendOps, .pd = pd});
    qp_ = ibv_qp_to_qp_ex(made.a.qp);
    return made;
  }

  // Readies the next request.
  ibv_qp_ex* next(u64 id, unsigned flags = IBV_SEND_SIGNALED) const {
    qp_->wr_id = id;
    qp_->wr_flags = flags;
    return qp_;
  }

  void set(const ibv_sge& sge) const { ibv_wr_set_sge(qp_, sge.lkey, sge.addr, sge.length); }

  ibv_qp_ex* qp_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(Both, Batches, testing::Bool(),
                         [](const auto& info) { return info.param ? "ThreadDomain" : "Shared"; });

TEST_P(Batches, CarryEveryOpcodeAroundTheRing) {
  const auto [a, b] = extended_pair();
  const u32 rkey = b.memory.mr->rkey;
  for (u8 lap = 0; lap < 20; ++lap) {
    Data data = pattern(90, lap);
    const std::array halves = {ibv_data_buf{data.data(), 40}, ibv_data_buf{&data[40], 50}};
    const std::array sges = {a.memory.put(0, data), a.memory.sge(0, 10)};
    b.memory.word(4096) = lap;
    for (const int offset : {0, 200, 400}) must(receive(b.qp, {b.memory.sge(offset, 200)}));

    ibv_wr_start(qp_);
    ibv_wr_send(next(0));
    ibv_wr_set_inline_data_list(qp_, halves.size(), halves.data());
    ibv_wr_send_imm(next(1), 77);
    ibv_wr_set_sge_list(qp_, sges.size(), sges.data());
    ibv_wr_rdma_write(next(99, 0), rkey, b.memory.address(1000));
    ibv_wr_set_inline_data(qp_, data.data(), 33);
    ibv_wr_rdma_write_imm(next(2), rkey, b.memory.address(2000), 78);
    set(sges[0]);
    ibv_wr_rdma_read(next(3), rkey, b.memory.address(1000));
    set(a.memory.sge(3000, 33));
    ibv_wr_atomic_fetch_add(next(4), rkey, b.memory.address(4096), 5);
    set(a.memory.sge(4096, 8));
    ibv_wr_atomic_cmp_swp(next(5), rkey, b.memory.address(4096), lap + 5, 1234);
    set(a.memory.sge(4104, 8));
    must(ibv_wr_complete(qp_));

    for (u64 id = 0; id < 6; ++id) ASSERT_EQ(await_success(a.sends()).wr_id, id);
    EXPECT_EQ(await_success(b.receives()).byte_len, 90U);
    EXPECT_EQ(await_success(b.receives()).imm_data, 77U);
    EXPECT_EQ(await_success(b.receives()).imm_data, 78U);
    for (const int offset : {0, 200, 2000}) EXPECT_EQ(b.memory.read(offset, 90), data);
    EXPECT_EQ(a.memory.read(3000, 33), pattern(33, lap));
    EXPECT_EQ(a.memory.word(4096), lap);
    EXPECT_EQ(b.memory.word(4096), 1234U);
  }
}

TEST_P(Batches, BindAndInvalidateWindows) {
  const auto [a, b] = extended_pair();
  ibv_mw* mw = own(ibv_alloc_mw(pd_, IBV_MW_TYPE_2), ibv_dealloc_mw);
  const ibv_mw_bind_info part{a.memory.mr, a.memory.address(64), 64, IBV_ACCESS_REMOTE_WRITE};
  const u32 key = ibv_inc_rkey(mw->rkey);
  ibv_wr_start(qp_);
  ibv_wr_bind_mw(next(1), mw, key, &part);
  must(ibv_wr_complete(qp_));
  EXPECT_EQ(await_success(a.sends()).opcode, IBV_WC_BIND_MW);
  Request write(IBV_WR_RDMA_WRITE, {b.memory.put(0, pattern(64))});
  run(b, write.at(part.addr, key));
  EXPECT_EQ(a.memory.read(64, 64), pattern(64));

  ibv_wr_start(qp_);
  ibv_wr_local_inv(next(2), key);
  must(ibv_wr_complete(qp_));
  EXPECT_EQ(await_success(a.sends()).opcode, IBV_WC_LOCAL_INV);
  run(b, write, IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Batches, PostNothingIfAbortedOrTooLong) {
  const auto [a, b] = extended_pair();
  const auto build = [&](u32 count) {
    ibv_wr_start(qp_);
    for (u32 id = 0; id < count; ++id) {
      ibv_wr_rdma_write(next(id), b.memory.mr->rkey, b.memory.address());
      set(a.memory.put(0, pattern(8)));
    }
  };
  build(2);
  ibv_wr_abort(qp_);
  build(a.cap.max_send_wr + 1);
  EXPECT_EQ(ibv_wr_complete(qp_), ENOMEM);
  EXPECT_TRUE(stays_empty(a.sends()));
  EXPECT_EQ(b.memory.word(0), 0U);

  build(a.cap.max_send_wr);
  must(ibv_wr_complete(qp_));
  for (u32 id = 0; id < a.cap.max_send_wr; ++id) EXPECT_EQ(await_success(a.sends()).wr_id, id);
}

TEST_P(Batches, AddressADatagramBeforeOrAfterItsData) {
  const auto [a, b] = extended_pair(IBV_QPT_UD);
  ibv_ah* address = ah(own_address());
  for (const int offset : {0, 200}) must(receive(b.qp, {b.memory.sge(offset, 200)}));
  ibv_wr_start(qp_);
  ibv_wr_send(next(1));
  ibv_wr_set_ud_addr(qp_, address, b.qp->qp_num, kQkey);
  set(a.memory.put(0, pattern(70)));
  ibv_wr_send(next(2));
  set(a.memory.sge(0, 70));
  ibv_wr_set_ud_addr(qp_, address, b.qp->qp_num, kQkey);
  must(ibv_wr_complete(qp_));
  for (const int offset : {0, 200}) {
    await_success(b.receives());
    EXPECT_EQ(b.memory.read(offset + kGrhBytes, 70), pattern(70));
  }
}

TEST_P(Batches, AnExtendedCqGivesItsFieldsAndTimestampsFromTheDevicesClock) {
  ibv_cq_init_attr_ex attr{
      .cqe = 16,
      .wc_flags = u64{IBV_WC_STANDARD_FLAGS} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
      .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
      .flags = GetParam() ? u32{IBV_CREATE_CQ_ATTR_SINGLE_THREADED} : 0U};
  ibv_cq_ex* queue = ibv_create_cq_ex(context_, &attr);
  const auto [a, b] = pair({}, {.recv_cq = own(ibv_cq_ex_to_cq(queue), ibv_destroy_cq)});
  const auto clock = [&] {
    ibv_values_ex values{IBV_VALUES_MASK_RAW_CLOCK};
    must(ibv_query_rt_values_ex(context_, &values));
    return static_cast<u64>(values.raw_clock.tv_nsec);
  };
  ibv_poll_cq_attr poll{};
  EXPECT_EQ(ibv_start_poll(queue, &poll), ENOENT);

  u64 before = clock();
  for (const u32 id : {1, 2}) {
    must(receive(b.qp, {b.memory.sge(id * 100, 100)}, id));
    run(a, Request(IBV_WR_SEND_WITH_IMM, {a.memory.put(0, pattern(id * 20))}).immediate(id));
  }
  const u64 after = clock();
  must(ibv_start_poll(queue, &poll));
  for (const u32 id : {1, 2}) {
    EXPECT_EQ(queue->status, IBV_WC_SUCCESS);
    EXPECT_EQ(queue->wr_id, id);
    EXPECT_EQ(ibv_wc_read_opcode(queue), IBV_WC_RECV);
    EXPECT_EQ(ibv_wc_read_byte_len(queue), id * 20);
    EXPECT_EQ(ibv_wc_read_imm_data(queue), id);
    EXPECT_EQ(ibv_wc_read_qp_num(queue), b.qp->qp_num);
    EXPECT_EQ(b.memory.read(id * 100, id * 20), pattern(id * 20));
    const u64 time = ibv_wc_read_completion_ts(queue);
    EXPECT_TRUE(before <= time && time <= after) << before << " " << time << " " << after;
    before = time;
    EXPECT_EQ(ibv_next_poll(queue), id == 1 ? 0 : ENOENT);
  }
  ibv_end_poll(queue);
}

}  // namespace
}  // namespace uhca::test
