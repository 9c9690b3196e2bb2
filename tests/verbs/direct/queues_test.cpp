// Ordinary queues whose rings the program has been given by mlx5dv_init_obj.
#include <random>

#include "tests/support/holdings.h"
#include "tests/support/peer.h"
#include "tests/verbs/direct/by_hand.h"

namespace uhca::test {
namespace {

class Direct : public Verbs {
 protected:
  static HandSq sq_of(ibv_qp* qp) {
    mlx5dv_qp out{};
    mlx5dv_obj object{.qp = {qp, &out}};
    must(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP));
    return {qp->qp_num, static_cast<u8*>(out.sq.buf), out.sq.wqe_cnt, out.dbrec, out.bf.reg};
  }

  static HandCq cq_of(ibv_cq* cq) {
    HandCq made;
    mlx5dv_obj object{.cq = {cq, &made.cq}};
    must(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ));
    return made;
  }

  static u8* write_to_peer(HandSq& sq, const Pair& ends, const Data& bytes) {
    return sq.write(MLX5_OPCODE_RDMA_WRITE,
                    {remote_at(ends.b.memory), pointer_to(ends.a.memory.put(0, bytes))});
  }

  // The first `header` bytes, at most 12, are inline.
  static u8* write_with_header(HandSq& sq, const Pair& ends, const Data& bytes, u32 header) {
    const ibv_sge rest = ends.a.memory.put(0, Data(bytes.begin() + header, bytes.end()));
    u8* wqe = sq.write(
        MLX5_OPCODE_RDMA_WRITE,
        {remote_at(ends.b.memory), {u64{MLX5_INLINE_SEG | header} << 32, 0}, pointer_to(rest)});
    std::copy_n(bytes.begin(), header, wqe + 2 * sizeof(Segment) + sizeof(u32));
    return wqe;
  }

  // Runs a case of this program under `uhca run OPTION`, and returns all that was printed.
  static std::string rerun(const std::string& option, const std::string& name) {
    const std::string command = "\"$UHCA\" run " + option + " -- /proc/" +
                                std::to_string(getpid()) + "/exe --gtest_filter=" + name +
                                " 2>&1 || true";
    return uhca({"run", "--", "sh", "-c", command.c_str()});
  }
};

TEST_F(Direct, AWqeIsRungByAPlainStoreForSeveralLapsOfItsRing) {
  const Pair ends = pair();
  HandSq sq = sq_of(ends.a.qp);
  HandCq cq = cq_of(ends.a.sends());
  for (u32 i = 0; i < 2 * std::max(sq.blocks, cq.cq.cqe_cnt) + 3; ++i) {
    const Data bytes = pattern(1 + i * 29 % 5000, i);
    write_to_peer(sq, ends, bytes);
    sq.ring_doorbell();
    const mlx5_cqe64 cqe = cq.take();
    ASSERT_EQ(cqe.op_own >> 4, MLX5_CQE_REQ);
    ASSERT_EQ(big_endian(cqe.wqe_counter), i);
    ASSERT_EQ(ends.b.memory.read(0, bytes.size()), bytes);
  }
}

// UCX sends its header and the user's bytes in this way.
TEST_F(Direct, InlineBytesAreFollowedByAGatherList) {
  const Pair ends = pair();
  HandSq sq = sq_of(ends.a.qp);
  HandCq cq = cq_of(ends.a.sends());
  for (const u32 header : {0, 1, 7, 12}) {
    for (const u32 rest : {1, 100, 9000}) {
      const Data bytes = pattern(header + rest, header + rest);
      write_with_header(sq, ends, bytes, header);
      sq.ring_doorbell();
      ASSERT_EQ(cq.outcome(), 0);
      ASSERT_EQ(ends.b.memory.read(0, bytes.size()), bytes);
    }
  }
}

TEST_F(Direct, ADoorbellThatAnotherCoversIsNotLost) {
  const std::array pairs{pair(), pair()};
  std::array queues{sq_of(pairs[0].a.qp), sq_of(pairs[1].a.qp)};
  ASSERT_EQ(queues[0].doorbell, queues[1].doorbell);
  for (u32 i = 0; i < 2; ++i) write_to_peer(queues[i], pairs[i], pattern(100, i));
  queues[0].announce();  // The card never sees this queue's store.
  queues[1].ring_doorbell();
  for (u32 i = 0; i < 2; ++i) {
    EXPECT_EQ(cq_of(pairs[i].a.sends()).outcome(), 0);
    EXPECT_EQ(pairs[i].b.memory.read(0, 100), pattern(100, i));
  }
}

