// Routers, on a fabric that is driven by hand.
#include <gmock/gmock.h>

#include <random>

#include "ib/codec.h"
#include "ib/gid.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using testing::HasSubstr;

// Subnet N has the switch sN and the host hN. The router rK joins the Kth pair of subnets.
Result<Topology> subnets_joined(u32 count, const std::vector<std::pair<u32, u32>>& pairs) {
  std::string text;
  for (u32 n = 0; n < count; ++n)
    text += fmt::format("Switch 32 \"s{0}\"\n[1] \"h{0}\"[1]\n\nHca 1 \"h{0}\"\n\n", n);
  for (u32 k = 0; const auto& [left, right] : pairs) {
    text += fmt::format("Rt 2 \"r{}\"\n[1] \"s{}\"[{}]\n[2] \"s{}\"[{}]\n\n", k, left, 2 + 2 * k,
                        right, 3 + 2 * k);
    ++k;
  }
  return parse_topology(text, "routed.net");
}

class Routers : public FabricRig {
 protected:
  void SetUp() override { build_managed(subnets_joined(3, {{0, 1}, {1, 2}})); }

  Gid gid(std::string_view name) const { return fabric->host_port(port(name)).gids[0]; }

  Packet routed(std::string_view from, std::string_view by, std::string_view to, u8 hops) const {
    Packet packet = datagram(from, by);
    packet.grh = {.source = gid(from), .destination = gid(to), .hop_limit = hops};
    return packet;
  }

  std::optional<Packet> deliver(std::string_view from, const Packet& packet, std::string_view to) {
    auto& arrived = adapter(to).packets;
    arrived.clear();
    fabric->transmit(port(from), packet);
    settle();
    EXPECT_LE(arrived.size(), 1U);
    return arrived.empty() ? std::nullopt : std::optional(arrived[0]);
  }

  Path follow(std::string_view from, const Packet& packet) const {
    return fabric->trace({port(from), packet.slid, packet.dlid, 0, packet.pkey, packet.grh});
  }
};

