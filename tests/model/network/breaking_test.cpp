// Power, recabling and counters, on a fabric that is driven by hand.
#include <random>
#include <set>

#include "ib/performance.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using ib::PortState;

class Breaking : public FabricRig {
 protected:
  void SetUp() override { build_managed(fat_tree(4, 2)); }

  NodeId node(std::string_view name) const { return fabric->topology().find_node(name).value(); }
  PortState state(std::string_view name) const { return fabric->status(port(name)).state; }
  std::string rate(std::string_view name) const {
    return to_string(fabric->status(port(name)).rate);
  }

  bool arrives(std::string_view from, std::string_view to) {
    auto& arrived = adapter(to).packets;
    arrived.clear();
    fabric->transmit(port(from), datagram(from, to));
    settle();
    return !arrived.empty();
  }

  // Returns the data of a performance attribute. A selection resets those counters first.
  ib::MadBuffer ask(std::string_view where, u16 attribute, u32 selection = 0) {
    auto mad = make_mad(UMAD_CLASS_PERF_MGMT, selection != 0 ? UMAD_METHOD_SET : UMAD_METHOD_GET,
                        attribute);
    const Bytes data = ib::PerformanceMad::Data::of(mad);
    ib::CounterSelection::Port::set(data, port(where).number);
    ib::CounterSelection::Counters::set(data, selection);
    ib::PortCounters::MoreCounters::set(data, selection >> 16);
    EXPECT_TRUE(fabric->local_mad(port(where), mad, {}));
    EXPECT_EQ(status_of(mad), 0U);
    ib::MadBuffer answer{};
    std::ranges::copy(data, answer.begin());
    return answer;
  }
};

TEST_F(Breaking, ASwitchThatIsOffHasLostAllThatWasWritten) {
  set_port<ib::PortInfo::Mkey>("spine0:0", 7);
  set_port<ib::PortInfo::PhysicalState>("spine0:2", ib::PhysicalState::kDisabled);
  fabric->set_counter(port("spine0:1"), Counter::kSymbolErrors, 9);
  const Lid before = lid("spine0:0");

  fabric->set_power(node("spine0"), false);
  settle();
  EXPECT_TRUE(fabric->subnet()[node("spine0")].linear.empty());
  EXPECT_EQ(lid("spine0:0"), Lid{});
  EXPECT_EQ(state("leaf0:3"), PortState::kDown);
  EXPECT_EQ(count("leaf0:3", Counter::kLinkDowned), 1U);
  EXPECT_TRUE(arrives("host0", "host7"));

  fabric->set_power(node("spine0"), true);
  EXPECT_EQ(state("spine0:2"), PortState::kInit);
  EXPECT_EQ(port_field<ib::PortInfo::Mkey>("spine0:0"), 0U);
  EXPECT_EQ(count("spine0:1", Counter::kSymbolErrors) + count("spine0:1", Counter::kLinkDowned),
            0U);
  fabric->set_power(node("spine1"), false);
  settle();
  EXPECT_EQ(lid("spine0:0"), before);
  EXPECT_TRUE(arrives("host0", "host7"));
}

TEST_F(Breaking, WhatIsWrongWithACableOutlastsAReboot) {
  ASSERT_TRUE(fabric->plug(port("spine0:1"), false));
  ASSERT_TRUE(fabric->plug(port("spine0:2"), true, LinkRate{1, LinkSpeed::kQdr}));
  ASSERT_TRUE(fabric->set_fault(port("spine0:3"), CableFault{.drop = 0.5}));
  fabric->set_power(node("spine0"), false);
  fabric->set_power(node("spine0"), true);
  EXPECT_EQ(state("spine0:1"), PortState::kDown);
  EXPECT_EQ(rate("spine0:2"), "1xQDR");
  EXPECT_TRUE(fabric->status(port("spine0:3")).fault);
}

TEST_F(Breaking, ALinkNeedsPowerAtBothEnds) {
  fabric->set_power(node("leaf0"), false);
  fabric->set_power(node("spine0"), false);
  ASSERT_TRUE(fabric->plug(port("leaf0:3"), false));
  ASSERT_TRUE(fabric->plug(port("leaf0:3"), true));
  fabric->set_power(node("leaf0"), true);
  EXPECT_EQ(state("leaf0:3"), PortState::kDown);
  EXPECT_EQ(state("leaf0:4"), PortState::kInit);
}