TEST_F(Direct, ADatagramWithACompactAddressFillsAReceiveThatWasPostedByHand) {
  ibv_srq* shared = srq();
  const Pair ends = pair({.type = IBV_QPT_UD}, {.type = IBV_QPT_UD, .srq = shared});
  mlx5dv_srq ring{};
  mlx5dv_ah address{};
  mlx5dv_obj objects{.srq = {shared, &ring}, .ah = {ah(own_address()), &address}};
  must(mlx5dv_init_obj(&objects, MLX5DV_OBJ_SRQ | MLX5DV_OBJ_AH));
  EXPECT_EQ(big_endian(address.av->rlid), port_.lid);
  HandSq sq = sq_of(ends.a.qp);
  HandCq receives = cq_of(ends.b.receives());

  for (u32 posted = 1; posted <= 3; ++posted) {
    u8* wqe = static_cast<u8*>(ring.buf) + size_t{ring.head} * ring.stride;
    write_segments(wqe + sizeof(Segment), {pointer_to(ends.b.memory.sge(0, 1000))});
    std::atomic_ref(*ring.dbrec).store(big_endian(posted));
    sq.write(MLX5_OPCODE_SEND, {{u64{kQkey} << 32, u64{ends.b.qp->qp_num} << 32 | port_.lid},
                                pointer_to(ends.a.memory.put(0, pattern(300, posted)))});
    sq.ring_doorbell();
    const mlx5_cqe64 cqe = receives.take();
    EXPECT_EQ(big_endian(cqe.byte_cnt), kGrhBytes + 300);
    EXPECT_EQ(big_endian(cqe.wqe_counter), ring.head);
    EXPECT_EQ(ends.b.memory.read(kGrhBytes, 300), pattern(300, posted));
    ring.head = load_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index));
  }
}

TEST_F(Direct, DeviceMemoryIsMapped) {
  ibv_alloc_dm_attr attr{.length = 128};
  own(ibv_alloc_dm(context_, &attr), ibv_free_dm);  // The next one does not start a page.
  ibv_dm* memory = own(ibv_alloc_dm(context_, &attr), ibv_free_dm);
  mlx5dv_dm out{};
  mlx5dv_obj object{.dm = {memory, &out}};
  must(mlx5dv_init_obj(&object, MLX5DV_OBJ_DM));
  ASSERT_EQ(out.length, 128U);
  fill({static_cast<u8*>(out.buf), out.length}, 3);
  Data copy(128);
  must(ibv_memcpy_from_dm(copy.data(), memory, 0, copy.size()));
  EXPECT_EQ(copy, pattern(128, 3));
}

TEST_F(Direct, ACqIsArmedByAPlainStoreForOneEvent) {
  ibv_comp_channel* channel = own(ibv_create_comp_channel(context_), ibv_destroy_comp_channel);
  const Pair ends = pair({.send_cq = cq(16, channel)}, QpSpec{});
  HandSq sq = sq_of(ends.a.qp);
  HandCq completions = cq_of(ends.a.sends());
  const auto complete_one = [&] {
    write_to_peer(sq, ends, {1});
    sq.ring_doorbell();
    EXPECT_EQ(completions.outcome(), 0);
  };
  for (u32 events = 0; events < 5; ++events) {
    complete_one();
    completions.arm(events);
    ASSERT_FALSE(is_readable(channel->fd, kQuiet));
    complete_one();
    ASSERT_TRUE(is_readable(channel->fd));
    ibv_cq* signalled = nullptr;
    void* cookie = nullptr;
    must(ibv_get_cq_event(channel, &signalled, &cookie));
    ibv_ack_cq_events(signalled, 1);
    EXPECT_EQ(signalled, ends.a.sends());
  }
}

