// Regions that are paged on demand.
#include <sys/mman.h>
#include <sys/wait.h>

#include <thread>

#include "tests/support/fixture.h"

namespace uhca::test {
namespace {

constexpr int kPagedAccess = kFullAccess | IBV_ACCESS_ON_DEMAND;
constexpr u32 kPagedBytes = 20'000;  // A message of this size has several packets and pages.

class Paging : public Verbs {
 protected:
  // Its pages have never been touched.
  Buffer paged(size_t size = 8 * kPageSize, int access = kPagedAccess) {
    return buffer(size, access);
  }

  ibv_mr* implicit() {
    return own(ibv_reg_mr(pd_, nullptr, SIZE_MAX, kAllAccess | IBV_ACCESS_ON_DEMAND), ibv_dereg_mr);
  }

  static void map_afresh(const Buffer& memory, int protection = PROT_READ | PROT_WRITE) {
    ASSERT_EQ(
        mmap(memory.data, memory.size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
        memory.data);
  }

  static size_t resident_pages(const Buffer& memory) {
    std::vector<u8> pages(memory.size / kPageSize);
    require(mincore(memory.data, memory.size, pages.data()) == 0, "mincore");
    return std::ranges::count_if(pages, [](u8 page) { return (page & 1) != 0; });
  }

  // Every operation meets absent pages, at each end that it can.
  void check_operations(const Buffer& near, const Buffer& far) {
    const auto [a, b] = pair();
    const auto drop = [](const Buffer& memory) {
      ASSERT_EQ(madvise(memory.data, memory.size, MADV_DONTNEED), 0);
    };
    b.memory.put(0, pattern(9000));
    run(a, Request(IBV_WR_RDMA_WRITE, {near.sge(5, 9000)}).at(b.memory));
    EXPECT_EQ(b.memory.read(0, 9000), Data(9000));

    for (const u32 size : {8U, kPagedBytes}) {
      drop(far);
      must(receive(b.qp, {far.sge(4090, size)}));
      run(a, {IBV_WR_SEND, {near.put(1, pattern(size, 1))}});
      EXPECT_EQ(await_success(b.receives()).byte_len, size);
      EXPECT_EQ(far.read(4090, size), pattern(size, 1));

      drop(far);
      run(a, Request(IBV_WR_RDMA_WRITE, {near.put(2, pattern(size, 2))}).at(far, 100));
      EXPECT_EQ(far.read(100, size), pattern(size, 2));

      drop(near);
      drop(far);
      far.put(0, pattern(size, 3));
      run(a, Request(IBV_WR_RDMA_READ, {near.sge(3, size)}).at(far));
      EXPECT_EQ(near.read(3, size), pattern(size, 3));
    }
    drop(near);
    drop(far);
    for (const u64 before : {0, 7}) {
      run(a, Request(IBV_WR_ATOMIC_FETCH_AND_ADD, {near.sge(8, 8)}).at(far, 4096).operands(7));
      EXPECT_EQ(near.word(8), before);
    }
    EXPECT_EQ(far.word(4096), 14U);
  }

  // Each use of the memory's first bytes that stores to them, or else that loads from them, fails.
  void check_refusals(const Buffer& memory, bool stores) {
    const auto on_new_pair = [&](auto attempt) {
      const auto [a, b] = pair();
      a.memory.put(0, pattern(200));
      attempt(a, b);
    };
    on_new_pair([&](const Side& a, const Side& b) {
      run(a,
          Request(stores ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, {memory.sge(0, 200)}).at(b.memory),
          IBV_WC_LOC_PROT_ERR);
      EXPECT_EQ(query(b.qp).qp_state, IBV_QPS_RTS);
    });
    on_new_pair([&](const Side& a, const Side& b) {
      run(a,
          Request(stores ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, {a.memory.sge(0, 200)}).at(memory),
          IBV_WC_REM_ACCESS_ERR);
      EXPECT_EQ(await_event(IBV_EVENT_QP_ACCESS_ERR).element.qp, b.qp);
    });
    if (!stores) return;
    // An atomic needs the right even if it changes nothing.
    for (const u64 addend : {0, 1}) {
      on_new_pair([&](const Side& a, const Side&) {
        run(a,
            Request(IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.sge(0, 8)}).at(memory).operands(addend),
            IBV_WC_REM_ACCESS_ERR);
        await_event(IBV_EVENT_QP_ACCESS_ERR);
      });
    }
    // A message of the first size would fit in its CQE.
    for (const u32 size : {8, 200}) {
      on_new_pair([&](const Side& a, const Side& b) {
        must(receive(b.qp, {memory.sge(0, size)}));
        run(a, {IBV_WR_SEND, {a.memory.sge(0, size)}}, IBV_WC_REM_OP_ERR);
        await_status(b.receives(), IBV_WC_LOC_PROT_ERR);
      });
    }
  }

