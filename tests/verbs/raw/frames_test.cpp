// Sending and receiving on raw packet QPs, between two contexts of one Ethernet device.
#include <cstring>

#include "tests/verbs/raw/rig.h"

namespace uhca::test {
namespace {

class Frames : public testing::Test {
 protected:
  // Cuts a frame at these offsets, and gives each piece a place of its own.
  std::vector<ibv_sge> pieces(const Data& frame, std::vector<u32> cuts) const {
    std::vector<ibv_sge> list;
    cuts.push_back(frame.size());
    for (u32 start = 0; const u32 end : cuts) {
      list.push_back(sender_.put({frame.begin() + start, frame.begin() + end}, list.size()));
      start = end;
    }
    return list;
  }

  Station sender_;
  Station receiver_;
  Owned<ibv_flow> flow_ = receiver_.steer(Rule().to(kGroupMac));
};

u16 internet_sum(ConstBytes bytes, u32 sum = 0) {
  for (size_t at = 0; at < bytes.size(); at += 2) sum += load_be<u16>(&bytes[at]);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return sum;
}

TEST_F(Frames, ArriveWholeAtEveryLengthAndPlaceInTheRing) {
  receiver_.listen();
  for (u32 length = 60; length <= 1514; length += length < 260 ? 1 : 57) {
    const Data frame = Packet{.length = length, .seed = length}.bytes();
    sender_.send(frame, length <= 256 && length % 3 != 0 ? IBV_SEND_INLINE : 0);
    ASSERT_EQ(receiver_.next(), frame) << length;
  }
  const Packet tagged{.tag = 0x6005};
  sender_.send(tagged);
  EXPECT_EQ(receiver_.next(), tagged.bytes());
}

TEST_F(Frames, AreGatheredAndScattered) {
  u64 seed = 0;
  for (const unsigned inlined : {0U, unsigned{IBV_SEND_INLINE}}) {
    for (const auto& cuts : {std::vector<u32>{6, 12, 14}, {18}, {17, 19}, {20, 20, 199}}) {
      const Data frame = Packet{.length = 200, .seed = ++seed}.bytes();
      ibv_sge head = receiver_.slot(0);
      head.length = 33;
      must(receive(receiver_.qp(), {head, receiver_.slot(1)}, seed));
      std::vector<ibv_sge> list = pieces(frame, cuts);
      post(sender_.qp(), {.id = seed, .flags = IBV_SEND_SIGNALED | inlined}, list);
      const ibv_wc sent = await_success(sender_.qp()->send_cq);
      EXPECT_EQ(std::tuple(sent.wr_id, sent.opcode, sent.qp_num),
                std::tuple(seed, IBV_WC_SEND, sender_.qp()->qp_num));
      const ibv_wc received = await_success(receiver_.qp()->recv_cq);
      EXPECT_EQ(std::tuple(received.wr_id, received.byte_len), std::tuple(seed, 200U));
      Data joined(frame.size());
      std::memcpy(joined.data(), reinterpret_cast<u8*>(head.addr), 33);
      std::memcpy(&joined[33], reinterpret_cast<u8*>(receiver_.slot(1).addr), 200 - 33);
      EXPECT_EQ(joined, frame);
    }
  }
}

TEST_F(Frames, ArePostedInBatches) {
  receiver_.listen();
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(sender_.qp());
  for (u32 round = 0; round < 12; ++round) {
    std::array<Data, 4> frames;
    for (u32 index = 0; Data & frame : frames)
      frame = Packet{.length = 60 + 17 * round, .seed = 4 * round + index++}.bytes();
    const ibv_sge whole = sender_.put(frames[0], 8);
    const std::vector<ibv_sge> list = pieces(frames[1], {5, 30});
    const std::array<ibv_data_buf, 2> buffers{
        {{frames[3].data(), 9}, {&frames[3][9], frames[3].size() - 9}}};
    ibv_wr_start(qp);
    qp->wr_flags = 0;
    ibv_wr_send(qp);
    ibv_wr_set_sge(qp, whole.lkey, whole.addr, whole.length);
    ibv_wr_send(qp);
    ibv_wr_set_sge_list(qp, list.size(), list.data());
    ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, frames[2].data(), frames[2].size());
    qp->wr_flags = IBV_SEND_SIGNALED;
    qp->wr_id = round;
    ibv_wr_send(qp);
    ibv_wr_set_inline_data_list(qp, buffers.size(), buffers.data());
    must(ibv_wr_complete(qp));
    EXPECT_EQ(await_success(sender_.qp()->send_cq).wr_id, round);
    for (const Data& frame : frames) ASSERT_EQ(receiver_.next(), frame);
  }
}

TEST_F(Frames, GetTheirChecksumsAndHaveThemChecked) {
  ibv_device_attr_ex device{};
  must(ibv_query_device_ex(sender_.context(), nullptr, &device));
  ASSERT_NE(device.orig_attr.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM, 0U);
  ASSERT_NE(device.raw_packet_caps & IBV_RAW_PACKET_CAP_IP_CSUM, 0U);
  receiver_.listen();
  const Data bare = Packet{}.bytes();
  ibv_wc wc{};
  sender_.send(bare);
  EXPECT_EQ(receiver_.next(&wc), bare);
  EXPECT_EQ(wc.wc_flags & IBV_WC_IP_CSUM_OK, 0U);

  sender_.send(bare, IBV_SEND_IP_CSUM);
  const Data filled = receiver_.next(&wc);
  EXPECT_NE(wc.wc_flags & IBV_WC_IP_CSUM_OK, 0U);
  const ConstBytes ip = ConstBytes(filled).subspan(14);
  EXPECT_EQ(internet_sum(ip.first(20)), 0xffff);
  EXPECT_EQ(internet_sum(ip.subspan(12), IPPROTO_UDP + ip.size() - 20), 0xffff);
}

TEST_F(Frames, DoNotComeBackToTheirOwnContext) {
  const auto own = sender_.steer(Rule().to(kGroupMac));
  sender_.listen();
  receiver_.listen();
  sender_.send(Packet{});
  EXPECT_EQ(receiver_.next(), Packet{}.bytes());
  EXPECT_TRUE(sender_.hears_nothing());
}

TEST_F(Frames, NeedOnlyOneQueueAtEachEnd) {
  const Station talker({.max_send_wr = 1, .max_send_sge = 1});
  const Station listener({.max_recv_wr = Station::kDepth, .max_recv_sge = 1});
  const auto flow = listener.steer(Rule().to(kGroupMac));
  listener.listen();
  talker.send(Packet{});
  EXPECT_EQ(listener.next(), Packet{}.bytes());
  EXPECT_EQ(query(listener.qp()).qp_state, IBV_QPS_RTS);
}

TEST_F(Frames, WaitForRtr) {
  must(move_to(receiver_.qp(), IBV_QPS_RESET));
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 1};
  EXPECT_EQ(ibv_modify_qp(receiver_.qp(), &attr, IBV_QP_STATE), EINVAL);
  EXPECT_EQ(ibv_modify_qp(receiver_.qp(), &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_QKEY), EINVAL);
  must(ibv_modify_qp(receiver_.qp(), &attr, IBV_QP_STATE | IBV_QP_PORT));
  EXPECT_EQ(query(receiver_.qp()).qp_state, IBV_QPS_INIT);
  receiver_.listen();
  sender_.send(Packet{.seed = 1});
  EXPECT_TRUE(receiver_.hears_nothing());
  must(move_to(receiver_.qp(), IBV_QPS_RTR));
  sender_.send(Packet{.seed = 2});
  EXPECT_EQ(receiver_.next(), Packet{.seed = 2}.bytes());
}

