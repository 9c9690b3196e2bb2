// The baseboard agent and the registers. Offsets here are bytes, taken from the public sources that
// docs/health.md names, so that a slip in ib/ cannot pass.
#include <gmock/gmock.h>

#include "base/byte_order.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using testing::ElementsAre;
using Octets = std::vector<u8>;

constexpr u8 kBmGet = UMAD_METHOD_GET;
constexpr u8 kBmSet = UMAD_METHOD_SET;
constexpr u8 kBmSend = UMAD_METHOD_SEND;

Octets slice_of(ConstBytes bytes, size_t offset, size_t count) {
  return bytes.size() < offset + count ? Octets{} : copy_of(bytes.subspan(offset, count));
}

class BaseboardRig : public FabricRig {
 protected:
  void SetUp() override { build_managed(default_topology()); }

  NodeId a_switch() const { return port("switch0:0").node; }
  bool is_on() const { return fabric->subnet()[a_switch()].powered; }

  ib::MadBuffer request(u8 method, u16 attribute, const Octets& data, u64 key = 0) const {
    ib::MadBuffer mad = make_mad(UMAD_CLASS_BM, method, attribute);
    store_be<u64>(&mad[24], key);
    std::ranges::copy(data, &mad[64]);
    return mad;
  }
  Octets to_switch(const ib::MadBuffer& mad) { return exchange("host0", lid("switch0:0"), mad); }
  Octets call(u8 method, u16 attribute, const Octets& data = {}, u64 key = 0) {
    return to_switch(request(method, attribute, data, key));
  }

  // Returns the response's parameters, of which the first is the status.
  Octets command(u16 attribute, Octets parameters = {}, u64 key = 0) {
    parameters.insert(parameters.begin(), {0x12, 0x34, 0xfe, static_cast<u8>(parameters.size())});
    const Octets response = call(kBmSend, attribute, parameters, key);
    if (response.empty()) return {};
    EXPECT_THAT(slice_of(response, 3, 3), ElementsAre(kBmSend, 0, 0));
    EXPECT_EQ(ib::MadHeader::Modifier::get(response), 1);
    EXPECT_THAT(slice_of(response, 64, 3), ElementsAre(0x12, 0x34, 0xe0));
    return slice_of(response, 68, response[67]);
  }

