// Shared receive queues and XRC.
#include <fcntl.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

using SharedQueues = Verbs;

ibv_srq_attr query_srq(ibv_srq* srq) {
  ibv_srq_attr attr{};
  must(ibv_query_srq(srq, &attr));
  return attr;
}

TEST_F(SharedQueues, ServeTwoQpsWhoseCqsArePolledOutOfOrder) {
  ibv_srq* shared = srq(7, 2);
  const Buffer memory = buffer();
  const std::array links = {pair({}, {.srq = shared}), pair({}, {.srq = shared})};
  const auto offer = [&](u64 id) {
    return receive(shared, {memory.sge(id * 256, 10), memory.sge(id * 256 + 10, 200)}, id);
  };
  for (u64 id = 0; id < 4; ++id) must(offer(id));
  for (u8 round = 0; round < 20; ++round) {
    const u32 size = round % 2 != 0 ? 24 : 150;
    for (const int i : {0, 1}) {
      run(links[i].a, {IBV_WR_SEND, {links[i].a.memory.put(0, pattern(size, round + i))}});
    }
    for (const int i : {1, 0}) {
      const ibv_wc wc = await_success(links[i].b.receives());
      EXPECT_EQ(wc.qp_num, links[i].b.qp->qp_num);
      ASSERT_EQ(memory.read(wc.wr_id * 256, size), pattern(size, round + i));
      must(offer(wc.wr_id));
    }
  }
}

TEST_F(SharedQueues, HoldWhatTheySayAndRegainTheEntriesOfADestroyedQp) {
  ibv_srq* shared = srq(7);
  const auto [a, b] = pair({}, {.srq = shared});
  // rdma-core's mlx5 provider keeps back some of the entries that the query reports.
  const u32 reported = query_srq(shared).max_wr;
  u32 depth = 0;
  while (depth < reported && receive(shared, {}) == 0) ++depth;
  EXPECT_GE(depth, 7U);
  EXPECT_EQ(receive(shared, {}), ENOMEM);

  run(a, {IBV_WR_SEND, {}});
  ibv_cq* receives = b.receives();
  must(destroy(b.qp));
  EXPECT_TRUE(stays_empty(receives));
  EXPECT_EQ(receive(shared, {}), 0);
}

TEST_F(SharedQueues, MayBeAskedForNoEntries) {
  ibv_srq_init_attr nothing{};
  EXPECT_NE(own(ibv_create_srq(pd_, &nothing), ibv_destroy_srq), nullptr);
}

TEST_F(SharedQueues, ReportTheirLimitOnce) {
  ibv_srq* shared = srq();
  const auto [a, b] = pair({}, {.srq = shared});
  for (int i = 0; i < 4; ++i) must(receive(shared, {}));
  ibv_srq_attr attr{.srq_limit = 3};
  must(ibv_modify_srq(shared, &attr, IBV_SRQ_LIMIT));
  EXPECT_EQ(query_srq(shared).srq_limit, 3U);
  EXPECT_EQ(ibv_modify_srq(shared, &attr, IBV_SRQ_MAX_WR), EINVAL);

  run(a, {IBV_WR_SEND, {}});
  EXPECT_FALSE(is_readable(context_->async_fd, kQuiet));
  run(a, {IBV_WR_SEND, {}});
  EXPECT_EQ(await_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, shared);
  EXPECT_EQ(query_srq(shared).srq_limit, 0U);
  run(a, {IBV_WR_SEND, {}});
  EXPECT_FALSE(is_readable(context_->async_fd, kQuiet));
}

TEST_F(SharedQueues, AQpInErrorReportsItsLastWqeAndLeavesTheRest) {
  ibv_srq* shared = srq();
  const Side doomed = pair({}, {.srq = shared}).b;
  const auto [a, b] = pair({}, {.srq = shared});
  must(receive(shared, {}, 42));
  must(move_to(doomed.qp, IBV_QPS_ERR));
  EXPECT_EQ(await_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp, doomed.qp);
  run(a, {IBV_WR_SEND, {}});
  EXPECT_EQ(await_success(b.receives()).wr_id, 42U);
}

