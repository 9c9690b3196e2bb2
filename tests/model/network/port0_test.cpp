// A switch's enhanced port 0, beside a base one.
#include "ib/performance.h"
#include "model/network/reach.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using ib::PortState;

class Port0 : public FabricRig {
 protected:
  void SetUp() override {
    Topology topology = fat_tree(4, 2).value();
    topology.nodes[raw(topology.find_node("leaf0").value())].enhanced_port0 = true;
    build(topology);
  }

  PortState state(std::string_view name) const { return fabric->status(port(name)).state; }
  bool answers(std::string_view name, u8 management_class) {
    const u16 attribute =
        ib::is_smp_class(management_class) ? +UMAD_SM_ATTR_NODE_INFO : +UMAD_ATTR_CLASS_PORT_INFO;
    return !exchange("host0", lid(name), make_mad(management_class, UMAD_METHOD_GET, attribute))
                .empty();
  }
};

TEST_F(Port0, AnEnhancedOneWaitsForItsManager) {
  EXPECT_EQ(state("leaf0:0"), PortState::kInit);
  EXPECT_EQ(state("leaf1:0"), PortState::kActive);
  EXPECT_NE(set_port<PortInfo::State>("leaf0:0", PortState::kActive), 0U);
  EXPECT_EQ(set_port<PortInfo::State>("leaf0:0", PortState::kArmed), 0U);
  EXPECT_EQ(set_port<PortInfo::State>("leaf0:0", PortState::kActive), 0U);
  EXPECT_EQ(state("leaf0:0"), PortState::kActive);
  for (const bool on : {false, true}) fabric->set_power(port("leaf0:0").node, on);
  EXPECT_EQ(state("leaf0:0"), PortState::kInit);
}

TEST_F(Port0, OnlySmpsPassUntilItIsActive) {
  ASSERT_TRUE(fabric->manage_statically());
  EXPECT_TRUE(answers("leaf0:0", UMAD_CLASS_PERF_MGMT));
  for (const auto* name : {"leaf0:0", "leaf1:0"}) set_port<PortInfo::State>(name, PortState::kDown);
  EXPECT_EQ(state("leaf0:0"), PortState::kInit);
  EXPECT_TRUE(answers("leaf0:0", UMAD_CLASS_SUBN_LID_ROUTED));
  EXPECT_FALSE(answers("leaf0:0", UMAD_CLASS_PERF_MGMT));
  EXPECT_EQ(count("leaf0:0", Counter::kInactiveDiscards), 1U);
  EXPECT_TRUE(answers("leaf1:0", UMAD_CLASS_PERF_MGMT));
  const BringUp progress = bring_up(fabric->subnet(), port("host0").node);
  EXPECT_EQ(progress.active + 1, progress.total);
}

TEST_F(Port0, ItHasCountersAndLanesOfItsOwn) {
  ASSERT_TRUE(fabric->manage_statically());
  for (const auto* name : {"leaf0:0", "leaf1:0"}) {
    const bool enhanced = name == std::string_view("leaf0:0");
    EXPECT_TRUE(answers(name, UMAD_CLASS_PERF_MGMT));
    EXPECT_EQ(count(name, Counter::kRcvPackets), enhanced ? 1U : 0U);
    EXPECT_EQ(count(name, Counter::kXmitPackets), enhanced ? 1U : 0U);
    set_port<PortInfo::OperationalVls>(name, 1);
    EXPECT_EQ(port_field<PortInfo::OperationalVls>(name), enhanced ? 1U : 4U);
    // Every SL that comes from ports 1 to 4 is to reach port 0 on VL 1.
    for (u32 entry = 1; entry <= 4; ++entry)
      set(name, UMAD_SM_ATTR_SLVL_TABLE, entry << 8, [](Bytes map) { map[0] = 0x11; });
    EXPECT_EQ(answers(name, UMAD_CLASS_PERF_MGMT), !enhanced);
  }
}

TEST_F(Port0, ItCountsAmongAllPorts) {
  ASSERT_TRUE(fabric->manage_statically());
  auto mad = make_mad(UMAD_CLASS_PERF_MGMT, UMAD_METHOD_GET, ib::kPortCountersAttribute);
  ib::CounterSelection::Port::set(ib::PerformanceMad::Data::of(mad), 0xff);
  const std::vector<u8> reply = exchange("host0", lid("leaf0:0"), mad);
  ASSERT_EQ(reply.size(), mad.size());
  // Port 1 has received the request, and then port 0 has.
  EXPECT_EQ(ib::PortCounters::RcvPackets::get(ib::PerformanceMad::Data::of(reply)), 2U);
}

}  // namespace
}  // namespace uhca::model
