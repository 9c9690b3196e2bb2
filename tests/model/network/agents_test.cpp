#include <random>

#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using ib::MadHeader;
using ib::PortInfo;
using ib::Smp;

constexpr u32 kInvalid = UMAD_STATUS_INVALID_ATTR_VALUE;

class NodeAgents : public FabricRig {
 protected:
  void SetUp() override { build_managed(fat_tree(4, 2)); }

  static ib::MadBuffer directed(u16 attribute, const std::vector<u8>& path) {
    auto smp = make_mad(UMAD_CLASS_SUBN_DIRECTED_ROUTE, UMAD_METHOD_GET, attribute);
    Smp::HopCount::set(smp, path.size());
    Smp::DrSlid::set(smp, kPermissiveLid);
    Smp::DrDlid::set(smp, kPermissiveLid);
    std::ranges::copy(path, Smp::InitialPath::of(smp).begin() + 1);
    return smp;
  }

  // Linux's ib_mad moves the hop pointer to 1 before it posts the SMP.
  std::vector<u8> from_host0(ib::MadBuffer smp) {
    Smp::HopPointer::set(smp, 1);
    return exchange("host0", kPermissiveLid, smp);
  }

  static std::string text_in(ConstBytes smp) {
    return smp.empty() ? "no answer" : reinterpret_cast<const char*>(Smp::Data::of(smp).data());
  }

  // Makes host0 the place where traps go.
  std::vector<Packet>& listen_for_traps() {
    fabric->set_capability_mask(port("host0"), ib::kIsSm);
    for (const char* name : {"host1", "leaf0:0", "leaf3:0"})
      set_port<PortInfo::SmLid>(name, lid("host0"));
    return adapter("host0").packets;
  }

  static u32 trap_number(const Packet& packet) {
    return ib::Notice::TrapNumber::get(Smp::Data::of(packet.payload));
  }
};

TEST_F(NodeAgents, AnswerDirectedRoutesWithNoLidsOrTables) {
  build(fat_tree(4, 2));
  EXPECT_EQ(text_in(from_host0(directed(UMAD_SM_ATTR_NODE_DESC, {1}))), "leaf0");
  const auto response = from_host0(directed(UMAD_SM_ATTR_NODE_DESC, {1, 4, 4, 2}));
  EXPECT_EQ(text_in(response), "host7");
  // What Linux's ib_mad expects of a response that it receives.
  EXPECT_EQ(MadHeader::Status::get(response), 0x8000U);
  EXPECT_EQ(Smp::HopPointer::get(response), 1U);
  EXPECT_TRUE(
      std::ranges::equal(Smp::ReturnPath::of(response).subspan(1, 4), std::array{1, 1, 4, 1}));
  EXPECT_EQ(adapter("host0").packets[0].slid, kPermissiveLid);
}

TEST_F(NodeAgents, DropDirectedRoutesThatLeadNowhere) {
  for (const auto& path : {std::vector<u8>{1, 5}, {1, 0}, {1, 2, 1}}) {
    EXPECT_EQ(text_in(from_host0(directed(UMAD_SM_ATTR_NODE_DESC, path))), "no answer");
  }
  auto too_long = directed(UMAD_SM_ATTR_NODE_DESC, {1});
  Smp::HopCount::set(too_long, 64);
  EXPECT_TRUE(from_host0(too_long).empty());
}

TEST_F(NodeAgents, FollowRoutesThatStartOrEndByLid) {
  auto first_by_lid = directed(UMAD_SM_ATTR_NODE_DESC, {2});
  Smp::DrSlid::set(first_by_lid, lid("host0"));
  EXPECT_EQ(text_in(exchange("host0", lid("leaf3:0"), first_by_lid)), "host7");

  auto last_by_lid = directed(UMAD_SM_ATTR_NODE_DESC, {1});
  Smp::DrDlid::set(last_by_lid, lid("host5"));
  EXPECT_EQ(text_in(from_host0(last_by_lid)), "host5");
}

TEST_F(NodeAgents, LeaveSmInfoAndOtherClassesToTheHost) {
  const auto sm_info = directed(UMAD_SM_ATTR_SM_INFO, {1, 2});
  EXPECT_EQ(status_of(from_host0(sm_info)), u32{UMAD_STATUS_ATTR_NOT_SUPPORTED});

  auto& arrived = adapter("host1").packets;
  EXPECT_TRUE(from_host0(sm_info).empty());
  ASSERT_EQ(arrived.size(), 1U);
  // The host's own driver records the last hop.
  EXPECT_EQ(Smp::HopPointer::get(arrived[0].payload), 2U);
  EXPECT_EQ(Smp::ReturnPath::of(arrived[0].payload)[2], 0);

  fabric->on_unattended_host([this](NodeId) { adapter("host2"); });
  exchange("host0", lid("host2"), make_mad(UMAD_CLASS_CM, UMAD_METHOD_SEND, 0x10));
  EXPECT_EQ(adapters[port("host2").node].packets.size(), 1U);
}

