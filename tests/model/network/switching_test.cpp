#include "base/byte_order.h"
#include "model/network/reach.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using ib::PortInfo;

class Switching : public FabricRig {
 protected:
  void SetUp() override { build_managed(fat_tree(4, 2)); }

  void route(std::string_view a_switch, Lid to, u8 exit) {
    ASSERT_EQ(set(a_switch, UMAD_SM_ATTR_LINEAR_FT, 0, [&](Bytes block) { block[raw(to)] = exit; }),
              0U);
  }

  // Whether a packet arrives, which a trace must foretell.
  bool arrives(std::string_view from, std::string_view to, u16 pkey = 0xffff, u8 sl = 0) {
    auto& arrived = adapter(to).packets;
    arrived.clear();
    Packet packet = datagram(from, to);
    packet.pkey = pkey;
    packet.sl = sl;
    fabric->transmit(port(from), packet);
    settle();
    EXPECT_EQ(trace(from, to, pkey, sl).clean, !arrived.empty());
    return !arrived.empty();
  }
};

TEST_F(Switching, NothingArrivesBeforeASubnetManagerHasRun) {
  build(default_topology());
  EXPECT_EQ(fabric->status(port("host0")).state, ib::PortState::kInit);
  EXPECT_EQ(bring_up(fabric->subnet(), NodeId{0}).total, 4U);
  EXPECT_EQ(bring_up(fabric->subnet(), NodeId{0}).active, 0U);
  EXPECT_FALSE(arrives("host0", "host1"));
}

TEST_F(Switching, StaticRoutesAreShortestAndJoinEveryPair) {
  build_managed(fat_tree(4, 3));
  EXPECT_TRUE(bring_up(fabric->subnet(), NodeId{0}).done());
  for (u32 from = 0; from < 16; ++from) {
    for (u32 to = 0; to < 16; ++to) {
      const Path path = trace(fmt::format("host{}", from), fmt::format("host{}", to));
      EXPECT_TRUE(path.clean) << path.obstacle;
      EXPECT_EQ(path.destination, (PortId{NodeId{to}, 1}));
      EXPECT_EQ(path.exits.size(), from == to           ? 0U
                                   : from / 2 == to / 2 ? 2
                                   : from / 4 == to / 4 ? 4
                                                        : 6);
    }
  }
}

TEST_F(Switching, HostsNeedNoSwitch) {
  build_managed(parse_topology("Hca 2 \"a\"\n[2] \"b\"[1]\nHca 1 \"b\"", "f"));
  EXPECT_TRUE(arrives("a:2", "b"));
  EXPECT_EQ(fabric->status(port("a:1")).state, ib::PortState::kDown);
  EXPECT_EQ(bring_up(fabric->subnet(), NodeId{0}).total, 2U);
}

TEST_F(Switching, PacketsAndAccountsCountOnTheSamePorts) {
  ASSERT_TRUE(arrives("host0", "host7"));
  const Path path = trace("host0", "host7");
  fabric->account(path, {10, 1000});
  for (u32 index = 0; index < fabric->topology().nodes.size(); ++index) {
    for (u8 number = 1; number <= fabric->topology().nodes[index].port_count(); ++number) {
      const PortId id{NodeId{index}, number};
      const u64 on_path = std::ranges::count(path.exits, id);
      const PortId peer = *fabric->topology()[id.node].ports[number].peer;
      EXPECT_EQ(fabric->counters(id)[Counter::kXmitPackets], 11 * on_path);
      EXPECT_EQ(fabric->counters(peer)[Counter::kRcvBytes], (1000 + 8 + 12 + 8 + 4 + 4) * on_path);
    }
  }
}

TEST_F(Switching, NoRouteNoDelivery) {
  route("leaf0:0", lid("host7"), 255);
  EXPECT_FALSE(arrives("host0", "host7"));
  EXPECT_EQ(count("leaf0:1", Counter::kRcvSwitchRelayErrors), 1U);
  EXPECT_EQ(trace("host0", "host7").obstacle,
            "packets for LID 8 die at leaf0:1: the switch has no route to that LID");
  route("leaf0:0", lid("host7"), 2);
  EXPECT_FALSE(arrives("host0", "host7"));
  EXPECT_EQ(count("host1", Counter::kRcvErrors), 1U);
}

TEST_F(Switching, ALoopEnds) {
  const Lid to = lid("host7");
  route("leaf0:0", to, 3);
  route("spine0:0", to, 2);
  route("leaf1:0", to, 4);
  route("spine1:0", to, 1);
  EXPECT_FALSE(arrives("host0", "host7"));
  EXPECT_TRUE(trace("host0", "host7").obstacle.ends_with("form a loop"));
}

TEST_F(Switching, TheStaticManagerRoutesAroundAPulledCable) {
  const PortId uplink = trace("host0", "host7").exits[1];
  ASSERT_TRUE(fabric->plug(uplink, false));
  EXPECT_TRUE(trace("host0", "host7").obstacle.ends_with("the link is down"));
  settle();
  EXPECT_TRUE(arrives("host0", "host7"));
  EXPECT_EQ(fabric->counters(uplink)[Counter::kLinkDowned], 1U);

  auto& events = adapter("host7").events;
  ASSERT_TRUE(fabric->plug(port("host7"), false));
  ASSERT_TRUE(fabric->plug(port("host7"), true));
  settle();
  EXPECT_EQ(events, (std::vector{PortEvent::kDown, PortEvent::kInitialized, PortEvent::kActive}));
}

