// The DC transport. The cases of Dc use only libibverbs and mlx5dv, so they also run on Linux's
// driver with rdma-core's provider.
#include <infiniband/mlx5dv.h>

#include <deque>
#include <iostream>

#include "tests/support/fixture.h"
#include "tests/support/holdings.h"
#include "tests/support/peer.h"

namespace uhca::test {
namespace {

constexpr u64 kDcKey = 0x1122'3344'5566'7788;
constexpr u64 kSlot = 72 << 10;
constexpr std::array<u32, 5> kDcSizes{1, 33, 1024, 4097, 70'001};
constexpr u64 kCounterAt = kSlot * (1 + kDcSizes.size());  // A target's slots come before it.
constexpr int kTargetPath = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER;
constexpr int kDcPlace = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr Link kQuickToGiveUp{.mtu = IBV_MTU_1024, .timeout = 10, .retries = 1, .rnr_timer = 1};

int enter(ibv_qp* qp, ibv_qp_state state, int mask, const Link& link = kSmallPackets) {
  ibv_qp_attr attr = transition(*qp, state, {}, link).first;
  return ibv_modify_qp(qp, &attr, mask);
}

Owned<ibv_qp> create_dc(const Device& device, mlx5dv_dc_type type, ibv_cq* cq, ibv_srq* srq) {
  ibv_qp_init_attr_ex attr{.send_cq = cq,
                           .recv_cq = cq,
                           .srq = srq,
                           .qp_type = IBV_QPT_DRIVER,
                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                           .pd = device.pd()};
  mlx5dv_qp_init_attr direct{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC};
  direct.dc_init_attr.dc_type = type;
  if (type == MLX5DV_DCTYPE_DCI) {
    attr.cap = {.max_send_wr = 16, .max_send_sge = 1};
    attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
                          IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                          IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  } else {
    direct.dc_init_attr.dct_access_key = kDcKey;
  }
  return {mlx5dv_create_qp(device.context(), &attr, &direct), ibv_destroy_qp};
}

struct Destination {
  QpAddress address;
  Remote memory;
  u64 key = kDcKey;
};

struct DcEnd {
  explicit DcEnd(const Device& its_device)
      : device(its_device), mr(device.register_memory(pages.bytes())), cq(device.create_cq(64)) {}

  Bytes bytes(u64 offset, u64 length) const { return pages.bytes().subspan(offset, length); }
  u64& word(u64 offset) const { return *reinterpret_cast<u64*>(pages.data() + offset); }

  const Device& device;
  Pages pages{kCounterAt + kPageSize};
  Owned<ibv_mr> mr;
  Owned<ibv_cq> cq;
};

struct Target : DcEnd {
  explicit Target(const Device& its_device, unsigned access = kRemoteAccess) : DcEnd(its_device) {
    require(qp != nullptr, "creating a DC target");
    must(enter(qp.get(), IBV_QPS_INIT, kDcPlace | IBV_QP_ACCESS_FLAGS, {.access = access}));
    must(enter(qp.get(), IBV_QPS_RTR, kTargetPath));
  }

  Destination destination() const { return {device.address_of(*qp), Remote::of(*mr)}; }
  void offer(u64 round) const {
    post_receive(qp.get(), part(*mr, (1 + round) * kSlot, kSlot), round);
  }
  void offer_all() const {
    for (u64 round = 0; round < kDcSizes.size(); ++round) offer(round);
  }

  // Checks what Initiator::visit() has left here, when this was the target of that index.
  void expect_visit(u64 index) const {
    for (u64 round = 0; round < kDcSizes.size(); ++round) {
      const ibv_wc wc = await_success(cq.get());
      EXPECT_EQ(std::tuple(wc.wr_id, wc.imm_data, wc.byte_len, wc.qp_num),
                std::tuple(round, round, kDcSizes[round], qp->qp_num));
      EXPECT_TRUE(holds(bytes((1 + round) * kSlot, wc.byte_len), 2 * round + index));
      EXPECT_EQ(pages.data()[(1 + round) * kSlot + wc.byte_len], 0);
    }
    EXPECT_TRUE(holds(bytes(0, kDcSizes.back()), 2 * (kDcSizes.size() - 1) + index));
    EXPECT_EQ(word(kCounterAt), 3 * kDcSizes.size());
    EXPECT_FALSE(poll(cq.get()));
  }

  Owned<ibv_srq> srq = device.create_srq(8);
  Owned<ibv_qp> qp = create_dc(device, MLX5DV_DCTYPE_DCT, cq.get(), srq.get());
};

struct Initiator : DcEnd {
  explicit Initiator(const Device& its_device, const Link& link = kSmallPackets)
      : DcEnd(its_device) {
    require(qp != nullptr, "creating a DC initiator");
    start(link);
  }

  void start(const Link& link = kSmallPackets) const {
    must(enter(qp.get(), IBV_QPS_INIT, kDcPlace));
    must(enter(qp.get(), IBV_QPS_RTR, IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV));
    must(enter(qp.get(), IBV_QPS_RTS,
               IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                   IBV_QP_MAX_QP_RD_ATOMIC,
               link));
  }

  // Adds a request to the batch. An atomic is on the target's counter, and a swap adds two.
  void add(ibv_wr_opcode opcode, const Destination& to, u64 offset, u32 length, u64 operand = 0) {
    ibv_qp_ex* batch = ibv_qp_to_qp_ex(qp.get());
    if (posted == completed) ibv_wr_start(batch);
    batch->wr_id = posted++;
    batch->wr_flags = IBV_SEND_SIGNALED;
    const auto [address, rkey] = to.memory;
    if (opcode == IBV_WR_RDMA_WRITE) ibv_wr_rdma_write(batch, rkey, address);
    if (opcode == IBV_WR_RDMA_READ) ibv_wr_rdma_read(batch, rkey, address);
    if (opcode == IBV_WR_SEND_WITH_IMM) ibv_wr_send_imm(batch, operand);
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
      ibv_wr_atomic_fetch_add(batch, rkey, address + kCounterAt, 1);
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
      ibv_wr_atomic_cmp_swp(batch, rkey, address + kCounterAt, operand, operand + 2);
    if (!ah) ah = device.create_ah(to.address.lid);
    mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(batch), ah.get(), to.address.qp, to.key);
    ibv_wr_set_sge(batch, mr->lkey, reinterpret_cast<u64>(pages.data() + offset), length);
  }

  void submit() const { must(ibv_wr_complete(ibv_qp_to_qp_ex(qp.get()))); }
  void collect(ibv_wc_status status = IBV_WC_SUCCESS) {
    for (; completed != posted; ++completed) {
      const ibv_wc wc = await_status(cq.get(), status);
      EXPECT_EQ(std::pair(wc.wr_id, wc.qp_num), std::pair(completed, qp->qp_num));
      if (status != IBV_WC_SUCCESS) status = IBV_WC_WR_FLUSH_ERR;
    }
  }
  void run(ibv_wr_opcode opcode, const Destination& to, ibv_wc_status status = IBV_WC_SUCCESS) {
    add(opcode, to, 0, 8);
    submit();
    collect(status);
  }

  // Each batch has every operation for each of one or two targets, which take turns.
  void visit(const std::vector<Destination>& targets) {
    for (u64 round = 0; round < kDcSizes.size(); ++round) {
      const u32 size = kDcSizes[round];
      const auto each = [&](ibv_wr_opcode opcode, u64 offset, u64 stride, u32 length, u64 operand) {
        for (u64 i = 0; i < targets.size(); ++i)
          add(opcode, targets[i], offset + i * stride, length, operand);
      };
      for (u64 i = 0; i < targets.size(); ++i) fill(bytes(i * kSlot, size), 2 * round + i);
      each(IBV_WR_RDMA_WRITE, 0, kSlot, size, 0);
      each(IBV_WR_RDMA_READ, 2 * kSlot, kSlot, size, 0);
      each(IBV_WR_ATOMIC_FETCH_AND_ADD, kCounterAt, 16, 8, 0);
      each(IBV_WR_ATOMIC_CMP_AND_SWP, kCounterAt + 8, 16, 8, 3 * round + 1);
      each(IBV_WR_SEND_WITH_IMM, 0, kSlot, size, round);
      submit();
      collect();
      for (u64 i = 0; i < targets.size(); ++i) {
        EXPECT_TRUE(holds(bytes((2 + i) * kSlot, size), 2 * round + i)) << size;
        EXPECT_EQ(word(kCounterAt + 16 * i), 3 * round);
        EXPECT_EQ(word(kCounterAt + 16 * i + 8), 3 * round + 1);
      }
    }
  }

  Owned<ibv_ah> ah{nullptr, nullptr};
  Owned<ibv_qp> qp = create_dc(device, MLX5DV_DCTYPE_DCI, cq.get(), nullptr);
  u64 posted = 0;
  u64 completed = 0;
};

class Dc : public testing::Test {
 protected:
  void TearDown() override { EXPECT_FALSE(is_readable(device.context()->async_fd, kQuiet)); }