TEST_F(NodeAgents, APortMovesOneStateAtATime) {
  build(default_topology());
  EXPECT_EQ(set_port<PortInfo::State>("host0", 4), kInvalid);
  EXPECT_EQ(set_port<PortInfo::State>("host0", 2), kInvalid);
  EXPECT_EQ(set_port<PortInfo::State>("host0", 3), 0U);
  EXPECT_EQ(set_port<PortInfo::State>("host0", 4), 0U);
  EXPECT_EQ(set_port<PortInfo::State>("host0", 3), kInvalid);
  EXPECT_EQ(set_port<PortInfo::Lid>("host0", 0xc000), kInvalid);
  EXPECT_EQ(fabric->host_port(port("host0")).state, 4);

  set_port<PortInfo::PhysicalState>("switch0:1", 3);
  EXPECT_EQ(fabric->status(port("switch0:1")).physical_state, ib::PhysicalState::kDisabled);
  EXPECT_EQ(fabric->status(port("host0")).physical_state, ib::PhysicalState::kPolling);
  set_port<PortInfo::PhysicalState>("switch0:1", 2);
  EXPECT_EQ(fabric->status(port("host0")).state, ib::PortState::kInit);
}

TEST_F(NodeAgents, ANewSpeedOrWidthTakesEffectWhenTheLinkRetrains) {
  EXPECT_EQ(set_port<PortInfo::ExtendedSpeedEnabled>("leaf0:1", 4), kInvalid);
  set_port<PortInfo::ExtendedSpeedEnabled>("leaf0:1", 30);
  set_port<PortInfo::SpeedEnabled>("leaf0:1", 3);
  set_port<PortInfo::WidthEnabled>("host0", 1);
  EXPECT_EQ(to_string(fabric->status(port("host0")).rate), "4xEDR");
  set_port<PortInfo::State>("leaf0:1", 1);
  EXPECT_EQ(to_string(fabric->status(port("host0")).rate), "1xDDR");
}

TEST_F(NodeAgents, TellTheAdapterWhatChanged) {
  auto& events = adapter("host1").events;
  set_port<PortInfo::SmSl>("host1", 1);
  set_port<PortInfo::Lid>("host1", 99);
  set_port<PortInfo::ClientReregister>("host1", 1);
  set("host1", UMAD_SM_ATTR_PKEY_TABLE, 3, [](Bytes block) { block[63] = 7; });
  set("host1", UMAD_SM_ATTR_GUID_INFO, 0, [](Bytes block) { block[7] = block[15] = 9; });
  EXPECT_EQ(events, (std::vector{PortEvent::kLidChanged, PortEvent::kReregister,
                                 PortEvent::kPkeysChanged, PortEvent::kGuidsChanged}));
  const HostPort view = fabric->host_port(port("host1"));
  EXPECT_EQ(view.pkeys[127], 7);
  EXPECT_EQ(view.gids[1], (Gid{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9}));
  EXPECT_NE(view.gids[0][15], 9);
}

TEST_F(NodeAgents, AnMkeyGuardsByItsProtectionLevel) {
  listen_for_traps();
  set_port<PortInfo::Mkey>("host1", 0x1234);
  const auto ask = [this](u8 method, u64 mkey) {
    auto smp = make_mad(UMAD_CLASS_SUBN_LID_ROUTED, method, UMAD_SM_ATTR_PORT_INFO);
    Smp::Mkey::set(smp, mkey);
    const auto response = exchange("host2", lid("host1"), smp);
    return response.empty() ? -1 : static_cast<int>(PortInfo::Mkey::get(Smp::Data::of(response)));
  };
  EXPECT_EQ(ask(UMAD_METHOD_GET, 0), 0x1234);
  EXPECT_EQ(ask(UMAD_METHOD_SET, 0), -1);
  set_port<PortInfo::MkeyProtection>("host1", 1);
  EXPECT_EQ(ask(UMAD_METHOD_GET, 0), 0);
  set_port<PortInfo::MkeyProtection>("host1", 2);
  EXPECT_EQ(ask(UMAD_METHOD_GET, 0), -1);
  EXPECT_EQ(ask(UMAD_METHOD_GET, 0x1234), 0x1234);
  EXPECT_EQ(port_field<PortInfo::MkeyViolations>("host1"), 2U);
  EXPECT_EQ(trap_number(adapter("host0").packets.at(0)), 256U);

  set_port<PortInfo::MkeyLeasePeriod>("host1", 1);
  EXPECT_EQ(ask(UMAD_METHOD_GET, 0), -1);
  const auto lease_end = Clock::now() + std::chrono::seconds(1);
  while (Clock::now() <= lease_end) loop->run_once(std::chrono::milliseconds(50));
  EXPECT_EQ(ask(UMAD_METHOD_GET, 0), 0x1234);
}

