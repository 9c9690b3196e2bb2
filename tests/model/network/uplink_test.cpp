// An Ethernet fabric's ways out: its uplink, on a port that the test controls, and a guest's port.
#include "model/network/remote/uplink.h"

#include <sys/socket.h>

#include "ib/frame_codec.h"
#include "model/network/remote/guest_port.h"
#include "model/network/remote/outside.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using FrameBytes = std::vector<u8>;

struct ScriptedEthernet final : Ethernet {
  MacAddress address() const override { return {}; }
  size_t mtu() const override { return 1000; }
  bool has_link() const override { return is_plugged; }
  void send(ConstBytes head, ConstBytes /*rest*/) override { sent.push_back(copy_of(head)); }
  bool poll(const std::function<void(ConstBytes)>& receive) override {
    for (const FrameBytes& frame : std::exchange(arriving, {})) receive(frame);
    return false;
  }

  bool is_plugged = true;
  std::vector<FrameBytes> sent;
  std::vector<FrameBytes> arriving;
};

class WaysOut : public FabricRig {
 protected:
  static constexpr ib::Mac kStranger{2, 0, 0, 0, 0, 9};

  Result<Topology> with_outside(Topology topology, std::string_view local = "*") {
    TRY(topology.keep_here(local));
    topology.make_ethernet();
    TRY(add_outside(topology, [this](std::string_view text) { told.emplace_back(text); }));
    return topology;
  }

  void start(Topology topology, std::string_view local = "*") {
    uplink.reset();
    build(with_outside(std::move(topology), local));
    auto made = std::make_unique<ScriptedEthernet>();
    wire = made.get();
    uplink.emplace(*loop, *fabric, std::move(made),
                   [this](std::string_view text) { told.emplace_back(text); });
  }

  ib::Mac mac(std::string_view host) const {
    return fabric->topology()[port(host).node].ports[1].mac;
  }
  static FrameBytes frame(const ib::Mac& from, const ib::Mac& to, size_t payload = 46) {
    FrameBytes bytes(14 + payload, 7);
    ib::EthernetHeader{to, from, {}, ib::EtherType::kArp}.write(bytes);
    return bytes;
  }
  void send(std::string_view host, const FrameBytes& bytes) {
    fabric->transmit(port(host), *ib::plain_frame(bytes));
    settle();
  }
  void await(const std::function<bool()>& done) {
    for (const auto deadline = Clock::now() + 60s; !done(); loop->run_once(10ms))
      ASSERT_LT(Clock::now(), deadline);
    settle();
  }
  void arrive(FrameBytes bytes) {
    wire->arriving.push_back(std::move(bytes));
    await([this] { return wire->arriving.empty(); });
  }

  std::vector<std::string> told;
  ScriptedEthernet* wire = nullptr;
  std::optional<Uplink> uplink;
};

TEST_F(WaysOut, TheUplinkIsAtTheFirstHostsSwitchOrElseAtTheHost) {
  const Topology tree = fat_tree(4, 2).value();
  for (const auto& [local, place] :
       {std::pair{"*", "leaf0:5"}, {"host[23],leaf1", "leaf1:3"}, {"host5", "host5:1"}}) {
    start(tree, local);
    EXPECT_EQ(fabric->subnet().describe(*find_uplink(fabric->topology())), place);
    EXPECT_EQ(fabric->status(port(place)).state, ib::PortState::kActive);
    EXPECT_EQ(fabric->topology().nodes.size(), tree.nodes.size() + 1);
  }
  EXPECT_TRUE(told.empty());
}

TEST_F(WaysOut, APartWhoseHostsCannotAllReachTheUplinkIsRefused) {
  for (const auto& [local, cause] :
       {std::pair{"host[0-3],leaf[01]", "host2 cannot reach the uplink at leaf0:3"},
        {"host[01]", "host1 cannot reach the uplink at host0:1"},
        {"leaf0", "names no host"}}) {
    const auto refused = with_outside(fat_tree(4, 2).value(), local);
    EXPECT_TRUE(!refused && refused.error().message.contains(cause)) << local;
  }
  const auto pair = parse_topology("Hca 1 \"a\"\n[1] \"b\"[1]\n\nHca 1 \"b\"\n", "pair");
  EXPECT_TRUE(with_outside(pair.value()).error().message.contains("a is cabled straight to b"));
}