TEST_F(Frames, AreFlushedInErrorAndFlowAgainAfterAReset) {
  receiver_.listen();
  must(move_to(receiver_.qp(), IBV_QPS_ERR));
  EXPECT_EQ(query(receiver_.qp()).qp_state, IBV_QPS_ERR);
  for (u64 id = 0; id < Station::kDepth / 2; ++id) {
    EXPECT_EQ(await_status(receiver_.qp()->recv_cq, IBV_WC_WR_FLUSH_ERR).wr_id, id);
  }
  post(receiver_.qp(), {.local = receiver_.put(Packet{}.bytes()), .id = 77});
  EXPECT_EQ(await_status(receiver_.qp()->send_cq, IBV_WC_WR_FLUSH_ERR).wr_id, 77U);

  // The reset drops the flushes that were not polled, and keeps the flow.
  must(move_to(receiver_.qp(), IBV_QPS_RESET));
  receiver_.start();
  receiver_.listen();
  sender_.send(Packet{});
  EXPECT_EQ(receiver_.next(), Packet{}.bytes());
}

TEST_F(Frames, WithABadKeyStopOnlyTheSendQueue) {
  const auto flow = sender_.steer(Rule().to(kGroupMac));
  sender_.listen();
  ibv_sge bad = sender_.put(Packet{.length = 300}.bytes());
  bad.lkey ^= 0x55;
  post(sender_.qp(), {.local = bad, .id = 1});
  post(sender_.qp(), {.local = sender_.put(Packet{}.bytes(), 1), .id = 2});
  EXPECT_EQ(await_status(sender_.qp()->send_cq, IBV_WC_LOC_PROT_ERR).wr_id, 1U);
  EXPECT_EQ(await_status(sender_.qp()->send_cq, IBV_WC_WR_FLUSH_ERR).wr_id, 2U);
  EXPECT_EQ(query(sender_.qp()).qp_state, IBV_QPS_SQE);
  receiver_.send(Packet{.seed = 3});
  EXPECT_EQ(sender_.next(), Packet{.seed = 3}.bytes());

  must(move_to(sender_.qp(), IBV_QPS_RESET));
  sender_.start();
  receiver_.listen();
  sender_.send(Packet{.seed = 4});
  EXPECT_EQ(receiver_.next(), Packet{.seed = 4}.bytes());
}

TEST_F(Frames, ThatAreTooLongFailTheirReceive) {
  ibv_sge small = receiver_.slot(0);
  small.length = 99;
  post_receive(receiver_.qp(), small, 5);
  sender_.send(Packet{.length = 100});
  EXPECT_EQ(await_status(receiver_.qp()->recv_cq, IBV_WC_LOC_LEN_ERR).wr_id, 5U);
}

TEST_F(Frames, ThatAreNotValidAreRefused) {
  EXPECT_EQ(try_post(sender_.qp(), {.local = sender_.put(pattern(1000)), .flags = IBV_SEND_INLINE}),
            ENOMEM);
  std::vector<ibv_sge> many(40, sender_.put(pattern(20)));
  EXPECT_EQ(try_post(sender_.qp(), {}, many), ENOMEM);
  ibv_send_wr empty{.opcode = IBV_WR_SEND};
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(sender_.qp(), &empty, &bad), EINVAL);
  EXPECT_EQ(bad, &empty);

  ibv_qp_init_attr no_queues{.send_cq = sender_.qp()->send_cq,
                             .recv_cq = sender_.qp()->recv_cq,
                             .qp_type = IBV_QPT_RAW_PACKET};
  EXPECT_EQ(ibv_create_qp(sender_.qp()->pd, &no_queues), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

}  // namespace
}  // namespace uhca::test