TEST_F(NodeAgents, ATrapIsRepeatedUntilItIsRepressed) {
  auto& traps = listen_for_traps();
  ASSERT_TRUE(fabric->plug(port("host7"), false));
  ASSERT_TRUE(fabric->plug(port("host1"), false));
  settle();
  ASSERT_EQ(traps.size(), 2U);
  EXPECT_EQ(trap_number(traps[0]), 128U);
  EXPECT_EQ(traps[0].slid, lid("leaf3:0"));

  Packet repress = traps[0];
  std::swap(repress.slid, repress.dlid);
  MadHeader::Method::set(repress.payload, UMAD_METHOD_TRAP_REPRESS);
  fabric->transmit(port("host0"), repress);
  for (int turn = 0; turn < 100 && traps.size() == 2; ++turn)
    loop->run_once(std::chrono::seconds(1));
  ASSERT_EQ(traps.size(), 3U);
  EXPECT_EQ(traps[2].slid, lid("leaf0:0"));
}

TEST_F(NodeAgents, TrapANewSubnetManagerAndBadKeys) {
  auto& traps = listen_for_traps();
  fabric->set_capability_mask(port("host1"), ib::kIsSm);
  for (int i = 0; i < 3; ++i)
    fabric->report(port("host1"), Violation::kPkey, datagram("host2", "host1"));
  settle();
  ASSERT_EQ(traps.size(), 2U);
  EXPECT_EQ(trap_number(traps[0]), 144U);
  EXPECT_EQ(trap_number(traps[1]), 257U);
  EXPECT_EQ(port_field<PortInfo::PkeyViolations>("host1"), 3U);
  EXPECT_NE(port_field<PortInfo::CapabilityMask>("host1") & ib::kHasTraps, 0U);
}

TEST_F(NodeAgents, CountersSaturateInThirtyTwoBitsAndResetBySelection) {
  fabric->account(trace("host7", "host6"), {5, u64{1} << 40});
  const auto ask = [this](u8 method, u16 attribute, u8 number, u8 selected) {
    auto mad = make_mad(UMAD_CLASS_PERF_MGMT, method, attribute);
    mad[65] = number;
    mad[67] = selected;
    return exchange("host0", lid("leaf3:0"), mad);
  };
  using Data32 = Field<512 + 192, 32>;
  using Data64 = Field<512 + 64, 64>;
  using Packets64 = Field<512 + 192, 64>;
  EXPECT_EQ(Data32::get(ask(UMAD_METHOD_GET, 0x12, 1, 0)), 0xffff'ffffU);
  EXPECT_EQ(Data64::get(ask(UMAD_METHOD_GET, 0x1d, 1, 0)), u64{1} << 38);
  EXPECT_EQ(Packets64::get(ask(UMAD_METHOD_GET, 0x1d, 0xff, 0)), 5U + 2);  // with two responses
  const auto after_reset = ask(UMAD_METHOD_SET, 0x1d, 1, 1);
  EXPECT_EQ(Data64::get(after_reset), 0U);
  EXPECT_EQ(Packets64::get(after_reset), 5U);
  EXPECT_EQ(status_of(ask(UMAD_METHOD_GET, 0x12, 5, 0)), kInvalid);
}

TEST_F(NodeAgents, SurviveRandomMads) {
  std::mt19937 random(11);
  constexpr u16 kAttributes[] = {1,    0x10, 0x11, 0x12, 0x14, 0x15,  0x16,
                                 0x17, 0x18, 0x19, 0x1b, 0x1d, 0xff90};
  size_t served = 0;
  for (int round = 0; round < 3000; ++round) {
    const auto few_bits = random();
    ib::MadBuffer mad = make_mad(std::array{1, 0x81, 4}[random() % 3], 1 + random() % 2,
                                 kAttributes[random() % std::size(kAttributes)],
                                 few_bits & random() & (round % 2 == 0 ? 0x3'0307 : ~0U));
    for (u8& byte : Bytes(mad).subspan(32)) byte = random() % 4 == 0 ? random() % 6 : 0;
    Smp::HopCount::set(mad, random() % 4);
    Smp::HopPointer::set(mad, random() % 4);
    exchange("host0", random() % 2 == 0 ? kPermissiveLid : static_cast<Lid>(random() % 16), mad);
    const bool answered =
        fabric->local_mad(port(round % 3 == 0 ? "host3" : "leaf1:1"), mad, {true});
    served += answered && status_of(mad) == 0 ? 1 : 0;
    trace("host2", "host3");
  }
  EXPECT_GT(served, 300U);
}

}  // namespace
}  // namespace uhca::model