  int advise(ibv_advise_mr_advice advice, ibv_sge range, u32 flags = IBV_ADVISE_MR_FLAG_FLUSH) {
    return ibv_advise_mr(pd_, advice, flags, &range, 1);
  }
};

// This one also runs on a bus that pins.
using OnDemand = Verbs;

TEST_F(OnDemand, IsGivenOnlyWhereItIsAdvertised) {
  ibv_mr* mr = ibv_reg_mr(pd_, allocate(kPageSize), kPageSize, IBV_ACCESS_ON_DEMAND);
  if (device_.odp_caps.general_caps != 0) {
    own(mr, ibv_dereg_mr);
    return;
  }
  EXPECT_EQ(std::pair(mr, errno), std::pair(static_cast<ibv_mr*>(nullptr), EOPNOTSUPP));
  ibv_sge range = buffer().sge(0, 1);
  EXPECT_EQ(ibv_advise_mr(pd_, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &range, 1), EOPNOTSUPP);
}

TEST_F(Paging, IsAdvertisedAsOnAConnectX) {
  constexpr u32 kReliable = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                            IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_SRQ_RECV;
  const auto& [general, transports] = device_.odp_caps;
  EXPECT_EQ(general, u64{IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT});
  EXPECT_EQ(transports.rc_odp_caps, kReliable | IBV_ODP_SUPPORT_RECV);
  EXPECT_EQ(transports.uc_odp_caps, 0U);
  EXPECT_EQ(transports.ud_odp_caps, u32{IBV_ODP_SUPPORT_SEND});
  EXPECT_EQ(device_.xrc_odp_caps, kReliable);
}

TEST_F(Paging, ServesEveryOperationOnAnExplicitRegion) { check_operations(paged(), paged()); }

TEST_F(Paging, ServesEveryOperationOnAnImplicitRegion) {
  ibv_mr* all = implicit();
  constexpr size_t kSize = 8 * kPageSize;
  check_operations({allocate(kSize), kSize, all}, {allocate(kSize), kSize, all});
  check_refusals({reinterpret_cast<u8*>(kPageSize), kPageSize, all}, true);
}

TEST_F(Paging, TouchesOnlyThePagesInUse) {
  const auto [a, b] = pair();
  const Buffer memory = paged(256 * kPageSize);
  ASSERT_EQ(madvise(memory.data, memory.size, MADV_NOHUGEPAGE), 0);
  EXPECT_EQ(resident_pages(memory), 0U);
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 100)}).at(memory, 9 * kPageSize));
  EXPECT_EQ(resident_pages(memory), 1U);
}

TEST_F(Paging, FollowsWhatIsMappedNow) {
  const auto [a, b] = pair();
  // The range is far from where the kernel puts new mappings, and each sanitizer leaves it free.
  Buffer memory{reinterpret_cast<u8*>(0x5678'0000), 8 * kPageSize};
  memory.mr = own(ibv_reg_mr(pd_, memory.data, memory.size, kPagedAccess), ibv_dereg_mr);
  for (const u64 seed : {1, 2}) {
    map_afresh(memory);
    run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(9000, seed))}).at(memory));
    EXPECT_EQ(memory.read(0, 9000), pattern(9000, seed));
    ASSERT_EQ(munmap(memory.data, memory.size), 0);
  }
  check_refusals(memory, true);
  check_refusals(memory, false);
}