TEST_F(Breaking, AHostHearsThatItsPortAndItsLidHaveGone) {
  const Lid before = lid("host3");
  auto& events = adapter("host3").events;
  fabric->set_power(node("host3"), false);
  settle();
  EXPECT_EQ(events, (std::vector{PortEvent::kDown, PortEvent::kLidChanged}));
  EXPECT_EQ(lid("host3"), Lid{});
  fabric->set_power(node("host3"), true);
  settle();
  EXPECT_EQ(events.back(), PortEvent::kActive);
  EXPECT_EQ(lid("host3"), before);
}

TEST_F(Breaking, PacketsFollowANewCable) {
  for (const char* end : {"host0", "host7"}) ASSERT_TRUE(fabric->remove_cable(port(end)));
  settle();
  EXPECT_FALSE(arrives("host0", "host3"));
  fabric->add_cable(port("host0"), port("leaf3:2"), LinkRate{1, LinkSpeed::kEdr});
  settle();
  EXPECT_EQ(trace("host0", "host6").exits, (std::vector{port("host0"), port("leaf3:1")}));
  EXPECT_EQ(fabric->topology()[node("leaf3")].ports[2].peer, port("host0"));
  EXPECT_EQ(rate("leaf3:2"), "1xEDR");
  EXPECT_TRUE(arrives("host3", "host0"));
}

TEST_F(Breaking, APacketOnACableIsLostWithTheLink) {
  auto& arrived = adapter("host1").packets;
  ASSERT_TRUE(fabric->set_fault(port("host1"), CableFault{.delay = 1ms}));
  fabric->transmit(port("host0"), datagram("host0", "host1", 1));
  ASSERT_TRUE(fabric->plug(port("host1"), false));
  ASSERT_TRUE(fabric->plug(port("host1"), true));
  settle();
  fabric->transmit(port("host0"), datagram("host0", "host1", 2));
  for (int turn = 0; turn < 100 && arrived.empty(); ++turn) loop->run_once(100ms);
  ASSERT_EQ(arrived.size(), 1U);
  EXPECT_EQ(arrived[0].psn, datagram("host0", "host1", 2).psn);
}

TEST_F(Breaking, AFreePortIsBuiltLikeItsNodeAndANewHostGetsAFreeLid) {
  build_managed(
      parse_topology("Switch 4 \"s\"\n[1] \"a\"[1] 4xHDR\n[2] \"b\"[1] 2xHDR\n"
                     "Hca 1 \"a\"\nHca 2 \"b\"\n",
                     "test"));
  fabric->add_cable(port("b:2"), port("s:4"));
  settle();
  EXPECT_EQ(rate("s:4"), "2xHDR");
  EXPECT_EQ(lid("b:2"), Lid{4});
  EXPECT_TRUE(arrives("a", "b:2"));
}

TEST_F(Breaking, TheStaticManagerKeepsTheLidsThatPortsStartWith) {
  Topology topology = fat_tree(4, 2).value();
  topology.nodes[1].ports[1].lid = Lid{1};
  topology.nodes[7].ports[1].lid = Lid{400};
  topology.nodes[7].ports[1].lmc = 2;
  build_managed(topology);
  fabric->set_power(node("host7"), false);
  fabric->set_power(node("host7"), true);
  settle();
  EXPECT_EQ((std::array{lid("host0"), lid("host1"), lid("host7")}),
            (std::array{Lid{2}, Lid{1}, Lid{400}}));
  EXPECT_EQ(fabric->trace({port("host0"), lid("host0"), Lid{403}}).destination, port("host7"));
}

