// Raw packet QPs between the hosts of a software fabric, and what only uhca's driver promises.
#include <csignal>

#include "tests/support/holdings.h"
#include "tests/support/peer.h"
#include "tests/verbs/raw/rig.h"

namespace uhca::test {
namespace {

constexpr Mac kStrangeMac{0x02, 0x01, 0x02, 0x03, 0x04, 0x05};

// The first GID is the link-local address that the MAC gives.
Mac own_mac(const Station& station) {
  ibv_gid gid{};
  must(ibv_query_gid(station.context(), 1, 0, &gid));
  return {static_cast<u8>(gid.raw[8] ^ 2),
          gid.raw[9],
          gid.raw[10],
          gid.raw[13],
          gid.raw[14],
          gid.raw[15]};
}

// Firmware may keep the pages that it has asked for.
std::map<std::string, u64> objects_held() {
  std::map<std::string, u64> counts = count_objects();
  std::erase_if(counts, [](const auto& count) { return count.first.ends_with("firmware_pages"); });
  return counts;
}

// Sends a frame to each MAC that it is told, until that is all zeros.
void send_on_request(Channel& test) {
  const Station station;
  for (Mac to; (to = test.receive<Mac>()) != Mac{};) station.send(Packet{.to = to});
}

TEST(RawHosts, ReceiveUnicastForTheirOwnMacAndForAnother) {
  const Station station;
  station.listen();
  Peer peer(send_on_request);
  for (const Mac& mac : {own_mac(station), kStrangeMac}) {
    const auto flow = station.steer(Rule().to(mac));
    peer.send(mac);
    ibv_wc wc{};
    EXPECT_EQ(station.next(&wc), Packet{.to = mac}.bytes());
    EXPECT_EQ(wc.qp_num, station.qp()->qp_num);
  }
  peer.send(Mac{});
  EXPECT_TRUE(peer.finish());
}

TEST(RawHosts, KeepTheirOwnFramesFromDefaultRules) {
  const Station station;
  station.listen();
  Peer peer(send_on_request);
  auto flow = station.steer({{.type = IBV_FLOW_ATTR_ALL_DEFAULT, .port = 1}});
  for (const Mac& mac : {own_mac(station), Mac{255, 255, 255, 255, 255, 255}, kStrangeMac})
    peer.send(mac);
  EXPECT_EQ(station.next(), Packet{.to = kStrangeMac}.bytes());

  flow = station.steer({{.type = IBV_FLOW_ATTR_MC_DEFAULT, .port = 1}});
  for (const Mac& mac : {kStrangeMac, kGroupMac, Mac{}}) peer.send(mac);
  EXPECT_EQ(station.next(), Packet{}.bytes());
  EXPECT_TRUE(peer.finish());
}

TEST(RawHosts, LeaveNothingBehindWhenKilled) {
  const Station sender;
  const Station heir;
  heir.listen();
  const auto inherited = heir.steer(Rule{{.priority = 5, .port = 1}}.udp_port(2000));
  const auto before = objects_held();
  {
    Peer victim(
        [](Channel& test) {
          const Station station;
          station.listen();
          const auto taken = station.steer(Rule().udp_port(2000));
          const auto shared = station.steer(Rule{{.priority = 5, .port = 1}}.udp_port(2000));
          const auto rest = station.steer({{.type = IBV_FLOW_ATTR_ALL_DEFAULT, .port = 1}});
          test.meet();
          test.send(station.next() == Packet{}.bytes());
          test.meet();
        },
        "host0");
    victim.meet();
    sender.send(Packet{});
    EXPECT_TRUE(victim.receive<bool>());
    EXPECT_NE(objects_held(), before);
    kill(victim.pid(), SIGKILL);
  }
  EXPECT_TRUE(eventually([&] { return objects_held() == before; }));
  sender.send(Packet{.seed = 2});
  EXPECT_EQ(heir.next(), Packet{.seed = 2}.bytes());
}

// Each queue fails when its completion finds the CQ full.
TEST(RawHosts, TellTheQpOfEitherQueuesFailure) {
  for (const bool receives : {false, true}) {
    const Station sender;
    const Station receiver;
    const Station& failing = receives ? receiver : sender;
    must(ibv_resize_cq(receives ? receiver.qp()->recv_cq : sender.qp()->send_cq, 1));
    const auto flow = receiver.steer(Rule().to(kGroupMac));
    receiver.listen();
    const ibv_sge frame = sender.put(Packet{}.bytes());
    for (u32 count = 0; count < Station::kDepth; ++count) post(sender.qp(), {.local = frame});
    ibv_async_event event{};
    while ((event = next_event(failing.context())).event_type != IBV_EVENT_QP_FATAL) {
    }
    EXPECT_EQ(event.element.qp, failing.qp());
    EXPECT_EQ(query(failing.qp()).qp_state, receives ? IBV_QPS_ERR : IBV_QPS_SQE);
  }
}

TEST(RawHosts, RefuseWhatIsNotSupported) {
  const Station station;
  const auto refusal = [&](const Rule& rule) { return station.try_steer(rule) ? 0 : errno; };
  EXPECT_EQ(refusal({{.type = IBV_FLOW_ATTR_SNIFFER, .port = 1}}), EOPNOTSUPP);
  EXPECT_EQ(refusal({{.port = 1, .flags = IBV_FLOW_ATTR_FLAGS_EGRESS}}), EOPNOTSUPP);
  EXPECT_EQ(refusal(Rule().with(IBV_FLOW_SPEC_ACTION_TAG, ibv_flow_spec_action_tag{})), EOPNOTSUPP);
  EXPECT_EQ(refusal(Rule().with(IBV_FLOW_SPEC_IPV6, ibv_flow_spec_ipv4{})), EINVAL);
  EXPECT_EQ(try_post(station.qp(), {IBV_WR_RDMA_WRITE, station.put(Packet{}.bytes())}), EINVAL);
  ibv_qp_attr slow{.rate_limit = 1000};
  EXPECT_EQ(ibv_modify_qp(station.qp(), &slow, IBV_QP_RATE_LIMIT), EOPNOTSUPP);
  const Station talker({.max_send_wr = 1});
  EXPECT_EQ(talker.try_steer(Rule()), nullptr);
  EXPECT_EQ(errno, EINVAL);
}

// stock/raw_test.py runs the rest one at a time, and judges them from outside.
TEST(RawPuppet, HoldsQps) {
  const Station both;
  const Station listener({.max_recv_wr = Station::kDepth, .max_recv_sge = 1});
  const auto flow = both.steer(Rule().udp_port(9));
  both.listen();
  both.send(Packet{});
  must(move_to(listener.qp(), IBV_QPS_ERR));
  std::cout << "holding " << both.qp()->qp_num << " " << listener.qp()->qp_num << '\n'
            << std::flush;
  EXPECT_EQ(std::cin.get(), EOF);
}

TEST(RawPuppet, ChangesAFrameThatIsPosted) {
  Station station;
  const auto flow = station.steer(Rule().udp_port(9));
  EXPECT_EQ(station.destroy_qp(), EBUSY);  // The inspector must go on watching the QP.
  post(station.qp(), {.local = station.put(Packet{.seed = 1}.bytes()), .id = 7});
  station.put(Packet{.seed = 2}.bytes());
  await_success(station.qp()->send_cq);
}

}  // namespace
}  // namespace uhca::test