TEST_F(Paging, ObeysMprotect) {
  const auto [a, b] = pair();
  const Buffer memory = paged();
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(200, 5))}).at(memory));
  ASSERT_EQ(mprotect(memory.data, memory.size, PROT_READ), 0);
  check_refusals(memory, true);
  ASSERT_EQ(mprotect(memory.data, memory.size, PROT_NONE), 0);
  check_refusals(memory, false);
  ASSERT_EQ(mprotect(memory.data, memory.size, PROT_READ | PROT_WRITE), 0);
  run(a, Request(IBV_WR_RDMA_READ, {a.memory.sge(1000, 200)}).at(memory));
  EXPECT_EQ(a.memory.read(1000, 200), pattern(200, 5));
}

// The owner of a lock may release it by a plain store while others spin on it.
TEST_F(Paging, AnAtomicThatChangesNothingUndoesNoStore) {
  const Side a = pair().a;
  const Buffer memory = paged();
  const std::jthread owner([word = std::atomic_ref(memory.word(0))](const std::stop_token& token) {
    for (u64 stores = 0; !token.stop_requested(); ++stores)
      ASSERT_EQ(word.exchange(stores + 1), stores);
  });
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  do {
    run(a,
        Request(IBV_WR_ATOMIC_CMP_AND_SWP, {a.memory.sge(0, 8)}).at(memory).operands(UINT64_MAX));
  } while (std::chrono::steady_clock::now() < end);
}

TEST_F(Paging, StaysWithTheParentAfterFork) {
  const auto [a, b] = pair();
  const Buffer memory = paged();
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(200, 1))}).at(memory));
  const Data before = pattern(200, 1);
  std::array<int, 2> gate{};
  ASSERT_EQ(pipe(gate.data()), 0);
  const pid_t child = fork();
  if (char none = 0; child == 0) {
    close(gate[1]);
    _exit(read(gate[0], &none, 1) == 0 && std::equal(before.begin(), before.end(), memory.data)
              ? 0
              : 1);
  }
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(200, 2))}).at(memory));
  EXPECT_EQ(memory.read(0, 200), pattern(200, 2));
  for (const int end : gate) close(end);
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(Paging, SharesItsPagesWithAPinnedRegion) {
  const auto [a, b] = pair();
  Buffer same = b.memory;
  same.mr = own(ibv_reg_mr(pd_, same.data, same.size, kPagedAccess), ibv_dereg_mr);
  for (const Buffer& through : {b.memory, same, b.memory})
    run(a, Request(IBV_WR_ATOMIC_FETCH_AND_ADD, {a.memory.sge(0, 8)}).at(through).operands(1));
  EXPECT_EQ(same.word(0), 3U);
}

TEST_F(Paging, KeepsAStreamInOrder) {
  const auto [a, b] = pair();
  constexpr u32 kStep = 3 * kPageSize;
  const Buffer from = paged(12 * kStep);
  const Buffer to = paged(12 * kStep);
  const Buffer back = paged(12 * kStep);
  from.put(0, pattern(from.size));
  for (u32 id = 0; id < 12; id += 3) {
    const u32 at = id * kStep;
    must(receive(b.qp, {to.sge(at, kStep)}));
    must(Request(IBV_WR_SEND, {from.sge(at, kStep)}, id).post(a.qp));
    must(Request(IBV_WR_RDMA_WRITE, {from.sge(at + kStep, 2 * kStep)}, id + 1)
             .at(to, at + kStep)
             .post(a.qp));
    must(Request(IBV_WR_RDMA_READ, {back.sge(at, 3 * kStep)}, id + 2).at(to, at).post(a.qp));
  }
  for (u32 id = 0; id < 12; ++id) EXPECT_EQ(await_success(a.sends()).wr_id, id);
  EXPECT_EQ(back.read(0, back.size), pattern(from.size));
}