// The test keeps its own picture of the fabric, and compares the hosts that each can reach.
TEST_F(Breaking, TheStaticManagerFollowsRandomChanges) {
  for (const u32 seed : {1, 2, 3, 4, 5}) {
    std::mt19937 random(seed);
    build_managed(fat_tree(4, 2));
    const u32 nodes = fabric->topology().nodes.size();
    std::vector<bool> on(nodes, true);
    std::map<PortId, PortId> cables;
    std::vector<PortId> all;
    for (u32 index = 0; index < nodes; ++index) {
      const TopologyNode& plan = fabric->topology().nodes[index];
      for (u8 number = 1; number <= plan.port_count(); ++number)
        cables[all.emplace_back(NodeId{index}, number)] = *plan.ports[number].peer;
    }
    const std::function<void(NodeId, std::set<NodeId>&)> spread = [&](NodeId from, auto& reached) {
      for (const auto& [near, far] : cables) {
        if (near.node != from || !on[raw(from)] || !on[raw(far.node)]) continue;
        if (reached.insert(far.node).second) spread(far.node, reached);
      }
    };
    for (int step = 0; step < 60; ++step) {
      const PortId a = all[random() % all.size()];
      const auto free =
          std::ranges::find_if(all, [&](PortId b) { return b != a && !cables.contains(b); });
      if (random() % 2 == 0) {
        on[raw(a.node)] = random() % 4 != 0;
        fabric->set_power(a.node, on[raw(a.node)]);
      } else if (cables.contains(a) && (free == all.end() || random() % 4 == 0)) {
        ASSERT_TRUE(fabric->remove_cable(a));
        cables.erase(cables.extract(a).mapped());
      } else if (!cables.contains(a) && free != all.end()) {
        fabric->add_cable(a, *free);
        cables.insert({{a, *free}, {*free, a}});
      }
      settle();
      const u32 from = random() % 8;
      std::set<NodeId> reached;
      spread(NodeId{from}, reached);
      for (u32 to = 0; to < 8; ++to) {
        if (to == from) continue;
        EXPECT_EQ(trace(fmt::format("host{}", from), fmt::format("host{}", to)).obstacle.empty(),
                  reached.contains(NodeId{to}))
            << "seed " << seed << ", step " << step;
      }
    }
  }
}

TEST_F(Breaking, NoCounterWraps) {
  fabric->set_counter(port("leaf0:1"), Counter::kRcvPackets, ~u64{0} - 1);
  fabric->set_counter(port("leaf0:1"), Counter::kSymbolErrors, 65'534);
  fabric->account(trace("host0", "host1"), {5, 500});
  ASSERT_TRUE(fabric->set_fault(port("host0"), CableFault{.drop = 1}));
  for (int i = 0; i < 3; ++i) EXPECT_FALSE(arrives("host0", "host1"));
  const auto extended = ask("leaf0:1", ib::kExtendedCountersAttribute);
  EXPECT_EQ(ib::ExtendedCounters::RcvPackets::get(extended), ~u64{0});
  EXPECT_EQ(ib::ExtendedCounters::UnicastRcvPackets::get(extended), ~u64{0});
  EXPECT_EQ(ib::PortCounters::SymbolErrors::get(ask("leaf0:1", ib::kPortCountersAttribute)),
            65'535U);
}

TEST_F(Breaking, XmitWaitIsResetByItsOwnBit) {
  fabric->set_counter(port("host0"), Counter::kXmitWait, 77);
  using Wait = ib::PortCounters::XmitWait;
  EXPECT_EQ(Wait::get(ask("host0", ib::kPortCountersAttribute, 0xffff)), 77U);
  EXPECT_EQ(Wait::get(ask("host0", ib::kPortCountersAttribute, 0x1'0000)), 0U);
}

TEST_F(Breaking, EachDropCountsItsDetail) {
  Packet packet = datagram("host0", "host1");
  for (const Lid target : {Lid{999}, Lid{999}}) {
    packet.dlid = target;
    fabric->transmit(port("host0"), packet);
  }
  // The leaf now sends host2's packets back where they came from.
  set("leaf0:0", UMAD_SM_ATTR_LINEAR_FT, 0, [&](Bytes table) { table[raw(lid("host2"))] = 1; });
  EXPECT_FALSE(arrives("host0", "host2"));
  const auto received = ask("leaf0:1", ib::kRcvErrorDetailsAttribute);
  EXPECT_EQ(ib::ErrorDetail<3>::get(received), 2U);
  EXPECT_EQ(ib::ErrorDetail<5>::get(received), 1U);
  EXPECT_EQ(count("leaf0:1", Counter::kRcvSwitchRelayErrors), 3U);

  set_port<ib::PortInfo::NeighborMtu>("leaf0:2", 1);
  packet = datagram("host0", "host1");
  packet.payload.resize(257);
  fabric->transmit(port("host0"), packet);
  set_port<ib::PortInfo::PhysicalState>("leaf0:2", ib::PhysicalState::kDisabled);
  for (int i = 0; i < 2; ++i) fabric->transmit(port("host0"), packet);
  const auto discarded = ask("leaf0:2", ib::kXmitDiscardDetailsAttribute);
  EXPECT_EQ(ib::ErrorDetail<0>::get(discarded), 2U);
  EXPECT_EQ(ib::ErrorDetail<1>::get(discarded), 1U);
  EXPECT_EQ(count("leaf0:2", Counter::kXmitDiscards), 3U);
}

}  // namespace
}  // namespace uhca::model