  // The request fails and the next is flushed. Another initiator is served all the while, and so is
  // this one once it has been reset.
  void expect_failure(ibv_wr_opcode opcode, const Destination& to, ibv_wc_status status,
                      const Link& link = kSmallPackets) {
    Initiator bystander(device);
    bystander.run(IBV_WR_RDMA_READ, target.destination());
    Initiator failing(device, link);
    failing.word(0) = 7;
    failing.add(opcode, to, 0, 8);
    failing.add(IBV_WR_RDMA_WRITE, target.destination(), 0, 8);
    failing.submit();
    failing.collect(status);
    EXPECT_EQ(query(failing.qp.get()).qp_state, IBV_QPS_ERR);
    EXPECT_EQ(target.word(0), 0U);
    bystander.run(IBV_WR_RDMA_READ, target.destination());
    must(move_to(failing.qp.get(), IBV_QPS_RESET));
    failing.start();
    failing.word(0) = 7;
    failing.run(IBV_WR_RDMA_WRITE, target.destination());
    EXPECT_EQ(std::exchange(target.word(0), 0), 7U);
  }

  Device device;
  Target target{device};
};

TEST_F(Dc, CarriesEveryOperationToOneTarget) {
  target.offer_all();
  Initiator(device).visit({target.destination()});
  target.expect_visit(0);
}

TEST_F(Dc, AnInitiatorAlternatesBetweenTargetsWithinABatch) {
  const Target second(device);
  target.offer_all();
  second.offer_all();
  Initiator(device).visit({target.destination(), second.destination()});
  target.expect_visit(0);
  second.expect_visit(1);
}

TEST_F(Dc, InitiatorsShareATarget) {
  std::array initiators{Initiator(device), Initiator(device), Initiator(device)};
  for (u64 i = 0; i < initiators.size(); ++i) {
    target.offer(i);
    fill(initiators[i].bytes(0, kSlot), i);
    initiators[i].add(IBV_WR_SEND_WITH_IMM, target.destination(), 0, kSlot, i);
    initiators[i].add(IBV_WR_ATOMIC_FETCH_AND_ADD, target.destination(), kCounterAt, 8);
  }
  for (const Initiator& initiator : initiators) initiator.submit();
  u64 fetched = 0;
  for (Initiator& initiator : initiators) {
    initiator.collect();
    fetched |= 1 << initiator.word(kCounterAt);
    const ibv_wc wc = await_success(target.cq.get());
    EXPECT_EQ(wc.qp_num, target.qp->qp_num);
    EXPECT_TRUE(holds(target.bytes((1 + wc.wr_id) * kSlot, kSlot), wc.imm_data));
  }
  EXPECT_EQ(fetched, 0b111U);
}

TEST_F(Dc, AWrongAccessKeyGetsNoAnswer) {
  Destination wrong = target.destination();
  wrong.key ^= u64{1} << 40;
  expect_failure(IBV_WR_RDMA_WRITE, wrong, IBV_WC_RETRY_EXC_ERR, kQuickToGiveUp);
}

TEST_F(Dc, WhatIsNoTargetGivesNoAnswer) {
  Destination wrong = target.destination();
  const Initiator other(device);
  for (const u32 number : {0xfffff0U, other.qp->qp_num}) {
    wrong.address.qp = number;
    expect_failure(IBV_WR_RDMA_WRITE, wrong, IBV_WC_RETRY_EXC_ERR, kQuickToGiveUp);
  }
}

TEST_F(Dc, ADestroyedTargetEndsItsConnections) {
  Initiator initiator(device, {.timeout = 14, .retries = 1});
  const Destination gone = target.destination();
  for (int i = 0; i < 3; ++i) initiator.run(IBV_WR_RDMA_WRITE, gone);
  must(ibv_destroy_qp(target.qp.release()));
  initiator.word(0) = 7;
  initiator.run(IBV_WR_RDMA_WRITE, gone, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(target.word(0), 0U);
}

TEST_F(Dc, ABadRkeyFailsOnlyItsInitiator) {
  Destination wrong = target.destination();
  wrong.memory.rkey ^= 1;
  for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD})
    expect_failure(opcode, wrong, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Dc, ATargetAllowsOnlyWhatItsFlagsSay) {
  const Target readable(device, IBV_ACCESS_REMOTE_READ);
  for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD})
    expect_failure(opcode, readable.destination(), IBV_WC_REM_INV_REQ_ERR);
  Initiator(device).run(IBV_WR_RDMA_READ, readable.destination());
  EXPECT_EQ(readable.word(0) | readable.word(kCounterAt), 0U);
}

