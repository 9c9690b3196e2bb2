// RoCE's frames, and the switches that carry them.
#include <set>

#include "ib/frame_codec.h"
#include "tests/model/network/every_opcode.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

constexpr ib::Mac kNearMac{2, 0, 0, 0, 0, 1};
constexpr ib::Mac kFarMac{2, 0, 0, 0, 0, 2};
constexpr ib::Mac kEveryMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

struct RoceForm {
  ib::RoceVersion version;
  bool is_ipv4;
  std::optional<u16> tag;
};

class RoceFrames : public testing::TestWithParam<RoceForm> {
 protected:
  static Packet on_ethernet(Packet packet) {
    const auto [version, is_ipv4, tag] = GetParam();
    packet.ethernet = ib::Encapsulation{kFarMac, kNearMac, tag, version, 0xc123};
    packet.grh = Grh{ib::link_local_gid(kNearMac), ib::link_local_gid(kFarMac), 0, 0x68, 64};
    if (is_ipv4) {
      packet.grh->source = ib::gid_of_ip(std::array<u8, 4>{10, 0, 0, 1});
      packet.grh->destination = ib::gid_of_ip(std::array<u8, 4>{10, 0, 0, 2});
    }
    return packet;
  }
  static size_t network_offset() { return GetParam().tag ? 18 : 14; }
};

TEST_P(RoceFrames, EveryOpcodeComesBackAsItWent) {
  for (const Packet& bare : every_opcode()) {
    const Packet packet = on_ethernet(bare);
    const std::vector<u8> frame = ib::encode_frame(packet);
    const Result<Packet> read = ib::decode_roce(frame);
    ASSERT_TRUE(read) << read.error().message;
    EXPECT_EQ(read->kind, packet.kind);
    EXPECT_EQ(read->payload, packet.payload);
    EXPECT_EQ(read->grh->source, packet.grh->source);
    EXPECT_EQ(read->grh->traffic_class, 0x68);
    EXPECT_EQ(read->ethernet->tag, packet.ethernet->tag);
    EXPECT_EQ(ib::encode_frame(*read), frame);
    for (size_t size = 0; size < wire_bytes(packet); ++size)
      EXPECT_FALSE(ib::decode_roce(std::span(frame).first(size))) << size;
  }
}

TEST_P(RoceFrames, TheIcrcCoversAllButWhatTheNetworkMayChange) {
  const std::vector<u8> frame = ib::encode_frame(on_ethernet(every_opcode().front()));
  const bool has_udp = GetParam().version == ib::RoceVersion::kV2;
  const size_t bth = (GetParam().is_ipv4 ? 20 : 40) + (has_udp ? 8 : 0);
  // Over IPv4 the header's own checksum guards the class and the hop limit.
  std::set<size_t> expected{bth + 4};
  if (!GetParam().is_ipv4) expected.insert({0, 1, 2, 3, 7});
  if (has_udp) expected.insert({bth - 2, bth - 1});

  std::set<size_t> unguarded;
  for (size_t index = network_offset(); index < frame.size(); ++index) {
    std::vector<u8> changed = frame;
    changed[index] ^= 1;
    if (ib::decode_roce(changed)) unguarded.insert(index - network_offset());
  }
  EXPECT_EQ(unguarded, expected);
}

INSTANTIATE_TEST_SUITE_P(Forms, RoceFrames,
                         testing::Values(RoceForm{ib::RoceVersion::kV1, false, {}},
                                         RoceForm{ib::RoceVersion::kV2, false, {}},
                                         RoceForm{ib::RoceVersion::kV2, true, {}},
                                         RoceForm{ib::RoceVersion::kV2, true, 0x6007}));

class Bridges : public FabricRig {
 protected:
  static constexpr int kHosts = 8;
  static std::string host(int number) { return fmt::format("host{}", number); }

  void SetUp() override {
    Topology tree = fat_tree(4, 2).value();
    tree.make_ethernet();
    build(tree);
    for (int number = 0; number < kHosts; ++number) adapter(host(number));
  }