class Xrc : public Verbs {
 protected:
  ibv_xrcd* open_domain(int fd, int flags, ibv_context* in = nullptr) const {
    ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};
    return ibv_open_xrcd(in != nullptr ? in : context_, &attr);
  }

  ibv_qp* open_target(ibv_xrcd* domain, u32 number) const {
    ibv_qp_open_attr attr{
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = number,
        .xrcd = domain,
        .qp_type = IBV_QPT_XRC_RECV};
    return ibv_open_qp(context_, &attr);
  }
};

TEST_F(Xrc, OneQpReachesEverySrqOfItsDomainAndNoOther) {
  ibv_xrcd* domain = xrc_domain();
  const std::array targets = {xrc_srq(domain), xrc_srq(domain)};
  const XrcSrq stranger = xrc_srq(xrc_domain());
  const auto [a, b] = xrc_pair(domain);
  for (const u8 i : {1, 0}) {
    must(receive(targets[i].srq, {b.memory.sge(0, 500)}, i));
    run(a, Request(IBV_WR_SEND, {a.memory.put(0, pattern(300, i))}).srq(targets[i].number));
    EXPECT_EQ(await_success(targets[i].cq).wr_id, i);
    EXPECT_EQ(b.memory.read(0, 300), pattern(300, i));
  }
  const u32 number = targets[0].number;
  run(a,
      Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(8, 9))}).at(b.memory, 800).srq(number));
  run(a, Request(IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.sge(8, 8)})
             .at(b.memory, 800)
             .operands(1)
             .srq(number));
  EXPECT_EQ(a.memory.read(8, 8), pattern(8, 9));

  must(receive(stranger.srq, {}));
  run(a, Request(IBV_WR_SEND, {}).srq(stranger.number), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(destroy(domain), EBUSY);
}

TEST_F(Xrc, AFileSharesADomainAndAnOpenedQpOutlivesItsCreator) {
  const Fd file(memfd_create("xrcd", 0));
  EXPECT_EQ(open_domain(file.get(), 0), nullptr);
  ibv_xrcd* first = own(open_domain(file.get(), O_CREAT), ibv_close_xrcd);
  EXPECT_EQ(open_domain(file.get(), O_CREAT | O_EXCL), nullptr);
  ibv_xrcd* second = own(open_domain(file.get(), O_CREAT), ibv_close_xrcd);
  const XrcSrq to = xrc_srq(second);
  const auto [a, b] = xrc_pair(first);

  EXPECT_EQ(open_target(second, b.qp->qp_num + 1000), nullptr);
  own(open_target(second, b.qp->qp_num), ibv_destroy_qp);
  must(destroy(b.qp));

  must(receive(to.srq, {}));
  run(a, Request(IBV_WR_SEND, {}).srq(to.number));
  await_success(to.cq);
}

TEST_F(Xrc, AnOpenedQpOutlivesItsCreatorsContext) {
  const Fd file(memfd_create("xrcd", 0));
  ibv_xrcd* ours = own(open_domain(file.get(), O_CREAT), ibv_close_xrcd);
  const XrcSrq to = xrc_srq(ours);
  const Side sender = side({.type = IBV_QPT_XRC_SEND});

  ibv_context* other = own(ibv_open_device(context_->device), ibv_close_device);
  ibv_qp_init_attr_ex attr{.qp_type = IBV_QPT_XRC_RECV,
                           .comp_mask = IBV_QP_INIT_ATTR_XRCD,
                           .xrcd = own(open_domain(file.get(), 0, other), ibv_close_xrcd)};
  ibv_qp* made = own(ibv_create_qp_ex(other, &attr), ibv_destroy_qp);
  connect(made, sender.qp->qp_num);
  connect(sender.qp, made->qp_num);
  own(open_target(ours, made->qp_num), ibv_destroy_qp);
  for (const void* object : std::initializer_list<const void*>{made, attr.xrcd, other}) {
    must(destroy(object));
  }

  must(receive(to.srq, {}));
  run(sender, Request(IBV_WR_SEND, {}).srq(to.number));
  await_success(to.cq);
}

}  // namespace
}  // namespace uhca::test
