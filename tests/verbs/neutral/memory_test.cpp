// Kinds of memory region, windows, and parent domains.
#include <cstdlib>
#include <cstring>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

using Regions = Verbs;

Request read_of(const Side& into, u32 size = 100) {
  return {IBV_WR_RDMA_READ, {into.memory.sge(0, size)}};
}

TEST_F(Regions, AreAddressedByTheirIova) {
  const auto [a, b] = pair();
  const Buffer memory = buffer(65536);
  constexpr u64 kIova = 0x7000'0000'3000 + 40;
  ibv_mr* mr = own(ibv_reg_mr_iova2(pd_, memory.data + 40, 60000, kIova,
                                    kFullAccess | IBV_ACCESS_RELAXED_ORDERING),
                   ibv_dereg_mr);
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(9000))}).at(kIova + 30000, mr->rkey));
  EXPECT_EQ(memory.read(30040, 9000), pattern(9000));
  run(a, Request(IBV_WR_RDMA_WRITE, {{kIova + 30000, 9000, mr->lkey}}).at(b.memory));
  EXPECT_EQ(b.memory.read(0, 9000), pattern(9000));
}

TEST_F(Regions, ChangeTheirRangeRightsAndDomain) {
  const auto [a, b] = pair();
  const Buffer next = buffer();
  next.put(0, pattern(100));
  ibv_mr* mr = buffer(4096, IBV_ACCESS_LOCAL_WRITE).mr;
  must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, nullptr,
                    next.data, 8192, IBV_ACCESS_REMOTE_READ));
  EXPECT_EQ(mr->addr, next.data);
  run(a, read_of(a).at(next.address(), mr->rkey));
  EXPECT_EQ(a.memory.read(0, 100), pattern(100));

  ibv_pd* other = own(ibv_alloc_pd(context_), ibv_dealloc_pd);
  const u32 key = mr->rkey;
  must(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, nullptr, 0, 0));
  EXPECT_EQ(mr->rkey, key);
  EXPECT_EQ(destroy(other), EBUSY);
  run(a, read_of(a).at(next.address(), mr->rkey), IBV_WC_REM_ACCESS_ERR);
  must(destroy(mr));
}

TEST_F(Regions, LoseTheirKeyWhenDeregistered) {
  const auto [a, b] = pair();
  const u32 rkey = b.memory.mr->rkey;
  must(destroy(b.memory.mr));
  run(a, read_of(a).at(b.memory.address(), rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Regions, TheNullOneDiscardsAndGivesZeros) {
  const auto [a, b] = pair();
  ibv_mr* null = own(ibv_alloc_null_mr(pd_), ibv_dereg_mr);
  for (const u32 size : {16, 2000}) {
    must(receive(b.qp, {{0, size / 2, null->lkey}, b.memory.sge(0, size)}));
    run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(size))}});
    EXPECT_EQ(await_success(b.receives()).byte_len, size);
    EXPECT_EQ(b.memory.read(0, size / 2), a.memory.read(size / 2, size / 2));
  }
  run(a, Request(IBV_WR_RDMA_WRITE, {{0, 500, null->lkey}}).at(b.memory));
  EXPECT_EQ(b.memory.read(0, 500), Data(500));
}

TEST_F(Regions, DeviceMemoryIsReachedByCopyAndByRdma) {
  const auto [a, b] = pair();
  ibv_alloc_dm_attr attr{.length = device_.max_dm_size + 1};
  EXPECT_EQ(ibv_alloc_dm(context_, &attr), nullptr);
  attr.length = 1000;
  ibv_dm* dm = own(ibv_alloc_dm(context_, &attr), ibv_free_dm);
  ibv_mr* mr = own(ibv_reg_dm_mr(pd_, dm, 64, 900,
                                 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE | kRemoteAccess),
                   ibv_dereg_mr);
  EXPECT_EQ(destroy(dm), EBUSY);

  Data data = pattern(200);
  must(ibv_memcpy_to_dm(dm, 64, data.data(), data.size()));
  EXPECT_EQ(ibv_memcpy_to_dm(dm, 900, data.data(), data.size()), EFAULT);
  EXPECT_EQ(ibv_memcpy_to_dm(dm, 2, data.data(), 4), EINVAL);
  run(a, read_of(a, 200).at(0, mr->rkey));
  EXPECT_EQ(a.memory.read(0, 200), data);
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(200, 2))}).at(400, mr->rkey));
  must(ibv_memcpy_from_dm(data.data(), dm, 464, data.size()));
  EXPECT_EQ(data, pattern(200, 2));
}

class Windows : public Verbs {
 protected:
  ibv_mw* window(ibv_mw_type type) { return own(ibv_alloc_mw(pd_, type), ibv_dealloc_mw); }

  static ibv_mw_bind_info part_of(const Side& side, u64 length = 200) {
    side.memory.put(1000, pattern(200));
    return {side.memory.mr, side.memory.address(1000), length, IBV_ACCESS_REMOTE_READ};
  }