TEST_F(WaysOut, SwitchesLearnStationsOutsideAndKeepLocalFramesIn) {
  start(fat_tree(4, 2).value());
  const auto& near = adapter("host0").packets;
  const auto& far = adapter("host7").packets;
  arrive(frame(kStranger, ib::kBroadcastMac));
  arrive({1, 2, 3});
  EXPECT_EQ(near.size() + far.size(), 2U);
  send("host7", frame(mac("host7"), kStranger));
  EXPECT_EQ(near.size(), 1U) << "the frame was flooded";
  send("host7", frame(mac("host7"), mac("host0")));
  EXPECT_EQ(wire->sent, std::vector<FrameBytes>{frame(mac("host7"), kStranger)});
}

TEST_F(WaysOut, AnEchoIsNeitherDeliveredNorLearned) {
  start(default_topology());
  const auto& first = adapter("host0").packets;
  const auto& second = adapter("host1").packets;
  // A raw packet QP may send from any MAC.
  for (const ib::Mac& source : {mac("host0"), kStranger}) {
    send("host0", frame(source, ib::kBroadcastMac));
    arrive(wire->sent.back());
    send("host1", frame(mac("host1"), source));
  }
  EXPECT_EQ(first.size(), 2U);
  EXPECT_EQ(second.size(), 2U);
  EXPECT_EQ(wire->sent.size(), 2U);
  ASSERT_EQ(told.size(), 1U);
  EXPECT_TRUE(told[0].contains("the MAC of host0"));
}

TEST_F(WaysOut, TheUplinkKeepsToThePortsMtuAndFollowsItsLink) {
  start(default_topology());
  for (const size_t payload : {1001, 1000, 1400})
    send("host0", frame(mac("host0"), kStranger, payload));
  EXPECT_EQ(wire->sent, std::vector<FrameBytes>{frame(mac("host0"), kStranger, 1000)});
  ASSERT_EQ(told.size(), 1U);
  EXPECT_TRUE(told[0].contains("needs an MTU of 1001"));
  for (const bool is_plugged : {false, true}) {
    wire->is_plugged = is_plugged;
    await(
        [&] { return fabric->subnet()[*find_uplink(fabric->topology())].link_up() == is_plugged; });
  }
}

TEST_F(WaysOut, AGuestTakesTheCardsPlaceAndASlowOneLosesNothing) {
  start(default_topology());
  const auto& card = adapter("host0").packets;
  const auto& other = adapter("host1").packets;
  const Flow flow{.source = port("host1"), .ethernet = Encapsulation{mac("host0"), mac("host1")}};
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  const Fd guest(ends[0]);
  auto lent = GuestPort::open(*loop, *fabric, port("host0"), Fd(ends[1])).value();
  EXPECT_FALSE(fabric->trace(flow).clean);

  const FrameBytes out = frame(mac("host0"), mac("host1"));
  ASSERT_EQ(write(guest.get(), out.data(), out.size()), std::ssize(out));
  await([&] { return !other.empty(); });
  EXPECT_EQ(other[0].payload, out);

  for (size_t payload = 100; payload < 1100; ++payload)
    send("host1", frame(mac("host1"), mac("host0"), payload));
  EXPECT_TRUE(fabric->congested());
  await([&] { return !fabric->congested(); });  // A guest that reads nothing is not waited for.
  FrameBytes in(2000);
  for (ssize_t length = 114; length < 1114; loop->run_once({}))
    ASSERT_EQ(read(guest.get(), in.data(), in.size()), length++);
  EXPECT_TRUE(card.empty());

  lent.reset();
  send("host1", frame(mac("host1"), mac("host0")));
  EXPECT_EQ(card.size(), 1U);
  EXPECT_TRUE(fabric->trace(flow).clean);
}

}  // namespace
}  // namespace uhca::model