TEST_F(Switching, LmcGivesAPortSeveralLids) {
  ASSERT_EQ(set_port<PortInfo::Lid>("host1", 20), 0U);
  ASSERT_EQ(set_port<PortInfo::Lmc>("host1", 2), 0U);
  set("leaf0:0", UMAD_SM_ATTR_SWITCH_INFO, 0,
      [](Bytes d) { ib::SwitchInfo::LinearTop::set(d, 63); });
  for (u16 dlid = 19; dlid <= 24; ++dlid) {
    route("leaf0:0", Lid{dlid}, 2);
    EXPECT_EQ(fabric->trace({port("host0"), lid("host0"), Lid{dlid}}).clean,
              dlid >= 20 && dlid < 24);
  }
}

TEST_F(Switching, SwitchesEnforcePartitions) {
  for (const u32 number : {1, 2}) {
    set("leaf0:0", UMAD_SM_ATTR_PKEY_TABLE, number << 16, [number](Bytes block) {
      store_be<u16>(&block[0], 0x7fff);
      store_be<u16>(&block[2], 0x8000 | number);
      store_be<u16>(&block[4], number == 1 ? 0x8005 : 0x0005);
    });
  }
  EXPECT_TRUE(arrives("host0", "host1", 0x8001));
  set_port<PortInfo::EnforceInbound>("leaf0:1", 1);
  set_port<PortInfo::EnforceOutbound>("leaf0:2", 1);
  EXPECT_TRUE(arrives("host0", "host1", 0x8005));
  EXPECT_FALSE(arrives("host0", "host1", 0x8001));
  EXPECT_FALSE(arrives("host0", "host1", 0x7fff));
  EXPECT_EQ(count("leaf0:2", Counter::kXmitConstraintErrors), 2U);
  EXPECT_FALSE(arrives("host0", "host1", 0xffff));
  EXPECT_FALSE(arrives("host0", "host1", 0x8002));
  EXPECT_EQ(count("leaf0:1", Counter::kRcvConstraintErrors), 2U);
}

TEST_F(Switching, EachLinkMapsTheSlToAVl) {
  set("leaf0:0", UMAD_SM_ATTR_SLVL_TABLE, 0x0102,
      [](Bytes table) { store_be<u64>(table.data(), 0x05f8'0000'0000'0000); });
  ASSERT_TRUE(arrives("host0", "host1", 0xffff, 1));
  EXPECT_EQ(adapter("host1").packets[0].vl, 5);
  EXPECT_FALSE(arrives("host0", "host1", 0xffff, 2));
  EXPECT_FALSE(arrives("host0", "host1", 0xffff, 3));
  EXPECT_TRUE(arrives("host7", "host1", 0xffff, 2));
}

TEST_F(Switching, ALinkDropsWhatIsLongerThanItsMtu) {
  set_port<PortInfo::NeighborMtu>("leaf0:2", 1);
  EXPECT_EQ(trace("host0", "host1").mtu, 1);
  for (const size_t bytes : {256, 257}) {
    Packet packet = datagram("host0", "host1");
    packet.payload.resize(bytes);
    fabric->transmit(port("host0"), packet);
  }
  EXPECT_EQ(count("host1", Counter::kRcvPackets), 1U);
  EXPECT_EQ(count("leaf0:2", Counter::kXmitDiscards), 1U);
}

TEST_F(Switching, MulticastFloodsUntilARealManagerWritesTables) {
  const auto copies = [this] {
    for (int host = 0; host < 8; ++host) adapter(fmt::format("host{}", host)).packets.clear();
    fabric->transmit(port("host0"), {.dlid = Lid{0xc021}, .dest_qp = kMulticastQp});
    settle();
    std::string counts;
    for (const auto& [node, recorded] : adapters) counts += std::to_string(recorded.packets.size());
    return counts;
  };
  EXPECT_EQ(copies(), "11111111");
  fabric->set_capability_mask(port("host0"), ib::kIsSm);
  EXPECT_EQ(copies(), "10000000");

  const auto join = [this](std::string_view a_switch, u16 ports) {
    set(a_switch, UMAD_SM_ATTR_MCAST_FT, 1,
        [ports](Bytes block) { store_be<u16>(&block[2], ports); });
  };
  join("leaf0:0", 0b01010);
  join("spine0:0", 0b10010);
  join("leaf3:0", 0b01100);
  EXPECT_EQ(copies(), "10000001");
  // Tables that form a loop must not multiply a packet without end.
  for (const char* name : {"leaf0:0", "leaf1:0", "leaf2:0", "leaf3:0", "spine0:0", "spine1:0"}) {
    join(name, 0b11110);
  }
  EXPECT_EQ(copies(), "11111111");
}

}  // namespace
}  // namespace uhca::model