// A shared mapping keeps its bytes when the process drops its pages.
TEST_F(Paging, SurvivesTheLossOfPagesInMidMessage) {
  constexpr u32 kSize = 128 * kPageSize;
  const auto [a, b] = pair();
  const Buffer memory = paged(size_t{3} * kSize);
  ASSERT_EQ(mmap(memory.data, memory.size, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            memory.data);
  const std::jthread thief([&](const std::stop_token& stop) {
    for (u64 turn = 0; !stop.stop_requested() && turn < 400; ++turn) {
      madvise(memory.data + turn * 101 * kPageSize % memory.size, kPageSize, MADV_DONTNEED);
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  });
  for (u64 seed = 1; seed <= 8; ++seed) {
    const Data sent = pattern(kSize, seed);
    must(receive(b.qp, {memory.sge(kSize, kSize)}));
    run(a, {IBV_WR_SEND, {memory.put(0, sent)}});
    await_success(b.receives());
    run(a, Request(IBV_WR_RDMA_WRITE, {memory.sge(kSize, kSize)}).at(memory, 2 * kSize));
    memory.put(0, Data(kSize));
    run(a, Request(IBV_WR_RDMA_READ, {memory.sge(0, kSize)}).at(memory, 2 * kSize));
    ASSERT_TRUE(memory.read(0, kSize) == sent) << seed;
  }
}

// A card drops the datagrams that come before the receive's page.
TEST_F(Paging, TakesADatagramInTheEnd) {
  const auto [a, b] = pair({.type = IBV_QPT_UD});
  const Buffer to = paged();
  ibv_ah* address = ah(own_address());
  must(receive(b.qp, {to.sge(0, 1000)}));
  std::optional<ibv_wc> received;
  ASSERT_TRUE(eventually([&] {
    run(a, Request(IBV_WR_SEND, {a.memory.put(0, pattern(500))}).to(address, b.qp->qp_num));
    return (received = poll(b.receives())).has_value();
  }));
  EXPECT_EQ(received->status, IBV_WC_SUCCESS);
  EXPECT_EQ(to.read(kGrhBytes, 500), pattern(500));
}

TEST_F(Paging, ServesSharedReceivesAndDatagrams) {
  ibv_srq* shared = srq();
  const auto [a, b] = pair({}, {.srq = shared});
  for (const u64 id : {1, 2}) {
    const Buffer to = paged();
    must(receive(shared, {to.sge(0, 9000)}, id));
    run(a, {IBV_WR_SEND, {a.memory.put(0, pattern(9000, id))}});
    EXPECT_EQ(await_success(b.receives()).wr_id, id);
    EXPECT_EQ(to.read(0, 9000), pattern(9000, id));
  }

  const auto [c, d] = pair({.type = IBV_QPT_UD});
  must(receive(d.qp, {d.memory.sge(0, 1000)}));
  run(c, Request(IBV_WR_SEND, {paged().put(0, pattern(500))}).to(ah(own_address()), d.qp->qp_num));
  await_success(d.receives());
  EXPECT_EQ(d.memory.read(kGrhBytes, 500), pattern(500));
}

TEST_F(Paging, ServesXrc) {
  ibv_xrcd* domain = xrc_domain();
  const auto [shared, receives, number] = xrc_srq(domain);
  const Side a = xrc_pair(domain).a;
  const Buffer to = paged();
  must(receive(shared, {to.sge(0, 500)}));
  run(a, Request(IBV_WR_SEND, {paged().put(0, pattern(500))}).srq(number));
  await_success(receives);
  run(a, Request(IBV_WR_RDMA_WRITE, {to.sge(0, 500)}).at(to, 9000).srq(number));
  EXPECT_EQ(to.read(9000, 500), pattern(500));
}

TEST_F(Paging, ServesAnIovaAndAWindow) {
  const auto [a, b] = pair();
  constexpr u64 kIova = 0x7000'0000'3000 + 40;
  u8* data = allocate(8 * kPageSize);
  const Buffer memory{
      data, 8 * kPageSize,
      own(ibv_reg_mr_iova2(pd_, data + 40, 30000, kIova, kPagedAccess), ibv_dereg_mr)};
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(200))})
             .at(kIova + 9000, memory.mr->rkey));
  EXPECT_EQ(memory.read(9040, 200), pattern(200));

  const Buffer behind = paged();
  ibv_mw* window = own(ibv_alloc_mw(pd_, IBV_MW_TYPE_1), ibv_dealloc_mw);
  ibv_mw_bind bind{
      1, IBV_SEND_SIGNALED, {behind.mr, behind.address(5000), 9000, IBV_ACCESS_REMOTE_WRITE}};
  must(ibv_bind_mw(b.qp, window, &bind));
  await_success(b.sends());
  run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.sge(0, 200)}).at(behind.address(9000), window->rkey));
  EXPECT_EQ(behind.read(9000, 200), pattern(200));
}

