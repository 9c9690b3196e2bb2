// The sweep of `uhca health`, against what a Quantum switch's registers hold and the model's do
// not.
#include "mad/sweep/sweep.h"

#include <gmock/gmock.h>

#include "base/byte_order.h"

namespace uhca::mad::health {
namespace {

using testing::ElementsAre;

// Every request reaches one node. Offsets are bytes, as mstflint's register database has them.
class ScriptedNode : public testing::Test, public Port {
 protected:
  // A register that is not here is refused.
  std::map<u16, std::vector<u32>> registers{
      {0x900a, {0, 0x1b0, 0, 0x348}},  // MTMP
      {0x9001, {0, 0x1ffe'0000}},      // MFCR has fans 1 to 12.
      {0x9003, {0, 5426}},             // MFSM
      {0x9007, {0, 0}},                // FORE
      {0x900d, {}},                    // MSPS is empty if the switch has no supplies of its own.
  };
  std::array<u16, 2> pkeys{0xffff, 0};
  std::vector<u16> pkey_indexes;  // Each request by LID adds its own.

  Readings read() { return sweep(*loop_, *this, {}).value().nodes.at(0).readings; }

  std::vector<u32> failed_fans() {
    std::vector<u32> found;
    for (const Fan& fan : read().fans) {
      if (fan.failed) found.push_back(fan.index);
    }
    return found;
  }

 private:
  struct Asker final : Agent {
    explicit Asker(ScriptedNode& node) : node(node) {}
    u32 id() const override { return 1; }
    u64 new_transaction_id() override { return 1; }
    void cancel(SendId /*send*/) override {}
    void set_timeout(SendId /*send*/, Duration /*timeout*/) override {}
    Result<SendId> send(Message message, Patience /*patience*/, Completion done) override {
      node.answer(message);
      turns.push_back(node.loop_->after({}, [message, done] { done(message); }));
      return SendId{};
    }

    ScriptedNode& node;
    std::vector<EventLoop::Handle> turns;
  };

  Result<std::unique_ptr<Agent>> register_agent(const Registration& /*registration*/,
                                                Receiver /*receiver*/) override {
    return std::make_unique<Asker>(*this);
  }

  void answer(Message& message) {
    const bool smp = ib::is_directed(message.bytes);
    if (!smp) pkey_indexes.push_back(message.address.pkey_index);
    u8* const data = &message.bytes[smp ? 64 : 32];
    const u32 attribute = ib::MadHeader::Attribute::get(message.bytes);
    if (attribute == UMAD_SM_ATTR_PORT_INFO) {
      data[17] = 1;  // The port has a LID,
      data[32] = 4;  // and is active.
    } else if (attribute == UMAD_SM_ATTR_PKEY_TABLE) {
      store_be<u32>(data, u32{pkeys[0]} << 16 | pkeys[1]);
    } else if (attribute == 0xff52) {
      const auto found = registers.find(load_be<u16>(&data[4]));
      if (found == registers.end()) {
        data[2] = 4;
        return;
      }
      for (size_t i = 0; i < found->second.size(); ++i)
        store_be<u32>(&data[20 + 4 * i], found->second[i]);
    }
  }

  std::unique_ptr<EventLoop> loop_ = EventLoop::create().value();
};

TEST_F(ScriptedNode, AHealthySwitchHasNoTrouble) {
  const Readings readings = read();
  ASSERT_EQ(readings.sensors.size(), 1);
  EXPECT_EQ(readings.sensors[0].celsius, 54);
  EXPECT_EQ(readings.sensors[0].limit, 105);
  EXPECT_EQ(readings.fans.size(), 12);
  EXPECT_TRUE(readings.supplies.empty());
  EXPECT_THAT(failed_fans(), ElementsAre());
}

TEST_F(ScriptedNode, AFanBeyondEitherLimitHasFailed) {
  registers[0x9007] = {1U << (16 + 2), 1U << (16 + 11)};
  EXPECT_THAT(failed_fans(), ElementsAre(2, 11));
}

TEST_F(ScriptedNode, RequestsByLidUseTheDefaultPartitionWhereverItIs) {
  pkeys = {0x8005, 0xffff};
  read();
  EXPECT_THAT(pkey_indexes, ElementsAre(1, 1));  // They are for MSPS and MGIR.
}

}  // namespace
}  // namespace uhca::mad::health
