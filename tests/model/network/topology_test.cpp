#include "model/network/topology/topology.h"

#include <gtest/gtest.h>

#include <random>

namespace uhca::model {
namespace {

constexpr std::string_view kDiscovered = R"(#
# Topology file: generated on Tue Mar  5 09:00:00 2024
#

vendid=0x2c9
devid=0xcf08
sysimgguid=0xec0d9a0300001000
switchguid=0xec0d9a0300001001(ec0d9a0300001001)
Switch	36 "S-ec0d9a0300001001"		# "MF0;rack "7" # left:MSB7800/U1" enhanced port 0 lid 3 lmc 0
[1][ext 13]	"H-ec0d9a0300002000"[1](ec0d9a0300002000) 		# "nœud01 HCA-1" lid 1 4xFDR10
[2]	"H-ec0d9a0300003000"[2](ec0d9a0300003002) 		# "node02 HCA-1" lid 2 2xHDR s=4 w=16 v=4

caguid=0xec0d9a0300002000
Ca	1 "H-ec0d9a0300002000"		# "nœud01 HCA-1"
[1](ec0d9a0300002000) 	"S-ec0d9a0300001001"[1][ext 13]		# lid 1 lmc 0 "MF0" lid 3 4xFDR10

Ca	2 "H-ec0d9a0300003000"		# "node02 HCA-1"
[2](ec0d9a0300003002) 	"S-ec0d9a0300001001"[2]		# lid 2 lmc 0 "MF0" lid 3 2xHDR
)";

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

std::string refusal(std::string_view text) {
  const auto topology = parse_topology(text, "f");
  return topology ? "accepted" : topology.error().message;
}

Topology sample(const char* name) {
  return load_topology(fmt::format("{}/{}", UHCA_TOPOLOGIES, name)).value();
}

TEST(Topology, KeepsASitesGuidsNamesAndRates) {
  const Topology topology = parse_topology(kDiscovered, "f").value();
  ASSERT_EQ(topology.nodes.size(), 3U);
  const TopologyNode& hub = topology.nodes[0];
  EXPECT_EQ(hub.name, "MF0;rack \"7\" # left:MSB7800/U1");
  EXPECT_EQ(raw(hub.guid), 0xec0d9a0300001001);
  EXPECT_EQ(raw(hub.system_image_guid), 0xec0d9a0300001000);
  EXPECT_EQ(hub.device_id, 0xcf08);
  EXPECT_EQ(to_string(hub.ports[1].rate), "4xFDR10");
  EXPECT_EQ(to_string(hub.ports[2].rate), "2xHDR");
  EXPECT_EQ(hub.ports[2].peer, (PortId{NodeId{2}, 2}));
  EXPECT_EQ(topology.nodes[1].ports[1].guid, topology.nodes[1].guid);
  EXPECT_EQ(raw(topology.nodes[2].guid), 0xec0d9a0300003000);
  EXPECT_EQ(raw(topology.nodes[2].ports[2].guid), 0xec0d9a0300003002);
  EXPECT_EQ(topology.first_host(), NodeId{1});
}

TEST(Topology, HowAFileWasSavedChangesNothing) {
  const Topology plain = parse_topology(kDiscovered, "f").value();
  for (const std::string& text :
       {replaced(kDiscovered, '\n', "\r\n"), replaced(kDiscovered, '\n', "\r"),
        replaced(kDiscovered, '\n', "  \n\n # \"a note\"\n  "), replaced(kDiscovered, '\t', "    "),
        replaced(kDiscovered, '\t', "\u00a0"), "\ufeff" + std::string(kDiscovered),
        std::string(kDiscovered.substr(0, kDiscovered.size() - 1))}) {
    EXPECT_TRUE(parse_topology(text, "f").value() == plain) << text;
  }
}

TEST(Topology, APersonsCommentIsNotANameOrARate) {
  const Topology topology =
      parse_topology("Hca 1 \"a\" # \"old\" box\n[1] \"b\"[1] # was 4xSDR\nHca 1 \"b\"", "f")
          .value();
  EXPECT_EQ(topology.nodes[0].name, "a");
  EXPECT_EQ(topology.nodes[0].ports[1].rate, LinkRate{});
}

TEST(Topology, BothFormatsOfTheSampleHaveTheSameCables) {
  const Topology bare = sample("switch72.net");
  const Topology discovered = sample("switch72.ibnetdiscover");
  ASSERT_EQ(bare.nodes.size(), 78U);
  ASSERT_EQ(discovered.nodes.size(), 78U);
  for (const TopologyNode& node : bare.nodes) {
    const TopologyNode& twin = discovered[discovered.find_node(node.name).value()];
    for (u8 number = 1; number <= node.port_count(); ++number) {
      const PortId peer = node.ports[number].peer.value();
      EXPECT_EQ(discovered[twin.ports[number].peer->node].name, bare[peer.node].name);
      EXPECT_EQ(twin.ports[number].peer->number, peer.number);
    }
  }
}

TEST(Topology, RefusesContradictionsWithFileLineAndCause) {
  const std::string start = "Switch 4 \"s\"\n[1] \"a\"[1]\nHca 1 \"a\"\n";
  EXPECT_EQ(refusal(start), "accepted");
  EXPECT_EQ(refusal(start + "[1] \"s\"[2]"),
            "f:4: \"a\"[1] is cabled twice: line 2 joins it to \"s\"[1]");
  EXPECT_EQ(refusal(start + "[1] \"t\"[1]"), "f:4: the peer \"t\" is not declared");
  EXPECT_EQ(refusal(start + "Hca 1 \"a\""), "f:4: \"a\" is already declared on line 3");
  EXPECT_EQ(refusal(start + "[2] \"s\"[2]"), "f:4: \"a\" has no port 2: its ports are 1 to 1");
  EXPECT_EQ(refusal(start + "caguid=0x5\nHca 1 \"b\"\ncaguid=0x5\nHca 1 \"c\""),
            "f:7: GUID 0x0000000000000005 is already used on line 5");
  EXPECT_EQ(refusal(start + "Hca 2 \"b\"\n[1](9) \"s\"[2]\n[2](9) \"s\"[3]"),
            "f:6: GUID 0x0000000000000009 is already used on line 5");
  EXPECT_EQ(refusal("Hca 1 \"a\"\n[1](7) \"b\"[1]\nHca 1 \"b\"\n[1] \"a\"[1](8)"),
            "f:4: \"a\"[1] has GUID 0x8 here, but 0x7 on line 2");
  EXPECT_EQ(refusal("Switch 4 \"s\"\n[1] \"s\"[1]"), "f:2: a port cannot be cabled to itself");
  EXPECT_EQ(refusal("Switch 255 \"s\""),
            "f:1: \"s\" has 255 ports, and a switch has from 1 to 254");
  EXPECT_EQ(refusal("[1] \"s\"[1]"), "f:1: a port comes before any Switch or Hca line");
  EXPECT_EQ(refusal("\xff\xfeH"), "f: the file's UTF-16 is damaged: save it as UTF-8");
  EXPECT_TRUE(refusal("").contains("has no host"));
  EXPECT_TRUE(refusal(start + "Hca 1 \"b\" extra").starts_with("f:4: unexpected text"));
}

TEST(Topology, HasASizeLimit) {
  std::string text;
  for (int i = 0; i < 4200; ++i) text += fmt::format("Switch 254 \"s{}\"\n", i);
  EXPECT_EQ(refusal(text), "f:4129: a topology has at most 65536 nodes and 1048576 ports");
  EXPECT_EQ(load_topology("fat-tree:64,3").error().code, E2BIG);
}

TEST(Topology, DamagedTextIsRefusedOrConsistent) {
  std::mt19937 random(5);
  for (int round = 0; round < 2000; ++round) {
    std::string text(kDiscovered);
    for (int edit = 0; edit < 3; ++edit)
      text[random() % text.size()] = text[random() % text.size()];
    const auto topology = parse_topology(text, "f");
    if (!topology) continue;
    for (const TopologyNode& node : topology->nodes) {
      for (const TopologyPort& port : node.ports) {
        if (!port.peer) continue;
        const PortId back = (*topology)[port.peer->node].ports.at(port.peer->number).peer.value();
        ASSERT_EQ(&(*topology)[back.node].ports[back.number], &port) << text;
      }
    }
  }
}

TEST(Topology, FatTreesHaveEveryPortCabled) {
  for (const auto& [shape, nodes] :
       {std::pair{"fat-tree:8,2", 32U + 8 + 4}, {"fat-tree:4,3", 16 + 8 + 8 + 4}}) {
    const Topology topology = load_topology(shape).value();
    EXPECT_EQ(topology.nodes.size(), nodes);
    for (const TopologyNode& node : topology.nodes) {
      for (u8 number = 1; number <= node.port_count(); ++number)
        EXPECT_TRUE(node.ports[number].peer);
    }
  }
  for (const char* shape :
       {"fat-tree:", "fat-tree:7,2", "fat-tree:8,4", "fat-tree:8,2,", "fat-tree:4294967304,2"}) {
    EXPECT_EQ(load_topology(shape).error().code, EINVAL) << shape;
  }
}

TEST(Topology, FindsNodesAndPortsAsPeopleNameThem) {
  const Topology topology = parse_topology(kDiscovered, "f").value();
  for (const char* name : {"node02 HCA-1", "node02", "H-ec0d9a0300003000", "0xec0d9a0300003000"}) {
    EXPECT_EQ(topology.find_node(name).value(), NodeId{2});
  }
  EXPECT_EQ(topology.find_port("nœud01").value(), (PortId{NodeId{1}, 1}));
  EXPECT_EQ(topology.find_port(topology.nodes[0].name + ":36").value(), (PortId{NodeId{0}, 36}));
  EXPECT_EQ(topology.find_port("node02").error().code, EINVAL);
  EXPECT_EQ(topology.find_port("node02:3").error().code, EINVAL);
  EXPECT_EQ(topology.find_node("node03").error().code, ENOENT);

  const Topology twins = parse_topology("Hca 1 \"n HCA-1\"\nHca 1 \"n HCA-2\"", "f").value();
  EXPECT_TRUE(twins.find_node("n").error().message.starts_with("2 nodes are called"));
}

}  // namespace
}  // namespace uhca::model