TEST_F(Routers, OnlySubnetsThatARouterJoinsHavePrefixesOfTheirOwn) {
  build_managed(subnets_joined(4, {{0, 0}, {1, 3}}));
  EXPECT_EQ(prefix_of(gid("h0")), kDefaultGidPrefix);
  EXPECT_EQ(prefix_of(gid("h1")), 0xfec0'0000'0000'0001);
  EXPECT_EQ(prefix_of(gid("h2")), kDefaultGidPrefix);
  EXPECT_EQ(prefix_of(gid("h3")), 0xfec0'0000'0000'0002);
  EXPECT_EQ(prefix_of(gid("r1:2")), 0xfec0'0000'0000'0002);
}

TEST_F(Routers, EveryMachineGivesEveryPortTheSamePrefix) {
  for (const auto* here : {"h0,s0", "h2,s2,r1"}) {
    Topology part = subnets_joined(3, {{0, 1}, {1, 2}}).value();
    ASSERT_TRUE(part.keep_here(here));
    build_managed(part);
    // The nodes of subnet N are the switch 2N and the host 2N + 1.
    for (u32 n = 0; n < 3; ++n)
      EXPECT_EQ(fabric->subnet().end({NodeId{2 * n + 1}, 1}).gid_prefix, kFirstRoutedPrefix + n)
          << here;
  }
}

TEST_F(Routers, EachRewritesTheLrhAndTheVcrcAndCountsAHopDown) {
  const Packet sent = routed("h0", "r0:1", "h2", 64);
  const auto got = deliver("h0", sent, "h2");
  ASSERT_TRUE(got);
  EXPECT_EQ(got->slid, lid("r1:2"));
  EXPECT_EQ(got->dlid, lid("h2"));
  EXPECT_EQ(got->grh->hop_limit, 62);
  EXPECT_EQ(got->grh->source, gid("h0"));
  const std::vector<u8> before = encode(sent);
  const std::vector<u8> after = encode(*got);
  EXPECT_TRUE(std::equal(before.end() - 6, before.end() - 2, after.end() - 6)) << "the ICRC";
  EXPECT_FALSE(std::equal(before.end() - 2, before.end(), after.end() - 2)) << "the VCRC";
  for (const auto* name : {"r0:1", "r1:1"}) EXPECT_EQ(count(name, Counter::kRcvPackets), 1U);
  for (const auto* name : {"r0:2", "r1:2"}) EXPECT_EQ(count(name, Counter::kXmitPackets), 1U);
}

TEST_F(Routers, APacketDiesWhereItsHopLimitRunsOut) {
  for (const u8 hops : {0, 1}) EXPECT_FALSE(deliver("h0", routed("h0", "r0:1", "h1", hops), "h1"));
  EXPECT_EQ(count("r0:1", Counter::kLoopingErrors), 2U);
  EXPECT_THAT(follow("h0", routed("h0", "r0:1", "h1", 1)).obstacle,
              testing::AllOf(HasSubstr("die at r0:1: the hop limit has run out"),
                             HasSubstr("needs a hop limit above 1")));
  EXPECT_TRUE(deliver("h0", routed("h0", "r0:1", "h1", 2), "h1"));
  EXPECT_FALSE(deliver("h0", routed("h0", "r0:1", "h2", 2), "h2"));
  EXPECT_EQ(count("r1:1", Counter::kRcvSwitchRelayErrors), 1U);
  EXPECT_TRUE(deliver("h0", routed("h0", "r0:1", "h2", 3), "h2"));
}

TEST_F(Routers, WhatCannotBeRoutedIsCountedAndExplained) {
  const std::pair<std::function<void(Grh&)>, const char*> cases[] = {
      {[](Grh& grh) { store_be<u64>(grh.destination.data(), kDefaultGidPrefix); }, "link-local"},
      {[](Grh& grh) { store_be<u64>(grh.source.data(), kDefaultGidPrefix); }, "link-local"},
      {[](Grh& grh) { grh.destination[7] = 9; }, "leads to that prefix"},
      {[](Grh& grh) { grh.destination[0] = 0xff; }, "leads to that prefix"},
      {[](Grh& grh) { grh.destination[8] ^= 0x40; }, "knows no port with that GID"},
      {[&](Grh& grh) { std::copy_n(&gid("h2")[8], 8, &grh.destination[8]); }, "knows no port"}};
  for (const auto& [spoil, cause] : cases) {
    Packet packet = routed("h0", "r0:1", "h1", 64);
    spoil(*packet.grh);
    EXPECT_FALSE(deliver("h0", packet, "h1")) << cause;
    EXPECT_THAT(follow("h0", packet).obstacle, HasSubstr(cause));
  }
  EXPECT_EQ(count("r0:1", Counter::kDlidMappingErrors), std::size(cases));
  EXPECT_EQ(count("r0:2", Counter::kXmitPackets), 0U);
}

TEST_F(Routers, AnAddressWithThePeersOwnLidIsToldTheRouters) {
  EXPECT_THAT(follow("h0", routed("h0", "h1", "h1", 64)).obstacle,
              HasSubstr(fmt::format("the LID of the router r0:1, which is {};", raw(lid("r0:1")))));
}

TEST_F(Routers, APathHasTheLeastMtuOfAllItsSubnets) {
  set_port<PortInfo::NeighborMtu>("r0:2", 2);
  EXPECT_EQ(follow("h0", routed("h0", "r0:1", "h2", 64)).mtu, 2);
}

TEST_F(Routers, AnAliasGuidIsFoundWhereverItMoves) {
  Packet packet = routed("h0", "r0:1", "h1", 64);
  store_be<u64>(&packet.grh->destination[8], 77);
  for (const u64 alias : {0, 77, 0}) {
    set("h1", UMAD_SM_ATTR_GUID_INFO, 0, [=](Bytes guids) { store_be<u64>(&guids[8], alias); });
    EXPECT_EQ(deliver("h0", packet, "h1").has_value(), alias != 0);
  }
}

TEST_F(Routers, AgentsAnswerFromBeyondThemAndSoDoTheirOwn) {
  for (const auto* far : {"h2", "s2:0", "r0:1", "r0:2", "r1:2"}) {
    // The last router takes the request's hop limit down to 1, which the reply must not inherit.
    Packet packet = routed("h0", "r0:1", far, 3);
    const auto mad = make_mad(UMAD_CLASS_PERF_MGMT, UMAD_METHOD_GET, UMAD_ATTR_CLASS_PORT_INFO);
    packet.payload.assign(mad.begin(), mad.end());
    packet.dest_qp = packet.source_qp = kGsiQp;
    packet.qkey = kGsiQkey;
    const auto reply = deliver("h0", packet, "h0");
    ASSERT_TRUE(reply) << far;
    EXPECT_EQ(reply->grh->source, gid(far));
    EXPECT_EQ(MadHeader::Method::get(reply->payload), UMAD_METHOD_GET_RESP);
  }
}

TEST_F(Routers, ANodeGetsItsPrefixBackAndAMovedHostGetsAnother) {
  const Gid before = gid("h1");
  for (const auto* name : {"h1", "r0:1", "s1:0"}) {
    for (const bool on : {false, true}) {
      fabric->set_power(port(name).node, on);
      settle();
      EXPECT_EQ(deliver("h0", routed("h0", "r0:1", "h1", 9), "h1").has_value(), on) << name;
    }
  }
  EXPECT_EQ(gid("h1"), before);
  ASSERT_TRUE(fabric->remove_cable(port("h0")));
  fabric->add_cable(port("h0"), port("s1:20"));
  settle();
  EXPECT_EQ(prefix_of(gid("h0")), prefix_of(before));
  EXPECT_EQ(gid("h1"), before);
}

// A packet that is handed to any router of its subnet arrives if routers that are on lead there,
// and its trace agrees. From the best router it loses one hop for each on a shortest way.
TEST_F(Routers, RandomNetworksDeliverByShortestWays) {
  constexpr u32 kSubnets = 6;
  constexpr u32 kFar = 99;
  for (u32 seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<std::pair<u32, u32>> pairs;
    for (u32 k = 0; k < 9; ++k) {
      const u32 left = k % kSubnets;
      pairs.emplace_back(left, (left + 1 + random() % (kSubnets - 1)) % kSubnets);
    }
    adapters.clear();
    build_managed(subnets_joined(kSubnets, pairs));
    std::vector<u32> routers_to(kSubnets, kFar);
    routers_to[0] = 0;
    std::vector<std::pair<u32, u32>> working;
    std::vector<std::string> entries;
    for (u32 k = 0; k < pairs.size(); ++k) {
      const bool on = random() % 3 != 0;
      fabric->set_power(port(fmt::format("r{}:1", k)).node, on);
      if (on) working.push_back(pairs[k]);
      if (on && pairs[k].first == 0) entries.push_back(fmt::format("r{}:1", k));
      if (on && pairs[k].second == 0) entries.push_back(fmt::format("r{}:2", k));
    }
    settle();
    for (u32 round = 0; round < kSubnets; ++round) {
      for (const auto& [a, b] : working) {
        routers_to[a] = std::min(routers_to[a], routers_to[b] + 1);
        routers_to[b] = std::min(routers_to[b], routers_to[a] + 1);
      }
    }
    for (u32 n = 1; n < kSubnets; ++n) {
      const std::string to = fmt::format("h{}", n);
      u32 fewest = kFar;
      for (const std::string& entry : entries) {
        const Packet packet = routed("h0", entry, to, 200);
        const auto got = deliver("h0", packet, to);
        ASSERT_EQ(got.has_value(), routers_to[n] != kFar) << entry << " to " << to;
        const Path path = follow("h0", packet);
        EXPECT_EQ(path.obstacle.empty() && path.destination == port(to), got.has_value());
        EXPECT_FALSE(path.clean);
        if (got) fewest = std::min<u32>(fewest, 200 - got->grh->hop_limit);
      }
      EXPECT_EQ(fewest, routers_to[n]) << to;
    }
  }
}

}  // namespace
}  // namespace uhca::model