  // Traps then go to QP 9 of host1.
  std::vector<Packet>& subscribe() {
    Octets info(72);
    store_be<u16>(&info[60], raw(lid("host1")));
    store_be<u32>(&info[64], 9);
    store_be<u32>(&info[68], 0x8001'0000);
    EXPECT_EQ(slice_of(call(kBmSet, 1, info), 64 + 40, 32), slice_of(info, 40, 32));
    return adapter("host1").packets;
  }

  void heat(int celsius) {
    fabric->change_baseboard(
        a_switch(), [=](Baseboard& board) { board.set_temperature(0, ib::degrees(celsius)); });
    settle();
  }

  // Returns the status of the register's access, after `edit` has had the TLVs.
  u32 register_status(u8 mad_method, u16 id, u8 method, const Edit& edit = [](Bytes) {}) {
    ib::MadBuffer smp = make_mad(UMAD_CLASS_SUBN_LID_ROUTED, mad_method, 0xff52);
    const Octets tlvs{0x08, 4, 0, 0, static_cast<u8>(id >> 8), static_cast<u8>(id), method, 1};
    std::ranges::copy(tlvs, &smp[64]);
    store_be<u16>(&smp[80], 3 << 11 | 9);
    edit(ib::Smp::Data::of(smp));
    const Octets response = to_switch(smp);
    EXPECT_EQ(status_of(response), 0);
    return response.at(66);
  }
};

TEST_F(BaseboardRig, ReadingANodeAllocatesNothing) {
  EXPECT_THAT(slice_of(call(kBmGet, 1), 64, 4), ElementsAre(1, 1, 0x01, 0x01));
  EXPECT_EQ(command(0x2f, {0x02, 0x55, 0x48}).size(), 1 + 3 + 6 * (2 + 6 + 2 + 1));
  EXPECT_EQ(register_status(kBmSet, 0x900a, 1), 0);
  for (const Node& node : fabric->subnet().nodes()) EXPECT_EQ(node.own_baseboard, nullptr);
}

TEST_F(BaseboardRig, AHostWithNoProgramAnswersAndIsNotStarted) {
  fabric->on_unattended_host([](NodeId) { ADD_FAILURE() << "the host was started"; });
  const Octets response = exchange("host0", lid("host1"), request(kBmSend, 0x2b, {}));
  EXPECT_THAT(slice_of(response, 67, 2), ElementsAre(6, 0));
}

TEST_F(BaseboardRig, CommandsReachTheModules) {
  fabric->change_baseboard(a_switch(), [](Baseboard& board) {
    board.fans[2] = 0x123;
    board.supplies[1] = ib::ModuleState::kAbsent;
  });
  heat(-3);
  EXPECT_THAT(command(0x2c, {0x42}), ElementsAre(0, 0x42, 1, 0x01, 0x23, 0x07, 0xd0));
  EXPECT_THAT(command(0x2c, {0x90}), ElementsAre(0, 0x90, 0, 0xff, 0xe8, 0x02, 0xd0));
  EXPECT_THAT(command(0x2c, {0xb1}), ElementsAre(0, 0xb1, 2, 0, 0, 0, 0));
  EXPECT_THAT(command(0x2a, {1}), ElementsAre(0));
  EXPECT_THAT(command(0x2b), ElementsAre(0, 1, 0, 0x04, 0x02, 0));
  EXPECT_THAT(command(0x22), ElementsAre(0));
  EXPECT_THAT(command(0x2b), ElementsAre(0, 0, 0, 0x04, 0x02, 0));
}

TEST_F(BaseboardRig, WrittenVpdOutlastsAPowerCycleAndTheKeyDoesNot) {
  EXPECT_THAT(command(0x20, {0xa8, 0, 2, 0x02, 0x10, 'h', 'i'}), ElementsAre(0));
  call(kBmSet, 0x10, {0, 0, 0, 0, 0, 0, 0, 7});
  EXPECT_THAT(command(0x25, {2}, 7), ElementsAre(0));
  while (count("host0", Counter::kLinkDowned) == 0) loop->run_once(1s);
  settle();
  EXPECT_THAT(command(0x21, {0xa8, 0, 3, 0x02, 0x0f}), ElementsAre(0, 0, 'h', 'i'));
  EXPECT_THAT(command(0x21, {0xa0, 0, 3, 0x02, 0x0f}), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(command(0x23, {1}), ElementsAre(0));
  while (is_on()) loop->run_once(1s);
}

TEST_F(BaseboardRig, MalformedMadsGetTheStandardsStatus) {
  const auto status_with = [&](size_t offset, u8 byte) {
    ib::MadBuffer mad = request(kBmSend, 0x2b, {});
    mad[offset] = byte;
    return status_of(to_switch(mad));
  };
  EXPECT_EQ(status_with(2, 2), 0x04);     // the class's version
  EXPECT_EQ(status_with(3, 0x12), 0x08);  // the method
  EXPECT_EQ(status_with(17, 0x30), 0x0c);
  EXPECT_EQ(status_with(17, 0x10), 0x0c);  // BKeyInfo cannot be sent.
  EXPECT_EQ(status_with(23, 2), 0x1c);     // the modifier
  EXPECT_EQ(status_with(67, 189), 0x1c);   // the count of parameters
  EXPECT_EQ(status_of(call(kBmGet, 0x25, {0, 0, 0, 1, 1})), 0x0c);
  Octets no_qp(72);
  no_qp[61] = 1;
  EXPECT_EQ(status_of(call(kBmSet, 1, no_qp)), 0x1c);

  ib::MadBuffer response = request(kBmSend, 0x2b, {});
  response[23] = 1;
  EXPECT_THAT(to_switch(response), ElementsAre());
}

TEST_F(BaseboardRig, MalformedCommandsGetTheirOwnStatus) {
  EXPECT_THAT(command(0x27), ElementsAre(0x04));
  EXPECT_THAT(command(0x2f, {0x00, 0x06, 0x6a}), ElementsAre(0x04));
  EXPECT_THAT(command(0x25, {3}), ElementsAre(0x05));
  EXPECT_THAT(command(0x21, {0xa0, 0}), ElementsAre(0x05));
  EXPECT_THAT(command(0x20, {0xa0, 0, 1, 0, 0x3e, 1}), ElementsAre(0x40));
  EXPECT_THAT(command(0x2c, {0x46}), ElementsAre(0x41));
  EXPECT_THAT(command(0x21, {0xa2, 0, 1, 0, 0}), ElementsAre(0x44));
  EXPECT_THAT(command(0x21, {0xa0, 0, 1, 0x02, 0x80}), ElementsAre(0x45));
  EXPECT_THAT(command(0x21, {0xa0, 0, 2, 0x02, 0x7f}), ElementsAre(0x46));
  EXPECT_THAT(command(0x21, {0xa0, 0, 40, 0, 0}), ElementsAre(0x46));
  EXPECT_THAT(command(0x20, {0xa0, 0, 2, 0x02, 0, 1}), ElementsAre(0x46));
}

TEST_F(BaseboardRig, MalformedRegisterAccessesAreRefused) {
  EXPECT_EQ(register_status(kBmSet, 0x900a, 1, [](Bytes data) { data[0] = 0x10; }), 3);
  EXPECT_EQ(register_status(kBmSet, 0x1234, 1), 4);
  EXPECT_EQ(register_status(kBmSet, 0x900a, 1, [](Bytes data) { data[7] = 3; }), 5);
  EXPECT_EQ(register_status(kBmSet, 0x9003, 2), 6);
  EXPECT_EQ(register_status(kBmGet, 0x902b, 2), 6) << "a Get needs no M_Key, so it may not write";
  EXPECT_EQ(register_status(kBmSet, 0x900a, 1, [](Bytes data) { data[17] = 13; }), 7);
  EXPECT_EQ(register_status(kBmSet, 0x900a, 1, [](Bytes data) { data[23] = 2; }), 7);
  for (const u32 modifier : {0x0040'0000, 0x0001'0002, 0x0039'0000, 0x0093'0000})
    EXPECT_EQ(status_of(to_switch(make_mad(0x0a, kBmGet, 0x50, modifier))), 0x1c) << modifier;
  EXPECT_EQ(status_of(to_switch(make_mad(0x0a, kBmSet, 0x17))), 0x0c);
}

TEST_F(BaseboardRig, AWrongKeyIsRefusedCountedAndReported) {
  const std::vector<Packet>& traps = subscribe();
  call(kBmSet, 0x10, {0, 0, 0, 0, 0, 0, 0, 7, 0x80, 0, 0, 0});
  EXPECT_THAT(command(0x2a, {1}, 8), ElementsAre());
  EXPECT_THAT(call(kBmSet, 0x10, {}, 8), ElementsAre());
  EXPECT_THAT(call(kBmGet, 0x2b, {}, 8), ElementsAre());
  EXPECT_THAT(slice_of(call(kBmGet, 0x10), 71, 7), ElementsAre(0, 0x80, 0, 0, 0, 0, 3));
  EXPECT_THAT(slice_of(call(kBmGet, 0x10, {}, 7), 71, 2), ElementsAre(7, 0x80));
  EXPECT_THAT(command(0x2b, {}, 7), ElementsAre(0, 0, 0, 0, 0, 0));

  ASSERT_FALSE(traps.empty());
  const Octets& trap = traps[0].payload;
  EXPECT_EQ(traps[0].dest_qp, QpNumber{9});
  EXPECT_THAT(slice_of(trap, 1, 3), ElementsAre(5, 1, UMAD_METHOD_TRAP));
  EXPECT_THAT(slice_of(trap, 64, 6), ElementsAre(0x82, 0, 0, 2, 0x01, 0x03));
  EXPECT_THAT(slice_of(trap, 74, 6), ElementsAre(0, raw(lid("host0")), kBmSend, 0, 0, 0x2a));
  EXPECT_EQ(load_be<u64>(&trap[88]), 8);
}

TEST_F(BaseboardRig, TheKeyCanBeReadOnceItsLeaseHasRunOut) {
  call(kBmSet, 0x10, {0, 0, 0, 0, 0, 0, 0, 7, 0x80, 0, 0, 100});
  const auto let_lease_pass = [&] {
    fabric->change_baseboard(a_switch(), [](Baseboard& board) {
      if (board.memory.bkey_lease_end) *board.memory.bkey_lease_end -= 100s;
    });
  };
  command(0x2b);
  command(0x2b, {}, 7);  // The manager is alive, which ends the countdown.
  let_lease_pass();
  EXPECT_THAT(slice_of(call(kBmGet, 0x10), 71, 2), ElementsAre(0, 0x80));
  command(0x2b);
  EXPECT_THAT(slice_of(call(kBmGet, 0x10), 71, 2), ElementsAre(0, 0x80));
  let_lease_pass();
  EXPECT_THAT(slice_of(call(kBmGet, 0x10), 71, 2), ElementsAre(7, 0));
}

TEST_F(BaseboardRig, HeatRaisesATrapAndThenCutsThePower) {
  std::vector<Packet>& traps = subscribe();
  heat(90);
  EXPECT_TRUE(traps.empty());
  heat(95);
  ASSERT_FALSE(traps.empty());
  EXPECT_THAT(slice_of(traps[0].payload, 64, 6), ElementsAre(0x81, 0, 0, 2, 0x01, 0x04));
  EXPECT_THAT(slice_of(traps[0].payload, 74, 14),
              ElementsAre(11, 1, 0x02, 0x55, 0x48, 0, 1, 0, 0, 0, 0x90, 1, 0x02, 0xf8));
  heat(110);
  EXPECT_TRUE(is_on());

  heat(111);
  EXPECT_EQ(traps.back().payload[79], 0x02) << "the last trap tells of the shutdown";
  EXPECT_FALSE(is_on());
  fabric->set_power(a_switch(), true);
  EXPECT_FALSE(is_on());
  heat(45);
  EXPECT_FALSE(is_on());
  fabric->set_power(a_switch(), true);
  EXPECT_TRUE(is_on());
}

TEST_F(BaseboardRig, AWrittenThresholdRaisesATrapAndLastsUntilAReset) {
  const auto set_threshold = [&](int celsius) {
    return register_status(kBmSet, 0x900a, 2,
                           [=](Bytes data) { store_be<u16>(&data[34], celsius * 8); });
  };
  const std::vector<Packet>& traps = subscribe();
  EXPECT_EQ(set_threshold(111), 7);
  EXPECT_EQ(set_threshold(40), 0);
  EXPECT_FALSE(traps.empty());
  EXPECT_THAT(command(0x2b), ElementsAre(0, 0, 1, 0, 0, 0));
  command(0x22);
  EXPECT_THAT(command(0x2b), ElementsAre(0, 0, 0, 0, 0, 0));
}

TEST_F(BaseboardRig, ConfigurationSpaceIsBounded) {
  const auto write = [&](u32 word, u8 value) {
    ib::MadBuffer mad = make_mad(0x0a, kBmSet, 0x50, 1U << 16 | 4 * word);
    mad[35] = value;
    return status_of(to_switch(mad));
  };
  for (u32 word = 0; word < 4096; ++word) ASSERT_EQ(write(word, 1), 0);
  EXPECT_EQ(write(4096, 1), 0x1c);
  EXPECT_EQ(write(0, 0), 0);
  EXPECT_EQ(write(4096, 1), 0);
}

TEST_F(BaseboardRig, TheSemaphoreHasOneHolder) {
  const auto access = [&](u8 method) {
    return to_switch(make_mad(0x0a, method, 0x50, 0x0a01'24f8)).at(35);
  };
  EXPECT_EQ(access(kBmGet), 0);
  // Its lease must not run out on a busy machine.
  fabric->change_baseboard(a_switch(),
                           [](Baseboard& board) { board.memory.semaphore_until += 1h; });
  EXPECT_EQ(access(kBmGet), 1);
  access(kBmSet);
  EXPECT_EQ(access(kBmGet), 0);
}

TEST_F(BaseboardRig, ATrapIsRepeatedUntilItIsRepressed) {
  const std::vector<Packet>& traps = subscribe();
  heat(95);
  while (traps.size() < 2) loop->run_once(1s);
  auto repress = from_bytes<ib::MadBuffer>(traps[0].payload);
  ib::MadHeader::Method::set(repress, UMAD_METHOD_TRAP_REPRESS);
  EXPECT_THAT(to_switch(repress), ElementsAre());
  const size_t before = traps.size();
  bool waited = false;
  const auto timer = loop->after(1100ms, [&] { waited = true; });
  while (!waited) loop->run_once(1s);
  EXPECT_EQ(traps.size(), before);
}

}  // namespace
}  // namespace uhca::model
