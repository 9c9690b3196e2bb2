// Two machines' parts of one fabric, on an Ethernet that the test controls.
#include "model/network/remote/tunnel.h"

#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using namespace std::chrono_literals;

// Like a real port's receive ring, it loses what does not fit.
struct Segment {
  static constexpr size_t kRing = 256;
  std::array<std::deque<std::vector<u8>>, 2> rings;
  std::function<bool(ConstBytes)> lose = [](ConstBytes) { return false; };
};

struct FakeEthernet final : Ethernet {
  FakeEthernet(Segment& segment, u8 side) : segment(segment), side(side) {}

  MacAddress address() const override { return {2, 0, 0, 0, 0, side}; }
  size_t mtu() const override { return 576; }

  void send(ConstBytes head, ConstBytes rest) override {
    std::vector<u8> frame(head.begin(), head.end());
    frame.insert(frame.end(), rest.begin(), rest.end());
    EXPECT_LE(frame.size(), mtu() + 14);
    frame.resize(std::max<size_t>(frame.size(), 60));
    auto& ring = segment.rings[1 - side];
    if (!segment.lose(frame) && ring.size() < Segment::kRing) ring.push_back(std::move(frame));
  }

  bool poll(const std::function<void(ConstBytes)>& receive) override {
    const auto burst = std::exchange(segment.rings[side], {});
    for (const auto& frame : burst) receive(frame);
    return !burst.empty();
  }

  Segment& segment;
  u8 side;
};

class TwoMachines : public FabricRig {
 protected:
  static constexpr PortId kHost1{NodeId{1}, 1};

  static Topology part(std::string_view nodes, Topology topology = default_topology()) {
    EXPECT_TRUE(topology.keep_here(nodes));
    return topology;
  }

  void SetUp() override {
    build_managed(part("host0, sw*"));
    here = join(*fabric, 0);
    start_far_machine(part("host1"));
  }

  std::unique_ptr<Tunnel> join(Fabric& machine, u8 side) {
    return std::make_unique<Tunnel>(*loop, machine, std::make_unique<FakeEthernet>(segment, side),
                                    [this](std::string_view) { ++complaints; });
  }

  void start_far_machine(Topology topology) {
    there.reset();
    far = std::make_unique<Fabric>(*loop, std::move(topology));
    ASSERT_TRUE(far->manage_statically());
    far->attach(kHost1.node, &host1);
    there = join(*far, 1);
  }

  void run_until(const std::function<bool()>& done) {
    for (const auto deadline = Clock::now() + 60s; !done(); loop->run_once(10ms)) {
      ASSERT_LT(Clock::now(), deadline);
    }
  }

  void await_both(ib::PortState state) {
    run_until([&] {
      return fabric->status(port("switch0:2")).state == state && far->status(kHost1).state == state;
    });
  }

  void send(u32 psn, size_t bytes) {
    fabric->transmit(port("host0"), {.dlid = Lid{2},
                                     .slid = Lid{1},
                                     .dest_qp = QpNumber{7},
                                     .psn = psn,
                                     .payload = std::vector<u8>(bytes, psn)});
  }

  Segment segment;
  RecordingAdapter host1;
  std::unique_ptr<Fabric> far;
  std::unique_ptr<Tunnel> here;
  std::unique_ptr<Tunnel> there;
  int complaints = 0;
};

TEST_F(TwoMachines, ABurstLargerThanTheRingArrivesWholeAndInOrder) {
  EXPECT_EQ(fabric->topology().find_node("host1").error().code, EREMOTE);
  EXPECT_EQ(far->topology().first_host(), kHost1.node);
  await_both(ib::PortState::kActive);
  for (u32 psn = 0; psn < 300; ++psn) send(psn, psn * 4096 / 299);
  run_until([this] { return host1.packets.size() == 300; });
  for (u32 psn = 0; psn < 300; ++psn) {
    EXPECT_EQ(host1.packets[psn].payload, std::vector<u8>(psn * 4096 / 299, psn));
  }
}

TEST_F(TwoMachines, StaticRoutesLeadThroughTheOtherMachinesSwitches) {
  here.reset();
  segment.rings = {};
  build_managed(part("host[2-7],leaf[1-3],spine1", fat_tree(4, 2).value()));
  here = join(*fabric, 0);
  start_far_machine(part("host[01],leaf0,spine0", fat_tree(4, 2).value()));
  run_until([this] {
    const auto is_active = [this](const char* name) {
      const PortId near = port(name);
      return fabric->status(near).state == ib::PortState::kActive &&
             far->status(*fabric->subnet()[near].peer).state == ib::PortState::kActive;
    };
    return std::ranges::all_of(std::array{"leaf1:3", "leaf2:3", "leaf3:3", "spine1:1"}, is_active);
  });
  const Packet packet{
      .dlid = far->host_port(kHost1).lid, .slid = lid("host7"), .dest_qp = QpNumber{7}};
  ASSERT_EQ(fabric->trace({port("host7"), packet.slid, packet.dlid}).obstacle, "");
  fabric->transmit(port("host7"), packet);
  run_until([this] { return !host1.packets.empty(); });
}

TEST_F(TwoMachines, ALostPieceCostsOnePacketAndIsCounted) {
  await_both(ib::PortState::kActive);
  // Of three packets in three pieces each, the first loses its last and the second its middle.
  segment.lose = [](ConstBytes frame) {
    const u32 sequence = TunnelFrame::Sequence::get(frame);
    return TunnelFrame::IsHello::get(frame) == 0 && (sequence == 2 || sequence == 4);
  };
  for (u32 psn = 0; psn < 3; ++psn) send(psn, 1500);
  run_until([this] { return !host1.packets.empty(); });
  EXPECT_EQ(host1.packets[0].psn, 2U);
  EXPECT_EQ(far->counters(kHost1)[Counter::kRcvErrors], 2U);
}

TEST_F(TwoMachines, BothEndsSeeAPulledCableAndANewSpeed) {
  await_both(ib::PortState::kActive);
  ASSERT_TRUE(far->plug(kHost1, false));
  await_both(ib::PortState::kDown);
  ASSERT_TRUE(far->plug(kHost1, true));
  await_both(ib::PortState::kActive);

  set_port<ib::PortInfo::ExtendedSpeedEnabled>("switch0:2", 1);
  set_port<ib::PortInfo::State>("switch0:2", 1);
  run_until([this] { return to_string(far->status(kHost1).rate) == "4xFDR"; });
  EXPECT_EQ(far->counters(kHost1)[Counter::kLinkDowned], 2U);
}

TEST_F(TwoMachines, SilenceOrAnotherTopologyTakesTheLinkDownUntilThePeerReturns) {
  await_both(ib::PortState::kActive);
  start_far_machine(part("host1", fat_tree(4, 2).value()));
  await_both(ib::PortState::kDown);
  EXPECT_EQ(complaints, 2);
  start_far_machine(part("host1"));
  await_both(ib::PortState::kActive);
  send(1, 8);
  run_until([this] { return host1.packets.size() == 1; });
}

}  // namespace
}  // namespace uhca::model