  ib::Mac mac(std::string_view name) const {
    return fabric->topology()[port(name).node].ports[1].mac;
  }

  // Returns how many copies each host gets.
  std::vector<size_t> send(int from, const ib::Mac& source, const ib::Mac& to, size_t size = 60) {
    std::vector<u8> frame(size);
    ib::EthernetHeader{to, source, {}, ib::EtherType::kArp}.write(frame);
    fabric->transmit(port(host(from)), ib::plain_frame(frame).value());
    settle();
    std::vector<size_t> copies;
    copies.reserve(kHosts);
    for (auto& [node, each] : adapters) copies.push_back(std::exchange(each.packets, {}).size());
    return copies;
  }
  static std::vector<size_t> only(int receiver) {
    std::vector<size_t> copies(kHosts);
    copies[receiver] = 1;
    return copies;
  }
  static std::vector<size_t> all_but(int sender) {
    std::vector<size_t> copies(kHosts, 1);
    copies[sender] = 0;
    return copies;
  }

  Path way(std::string_view from, std::string_view to, u16 flow) const {
    const ib::Encapsulation link{mac(to), mac(from), {}, ib::RoceVersion::kV2, flow};
    return fabric->trace({.source = port(from), .ethernet = link});
  }
  // Counts how many of 256 flows leave host0's leaf by each port.
  std::map<u8, int> spread() const {
    std::map<u8, int> flows;
    for (u16 flow = 0xc000; flow < 0xc100; ++flow) {
      const Path path = way("host0", "host7", flow);
      EXPECT_EQ(path.exits.size(), 4U) << path.obstacle;
      ++flows[path.exits.at(1).number];
    }
    return flows;
  }
};

TEST_F(Bridges, ABroadcastReachesEachHostOnceDespiteLoops) {
  for (int from = 0; from < kHosts; ++from)
    EXPECT_EQ(send(from, mac(host(from)), kEveryMac), all_but(from));
  ASSERT_TRUE(fabric->plug(port("leaf0:3"), false));
  for (int from = 0; from < kHosts; ++from)
    EXPECT_EQ(send(from, mac(host(from)), kEveryMac), all_but(from));
}

TEST_F(Bridges, FloodUntilTheyHaveLearnedAStationAndFollowItsMove) {
  EXPECT_EQ(send(0, kNearMac, kFarMac), all_but(0));
  EXPECT_EQ(send(5, kFarMac, kNearMac), only(0));
  EXPECT_EQ(send(0, kNearMac, kFarMac), only(5));
  EXPECT_EQ(send(7, kFarMac, kNearMac), only(0));
  EXPECT_EQ(send(0, kNearMac, kFarMac), only(7));
}

TEST_F(Bridges, UseAllEqualWaysAndLeaveOneThatFails) {
  const std::map<u8, int> flows = spread();
  ASSERT_EQ(flows.size(), 2U);
  for (const auto& [exit, count] : flows) EXPECT_GT(count, 96) << int{exit};
  ASSERT_TRUE(fabric->plug(port("leaf0:3"), false));
  EXPECT_EQ(spread(), (std::map<u8, int>{{4, 256}}));
  EXPECT_EQ(send(0, mac("host0"), mac("host7")), only(7));

  ASSERT_TRUE(fabric->plug(port("leaf0:4"), false));
  EXPECT_NE(way("host0", "host7", 0).obstacle.find("no way leads to host7"), std::string::npos);
  EXPECT_EQ(send(0, mac("host0"), mac("host7")), only(1)) << "its leaf floods what it cannot route";
}

TEST_F(Bridges, APortTakesNoFrameBeyondItsLimit) {
  fabric->set_frame_limit(port("host0"), 9000);
  fabric->set_frame_limit(port("host1"), 1522);
  EXPECT_EQ(send(0, mac("host0"), mac("host1"), 1514), only(1));
  EXPECT_EQ(send(0, mac("host0"), mac("host1"), 1600), std::vector<size_t>(kHosts));
}

}  // namespace
}  // namespace uhca::model