  static u32 bind(const Side& side, ibv_mw* mw, ibv_wc_status status = IBV_WC_SUCCESS) {
    Request request(IBV_WR_BIND_MW, {});
    const decltype(ibv_send_wr::bind_mw) binding{mw, ibv_inc_rkey(mw->rkey), part_of(side)};
    request.work.binding = &binding;
    const ibv_wc wc = run(side, request, status);
    EXPECT_TRUE(status != IBV_WC_SUCCESS || wc.opcode == IBV_WC_BIND_MW);
    return mw->rkey = binding.rkey;
  }
};

TEST_F(Windows, OfType1GiveAnyQpTheirRangeAndRightsUntilRebound) {
  const Side binder = pair().a;
  ibv_mw* mw = window(IBV_MW_TYPE_1);
  const auto rebind = [&](u64 length) {
    ibv_mw_bind request{5, IBV_SEND_SIGNALED, part_of(binder, length)};
    must(ibv_bind_mw(binder.qp, mw, &request));
    EXPECT_EQ(await_success(binder.sends()).opcode, IBV_WC_BIND_MW);
    return mw->rkey;
  };
  const auto attempt = [&](ibv_wr_opcode opcode, size_t offset, u32 key, ibv_wc_status status) {
    const Side user = pair().a;
    run(user, Request(opcode, {user.memory.sge(0, 200)}).at(binder.memory.address(offset), key),
        status);
    return user.memory.read(0, 200);
  };
  const u32 key = rebind(200);
  EXPECT_EQ(attempt(IBV_WR_RDMA_READ, 1000, key, IBV_WC_SUCCESS), pattern(200));
  attempt(IBV_WR_RDMA_READ, 1001, key, IBV_WC_REM_ACCESS_ERR);
  attempt(IBV_WR_RDMA_WRITE, 1000, key, IBV_WC_REM_ACCESS_ERR);
  EXPECT_NE(rebind(200), key);
  attempt(IBV_WR_RDMA_READ, 1000, key, IBV_WC_REM_ACCESS_ERR);
  attempt(IBV_WR_RDMA_READ, 1000, rebind(0), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Windows, OfType2ServeOneQpUntilInvalidatedLocally) {
  const auto [a, b] = pair();
  const u32 key = bind(b, window(IBV_MW_TYPE_2));
  run(a, read_of(a, 200).at(b.memory.address(1000), key));
  EXPECT_EQ(a.memory.read(0, 200), pattern(200));
  const Side outsider = pair().a;
  run(outsider, read_of(outsider).at(b.memory.address(1000), key), IBV_WC_REM_ACCESS_ERR);

  EXPECT_EQ(run(b, Request(IBV_WR_LOCAL_INV, {}).immediate(key)).opcode, IBV_WC_LOCAL_INV);
  run(a, read_of(a).at(b.memory.address(1000), key), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Windows, OfType2AreInvalidatedByASendAndBoundOnlyWhenFree) {
  const auto [a, b] = pair();
  ibv_mw* mw = window(IBV_MW_TYPE_2);
  const u32 key = bind(b, mw);
  must(receive(b.qp, {}));
  run(a, Request(IBV_WR_SEND_WITH_INV, {}).immediate(key));
  const ibv_wc wc = await_success(b.receives());
  EXPECT_EQ(wc.wc_flags, IBV_WC_WITH_INV);
  EXPECT_EQ(wc.invalidated_rkey, key);
  bind(b, mw);
  bind(b, mw, IBV_WC_MW_BIND_ERR);
}

using ParentDomains = Verbs;

TEST_F(ParentDomains, LendQueuesTheirAllocatorAndThreadDomain) {
  ibv_td_init_attr td_attr{};
  static int lent;
  lent = 0;
  ibv_parent_domain_init_attr attr{
      .pd = pd_,
      .td = own(ibv_alloc_td(context_, &td_attr), ibv_dealloc_td),
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS,
      .alloc =
          [](ibv_pd*, void*, size_t size, size_t alignment, u64) {
            ++lent;
            return std::memset(std::aligned_alloc(alignment, align_up(size, alignment)), 0, size);
          },
      .free =
          [](ibv_pd*, void*, void* memory, u64) {
            --lent;
            std::free(memory);
          }};
  ibv_pd* parent = own(ibv_alloc_parent_domain(context_, &attr), ibv_dealloc_pd);
  const auto [a, b] = pair({.pd = parent});
  EXPECT_GE(lent, 2);
  EXPECT_EQ(destroy(parent), EBUSY);
  EXPECT_EQ(destroy(attr.td), EBUSY);

  must(receive(b.qp, {b.memory.sge(0, 300)}));
  run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(300))}});
  await_success(b.receives());
  EXPECT_EQ(b.memory.read(0, 300), pattern(300));
  for (ibv_qp* qp : {a.qp, b.qp}) must(destroy(qp));
  EXPECT_EQ(lent, 0);
}

}  // namespace
}  // namespace uhca::test
