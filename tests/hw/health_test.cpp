// The driver tells a warning from a fatal error, and resets a card in the way that Linux does.
#include <gmock/gmock.h>

#include "hw/control/command_queue.h"
#include "hw/control/timeouts.h"
#include "tests/hw/rig.h"

namespace uhca::hw {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Health : public CardRig {
 protected:
  void run_for(Duration time) {
    for (const auto end = Clock::now() + time; Clock::now() < end;) loop->run_once(1ms);
  }

  void write_mode(u32 mode) {
    constexpr u64 kRegister = kRegisterOf<InterfaceModeField>;
    bus->write32(kRegister, align_down(bus->read32(kRegister), kPageSize) | mode << 8);
  }

  u32 syndrome() {
    return read_register<HealthBuffer::Synd>(*bus, InitialSeg::HealthBuffer::kBit / 8);
  }

  // Does what the driver of the card's other port would.
  void write_reset_semaphore(u32 value) {
    using enum GatewayRegister;
    for (const auto& [which, word] : {std::pair{kLock, 1U},
                                      {kControl, kSemaphoreSpace},
                                      {kData, value},
                                      {kAddress, kGatewayFlag | kResetSemaphore},
                                      {kLock, 0U}}) {
      card->gateway().write(which, word);
    }
  }
};

TEST_F(Health, AStoppedHeartbeatIsReportedOnceAndNoMore) {
  start("no_heartbeat");
  ASSERT_TRUE(eventually([&] { return !warnings.empty() || !fatal_errors.empty(); }));
  run_for(100ms);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("heartbeat")));
  EXPECT_THAT(fatal_errors, ElementsAre());
  EXPECT_TRUE(cq_command().run(*device));
}

// Otherwise each later command would hold the daemon up for as long again.
TEST_F(Health, AStoppedHeartbeatIsFatalOnceACommandIsLost) {
  start("no_heartbeat,stuck=ALLOC_PD,timeout=300");
  EXPECT_FALSE(Command<AllocPdIn>().run(*device));
  ASSERT_FALSE(device->health());
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  EXPECT_THAT(fatal_errors, ElementsAre(HasSubstr("heartbeat")));
}

TEST_F(Health, ASyndromeAloneIsReportedOnceAndNoMore) {
  start("hot");
  ASSERT_TRUE(eventually([&] { return !warnings.empty(); }));
  run_for(100ms);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("syndrome 0x10 (too hot)")));
  EXPECT_TRUE(device->health());
}

TEST_F(Health, OtherInterfaceModesThanOneAndSevenAreHarmless) {
  start();
  for (u32 mode = 2; mode < 7; ++mode) {
    write_mode(mode);
    EXPECT_TRUE(check_health(*bus)) << mode;
  }
}

TEST_F(Health, ADisabledFunctionIsFatal) {
  start();
  write_mode(1);
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  EXPECT_THAT(fatal_errors, ElementsAre(HasSubstr("disabled")));
}

TEST_F(Health, AResetByAnotherFunctionIsFatal) {
  start();
  write_reset_semaphore(77);
  write_mode(7);
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  EXPECT_FALSE(device->health());
}

TEST_F(Health, FirmwareThatAsksForAResetIsRestarted) {
  start();
  card->crash(0x8);
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  EXPECT_EQ(syndrome(), 0U);
  EXPECT_FALSE(card->gateway().reset_semaphore_taken());
  EXPECT_EQ(card->gateway().read(GatewayRegister::kLock), 0U);
  device.reset();
  EXPECT_TRUE(Device::open(*bus, *loop));
}

TEST_F(Health, FirmwareThatCrashedUnderAnEarlierDriverIsRestarted) {
  plug();
  card->crash(0x8);
  EXPECT_TRUE(Device::open(*bus, *loop));
}

TEST_F(Health, TheResetIsLeftToTheHolderOfTheSemaphore) {
  options.reset_timeout = options.restart_timeout = 50ms;
  start();
  write_reset_semaphore(77);
  card->crash(0x8);
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  EXPECT_EQ(syndrome(), 0x8U);
  EXPECT_TRUE(card->gateway().reset_semaphore_taken());
  device.reset();
  EXPECT_TRUE(fails_with(Device::open(*bus, *loop, options), EBUSY, "another function"));
}

TEST_F(Health, BringUpOutwaitsASlowRestart) {
  options.reset_timeout = 1us;
  plug();
  card->crash(0x8);
  EXPECT_TRUE(Device::open(*bus, *loop, options));
}

TEST_F(Health, AVirtualFunctionResetsOnlyItself) {
  start("vf");
  card->crash(0x8);
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  device.reset();
  EXPECT_TRUE(Device::open(*bus, *loop));
}

TEST_F(Health, AFunctionWithNoResetIsTakenOverFromADeadDriver) {
  plug("no_reset");
  CommandQueue earlier(*bus, options);
  must(earlier.start());
  must(Command<EnableHcaIn>().run(earlier));
  EXPECT_TRUE(Device::open(*bus, *loop));
}

TEST_F(Health, FirmwaresOwnTimeOutReplacesOurs) {
  options.command_timeout = 2ms;
  start("late=10000,timeout=20000");
  EXPECT_EQ(alloc_pd(), 1U);
}

TEST_F(Health, FirmwaresOwnTimeOutMayBeTheShorter) {
  start("stuck=ALLOC_PD,timeout=300");
  EXPECT_TRUE(fails_with(Command<AllocPdIn>().run(*device), ETIMEDOUT, "no answer in 300 ms"));
}

TEST_F(Health, FirmwareStatesItsOtherTimeOutsInARegister) {
  start("cx7");
  DeviceOptions adopted{.reclaim_timeout = 1h, .reset_timeout = 1h};
  must(adopt_other_timeouts(*bus, *device, adopted));
  EXPECT_EQ(adopted.reclaim_timeout, 5s);
  EXPECT_EQ(adopted.reset_timeout, 2s);
}

// Until the card has been reset, it may still use the pages.
TEST_F(Health, PagesStayLentIfFirmwareFailsWhileTakingThem) {
  plug("crash=MANAGE_PAGES");
  CommandQueue queue(*bus, options);
  must(queue.start());
  must(Command<EnableHcaIn>().run(queue));
  FirmwarePages pages(*bus, queue);
  EXPECT_TRUE(fails_with(pages.answer(4), EIO, "fatal error"));
  EXPECT_EQ(pages.lent(), 4U);
}

}  // namespace
}  // namespace uhca::hw