TEST_F(Direct, CqesOf128BytesAreReadByBothKindsOfPoll) {
  ibv_cq_init_attr_ex attr{.cqe = 7, .wc_flags = IBV_WC_STANDARD_FLAGS};
  mlx5dv_cq_init_attr wide{.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = 96};
  EXPECT_EQ(mlx5dv_create_cq(context_, &attr, &wide), nullptr);
  wide.cqe_size = 128;
  ibv_cq_ex* extended = mlx5dv_create_cq(context_, &attr, &wide);
  ibv_cq* receives = own(ibv_cq_ex_to_cq(extended), ibv_destroy_cq);
  const Pair ends = pair({}, {.recv_cq = receives});
  // These sizes lie on both sides of what fits in a CQE.
  for (u32 size = 1; size < 140; size += 3) {
    must(receive(ends.b.qp, {ends.b.memory.sge(0, 200)}, size));
    run(ends.a, Request(IBV_WR_SEND, {ends.a.memory.put(0, pattern(size, size))}));
    ibv_wc wc{};
    if (size % 2 == 0) {
      wc = await_success(receives);
    } else {
      ibv_poll_cq_attr none{};
      ASSERT_TRUE(eventually([&] { return ibv_start_poll(extended, &none) == 0; }));
      wc = {.wr_id = extended->wr_id, .byte_len = ibv_wc_read_byte_len(extended)};
      EXPECT_EQ(ibv_next_poll(extended), ENOENT);
      ibv_end_poll(extended);
    }
    ASSERT_EQ(std::pair(wc.wr_id, wc.byte_len), std::pair(u64{size}, size));
    ASSERT_EQ(ends.b.memory.read(0, size), pattern(size, size));
  }
  EXPECT_EQ(cq_of(receives).cq.cqe_size, 128U);
}

TEST_F(Direct, ARawWqeTakesItsPlaceInABatch) {
  ibv_qp_init_attr_ex attr{.send_cq = cq(),
                           .recv_cq = cq(),
                           .cap = {4, 1, 1, 1},
                           .qp_type = IBV_QPT_RC,
                           .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                           .pd = pd_,
                           .send_ops_flags = IBV_QP_EX_WITH_RDMA_READ};
  mlx5dv_qp_init_attr direct{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                             .send_ops_flags = MLX5DV_QP_EX_WITH_RAW_WQE};
  const Pair ends{{own(mlx5dv_create_qp(context_, &attr, &direct), ibv_destroy_qp), {}, buffer()},
                  side()};
  connect(ends.a.qp, ends.b.qp->qp_num);
  connect(ends.b.qp, ends.a.qp->qp_num);
  ibv_qp_ex* batch = ibv_qp_to_qp_ex(ends.a.qp);
  HandSq draft{ends.a.qp->qp_num, allocate(kPageSize), 1};
  for (u64 lap = 0; lap < 9; ++lap) {
    ibv_wr_start(batch);
    batch->wr_id = 100 + lap;
    mlx5dv_wr_raw_wqe(mlx5dv_qp_ex_from_ibv_qp_ex(batch),
                      lap % 2 == 0 ? write_to_peer(draft, ends, pattern(99, lap))
                                   : write_with_header(draft, ends, pattern(99, lap), lap));
    batch->wr_id = lap;
    batch->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_read(batch, ends.b.memory.mr->rkey, ends.b.memory.address());
    ibv_wr_set_sge(batch, ends.a.memory.mr->lkey, ends.a.memory.address(200), 99);
    must(ibv_wr_complete(batch));
    const ibv_wc wc = await_success(ends.a.sends());
    EXPECT_EQ(std::pair(wc.wr_id, static_cast<int>(wc.opcode)),
              std::pair(100 + lap, static_cast<int>(MLX5DV_WC_RAW_WQE)));
    EXPECT_EQ(await_success(ends.a.sends()).wr_id, lap);
    EXPECT_EQ(ends.a.memory.read(200, 99), pattern(99, lap));
  }
}