TEST_F(Paging, IsRegisteredAgain) {
  const auto [a, b] = pair();
  const Buffer first = paged(kPageSize, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
  const auto write_to = [&](const Buffer& memory) {
    run(a, Request(IBV_WR_RDMA_WRITE, {a.memory.put(0, pattern(200))}).at(memory));
    EXPECT_EQ(memory.read(0, 200), pattern(200));
  };
  constexpr int kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  must(ibv_rereg_mr(first.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                    kWritable | IBV_ACCESS_ON_DEMAND));
  write_to(first);
  const Buffer second{allocate(kPageSize), kPageSize, first.mr};
  must(ibv_rereg_mr(first.mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, second.data, kPageSize, 0));
  EXPECT_EQ(resident_pages(second), 0U);
  write_to(second);
  EXPECT_NE(ibv_rereg_mr(first.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kWritable), 0);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST_F(Paging, FetchesPagesOnAdvice) {
  const Buffer memory = paged();
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, memory.sge(0, memory.size)), 0);
  EXPECT_EQ(resident_pages(memory), 0U);
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, memory.sge(4095, 2)), 0);
  EXPECT_EQ(resident_pages(memory), 2U);
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH, memory.sge(2 * kPageSize, 1)), 0);
  EXPECT_EQ(resident_pages(memory), 3U);
  const Buffer same{memory.data, memory.size, implicit()};
  EXPECT_EQ(advise(IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, same.sge(0, memory.size), 0), 0);
  EXPECT_TRUE(eventually([&] { return resident_pages(memory) == 8; }));
}

TEST_F(Paging, RefusesBadAdvice) {
  constexpr auto kRead = IBV_ADVISE_MR_ADVICE_PREFETCH;
  constexpr auto kWrite = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  const Buffer memory = paged();
  ibv_sge range = memory.sge(0, 1);
  EXPECT_EQ(advise(static_cast<ibv_advise_mr_advice>(3), range), EOPNOTSUPP);
  EXPECT_EQ(advise(kRead, range, 2), EINVAL);
  EXPECT_EQ(ibv_advise_mr(pd_, kRead, 0, &range, 0), EINVAL);
  EXPECT_EQ(ibv_advise_mr(own(ibv_alloc_pd(context_), ibv_dealloc_pd), kRead, 0, &range, 1), EPERM);
  EXPECT_EQ(advise(kRead, buffer().sge(0, 1)), ENOENT);
  EXPECT_EQ(advise(kWrite, paged(kPageSize, IBV_ACCESS_ON_DEMAND).sge(0, 1)), EPERM);
  EXPECT_EQ(advise(kRead, memory.sge(1, memory.size)), EFAULT);
  map_afresh(memory, PROT_READ);
  EXPECT_EQ(advise(kRead, range), 0);
  EXPECT_EQ(advise(kWrite, range), EPERM);
  EXPECT_EQ(advise(kWrite, range, 0), 0);
  EXPECT_EQ(advise(kRead, {kPageSize, 1, implicit()->lkey}), EFAULT);
}

}  // namespace
}  // namespace uhca::test