TEST_F(Dc, AReceiveThatIsTooShortFailsAndTheNextIsUsed) {
  post_receive(target.qp.get(), part(*target.mr, kSlot, 4), 5);
  expect_failure(IBV_WR_SEND_WITH_IMM, target.destination(), IBV_WC_REM_INV_REQ_ERR);
  const ibv_wc wc = await_status(target.cq.get(), IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(std::pair(wc.wr_id, wc.qp_num), std::pair(u64{5}, target.qp->qp_num));
  target.offer_all();
  Initiator(device).visit({target.destination()});
  target.expect_visit(0);
}

TEST_F(Dc, ASendWaitsForAReceiveAsLongAsItsRetriesLast) {
  expect_failure(IBV_WR_SEND_WITH_IMM, target.destination(), IBV_WC_RNR_RETRY_EXC_ERR,
                 {.rnr_retries = 2});
  Initiator patient(device);
  patient.add(IBV_WR_SEND_WITH_IMM, target.destination(), 0, 8);
  patient.submit();
  EXPECT_TRUE(stays_empty(patient.cq.get()));
  target.offer(0);
  patient.collect();
  EXPECT_EQ(await_success(target.cq.get()).byte_len, 8U);
}

TEST_F(Dc, RefusesWhatItsQpsDoNotHave) {
  ibv_cq* cq = target.cq.get();
  EXPECT_EQ(create_dc(device, MLX5DV_DCTYPE_DCT, cq, nullptr), nullptr);
  EXPECT_EQ(create_dc(device, static_cast<mlx5dv_dc_type>(3), cq, target.srq.get()), nullptr);
  EXPECT_EQ(move_to(target.qp.get(), IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(move_to(target.qp.get(), IBV_QPS_RESET), EINVAL);

  const auto fresh = create_dc(device, MLX5DV_DCTYPE_DCT, cq, target.srq.get());
  EXPECT_EQ(enter(fresh.get(), IBV_QPS_RTR, kTargetPath), EINVAL);
  EXPECT_EQ(enter(fresh.get(), IBV_QPS_INIT, kDcPlace), EINVAL);
  must(enter(fresh.get(), IBV_QPS_INIT, kDcPlace | IBV_QP_ACCESS_FLAGS));
  EXPECT_EQ(enter(fresh.get(), IBV_QPS_RTR, kTargetPath & ~IBV_QP_MIN_RNR_TIMER), EINVAL);

  const auto initiator = create_dc(device, MLX5DV_DCTYPE_DCI, cq, nullptr);
  EXPECT_EQ(enter(initiator.get(), IBV_QPS_INIT, kDcPlace | IBV_QP_ACCESS_FLAGS), EINVAL);
  must(enter(initiator.get(), IBV_QPS_INIT, kDcPlace));
  EXPECT_EQ(enter(initiator.get(), IBV_QPS_RTR, IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN),
            EINVAL);
}

// Each of two processes visits two targets of the other's. `trade` swaps a number with the other.
void visit_each_other(const std::function<u64(u64)>& trade, const Link& link) {
  const Device device;
  const std::array targets{Target(device), Target(device)};
  std::vector<Destination> theirs;
  for (const Target& target : targets) {
    target.offer_all();
    const auto [address, memory, key] = target.destination();
    theirs.push_back({{static_cast<u16>(trade(address.lid)), static_cast<u32>(trade(address.qp))},
                      {trade(memory.address), static_cast<u32>(trade(memory.rkey))}});
  }
  Initiator(device, link).visit(theirs);
  trade(0);
  for (u64 i = 0; i < targets.size(); ++i) targets[i].expect_visit(i);
}

void visit_over(Channel& channel) {
  visit_each_other([&](u64 ours) { return channel.trade(ours); }, {.timeout = 10});
}

TEST(DcBetweenHosts, DoesEachRequestOnceOnACleanLink) {
  Peer peer(visit_over);
  visit_over(peer);
  EXPECT_TRUE(peer.finish());
}

TEST(DcUnderFaults, DoesEachRequestOnce) {
  for (u64 seed = 1; seed <= setting("UHCA_TEST_SEEDS", 4); ++seed) {
    SCOPED_TRACE(seed);
    uhca({"link", "fault", "host1:1", "--drop", "2%", "--duplicate", "5%", "--reorder", "5%",
          "--seed", std::to_string(seed).c_str()});
    Peer peer(visit_over);
    EXPECT_NO_THROW(visit_over(peer));
    EXPECT_TRUE(peer.finish());
  }
  uhca({"link", "fault", "host1:1", "--clear"});
}

// UCX posts a receive again only if it has ended in this way.
TEST(DcUnderFaults, AReceiveIsAbortedWhenItsInitiatorGivesUp) {
  const Device device;
  const Target target(device);
  target.offer_all();
  uhca({"link", "fault", "host1:1", "--drop", "10%"});
  Peer peer([](Channel& channel) {
    const Device own_device;
    const Destination to{.address = channel.receive<QpAddress>()};
    Initiator initiator(own_device, {.mtu = IBV_MTU_256, .timeout = 10, .retries = 0});
    initiator.add(IBV_WR_SEND_WITH_IMM, to, 0, kSlot);
    initiator.submit();
    initiator.collect(IBV_WC_RETRY_EXC_ERR);
    channel.meet();
    channel.meet();
    must(move_to(initiator.qp.get(), IBV_QPS_RESET));
    initiator.start();
    initiator.run(IBV_WR_SEND_WITH_IMM, to);
  });
  peer.send(target.destination().address);
  peer.meet();
  uhca({"link", "fault", "host1:1", "--clear"});
  peer.meet();
  const ibv_wc aborted = await_status(target.cq.get(), IBV_WC_REM_ABORT_ERR);
  EXPECT_EQ(std::pair(aborted.wr_id, aborted.vendor_err), std::pair(u64{0}, 0x99U));
  EXPECT_EQ(await_success(target.cq.get()).wr_id, 1U);
  EXPECT_TRUE(peer.finish());
}

// The guest test runs this inside and outside, and passes on the lines that begin with "@peer".
TEST(DcWithAGuest, DoesEachRequestOnce) {
  const auto trade = [](u64 number) {
    std::cout << "@peer " << number << '\n' << std::flush;
    std::string mark;
    require(static_cast<bool>(std::cin >> mark >> number), "hearing from the other end");
    return number;
  };
  visit_each_other(trade, kSmallPackets);
}

TEST(DcAfterAKill, LeavesNothing) {
  expect_nothing_left_by([](Channel& channel) {
    const Device device;
    const Target target(device);
    Initiator initiator(device);
    initiator.run(IBV_WR_RDMA_WRITE, target.destination());
    channel.meet();
    pause();
  });
}

TEST(DcBeyondItsLimit, DropsAConnectionThatIsLittleUsed) {
  const Device device;
  std::deque<Target> targets;
  std::deque<Initiator> initiators;
  for (int i = 0; i < 91; ++i) targets.emplace_back(device);
  for (int i = 0; i < 90; ++i) initiators.emplace_back(device);
  const Destination first = targets.front().destination();
  const auto add_one = [](Initiator& initiator, const Destination& to) {
    initiator.run(IBV_WR_ATOMIC_FETCH_AND_ADD, to);
  };
  // These are one connection short of the limit. Only its first request comes to each as a packet.
  Initiator busy(device);
  for (Initiator& initiator : initiators) {
    busy.run(IBV_WR_RDMA_WRITE, first);
    for (const Target& target : targets) {
      add_one(initiator, target.destination());
      initiator.run(IBV_WR_RDMA_WRITE, target.destination());
      if (&target != &targets.back()) initiator.run(IBV_WR_RDMA_WRITE, target.destination());
    }
  }

  // One too many connects while the reply to a long READ is leaving.
  Initiator reader(device);
  Initiator last(device);
  reader.add(IBV_WR_RDMA_READ, first, 0, kCounterAt);
  last.add(IBV_WR_RDMA_WRITE, first, 0, 8);
  {
    const Pause pause(daemon_pid());
    reader.submit();
    last.submit();
  }
  reader.collect();
  last.collect();

  // A request on a standing connection needs no daemon.
  {
    const Pause pause(daemon_pid());
    busy.run(IBV_WR_RDMA_WRITE, first);
    EXPECT_FALSE(pause.is_over()) << "the busy connection was dropped";
  }
  // These drop connections to the last target, in which the initiators still believe.
  for (const Target& target : targets) add_one(last, target.destination());
  for (Initiator& initiator : initiators) add_one(initiator, targets.back().destination());
  for (const Target& target : targets)
    EXPECT_EQ(target.word(kCounterAt),
              initiators.size() * (&target == &targets.back() ? 2 : 1) + 1);
}

}  // namespace
}  // namespace uhca::test