// Most of these WQEs keep the index and the QP's number, so that the card reads on.
TEST_F(Direct, AWqeOfRandomBytesFailsAndTheRestAreFlushed) {
  std::mt19937 random(setting("UHCA_TEST_SEED", 1));
  for (u32 trial = 0; trial < 48; ++trial) {
    SCOPED_TRACE(trial);
    const Pair ends = pair();
    HandSq sq = sq_of(ends.a.qp);
    HandCq cq = cq_of(ends.a.sends());
    u8* wqe = write_to_peer(sq, ends, {1});
    std::generate(wqe + (trial % 4 == 0 ? 0 : 8), wqe + MLX5_SEND_WQE_BB, std::ref(random));
    if (trial % 4 == 1) wqe[3] = std::array{MLX5_OPCODE_UMR, MLX5_OPCODE_ATOMIC_CS}[random() % 2];
    if (trial % 4 == 2) wqe[7] = 17 + random() % 47;  // This is more than the record announces.
    sq.write(MLX5_OPCODE_NOP, {})[7] = 0;
    write_to_peer(sq, ends, {1});
    if (trial % 4 == 0) wqe[7] &= 0xc3;
    sq.ring_doorbell();
    EXPECT_NE(cq.outcome(), 0);
    EXPECT_EQ(cq.outcome(), MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    EXPECT_EQ(big_endian(cq.take().wqe_counter), 2);
    EXPECT_EQ(ends.b.memory.read(0, ends.b.memory.size), Data(ends.b.memory.size));
  }
}

TEST_F(Direct, AWqeThatIsAnnouncedOnlyInPartFails) {
  const Pair ends = pair();
  HandSq sq = sq_of(ends.a.qp);
  HandCq cq = cq_of(ends.a.sends());
  sq.write(MLX5_OPCODE_RDMA_WRITE,
           {remote_at(ends.b.memory), {u64{MLX5_INLINE_SEG | 40} << 32, 1}, {1, 1}, {1, 1}});
  sq.ring_doorbell();
  EXPECT_EQ(cq.outcome(), MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  EXPECT_EQ(ends.b.memory.read(0, 40), Data(40));
}

TEST_F(Direct, AWqeOfRandomBytesIsExplained) {
  const std::string output = rerun("--explain", "Direct.AWqeOfRandomBytesFails*");
  for (const char* words : {"PASSED  ] 1", "the WQE is malformed", "names no registered memory"})
    EXPECT_TRUE(output.contains(words)) << output;
}

TEST_F(Direct, AContextThatMlx5dvOpensHasReceiveRingsOfTheSizeAskedFor) {
  mlx5dv_context_attr flags{};
  ibv_context* context = own(mlx5dv_open_device(context_->device, &flags), ibv_close_device);
  ibv_cq* completions = own(ibv_create_cq(context, 16, nullptr, nullptr, 0), ibv_destroy_cq);
  ibv_qp_init_attr attr{
      .send_cq = completions, .recv_cq = completions, .cap = {1, 16, 1, 1}, .qp_type = IBV_QPT_RC};
  ibv_pd* domain = own(ibv_alloc_pd(context), ibv_dealloc_pd);
  mlx5dv_qp out{};
  mlx5dv_obj object{.qp = {own(ibv_create_qp(domain, &attr), ibv_destroy_qp), &out}};
  must(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP));
  EXPECT_EQ(out.rq.wqe_cnt, 16U);
}

TEST_F(Direct, IsSupportedUnlessTheProcessIsStrict) {
  const bool strict = getenv("UHCA_STRICT") != nullptr;
  EXPECT_EQ(mlx5dv_is_supported(context_->device), !strict);
  if (!strict) {
    const std::string output = rerun("--strict", "Direct.IsSupported*");
    EXPECT_TRUE(output.contains("PASSED  ] 1")) << output;
    return;
  }
  mlx5dv_pd out{};
  mlx5dv_obj object{.pd = {pd_, &out}};
  EXPECT_EQ(mlx5dv_init_obj(&object, MLX5DV_OBJ_PD), EOPNOTSUPP);
}

// A busy machine only makes the daemon wake less often.
TEST_F(Direct, TheDaemonHardlyWakesForAnIdleQueueAndNotAtAllOnceItHasGone) {
  const pid_t daemon = daemon_pid();
  const auto wakes_in_half_a_second = [&] {
    const auto wakes = [&] { return std::stoi(status_field(daemon, "voluntary_ctxt_switches:")); };
    usleep(250'000);
    const int before = wakes();
    usleep(500'000);
    return wakes() - before;
  };
  const Side idle = side();
  sq_of(idle.qp).ring_doorbell();
  cq_of(idle.sends());
  const int watching = wakes_in_half_a_second();
  EXPECT_GT(watching, 0);
  EXPECT_LT(watching, 150);
  ibv_cq* completions = idle.sends();
  must(destroy(idle.qp));
  must(destroy(completions));
  EXPECT_LT(wakes_in_half_a_second(), 15);
}

}  // namespace
}  // namespace uhca::test
