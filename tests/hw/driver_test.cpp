// Our driver's bring-up, events and health checks, on a plain card and on awkward ones.
#include <algorithm>

#include "hw/layout/caps.h"
#include "hw/vfio/pci_function.h"
#include "tests/hw/rig.h"

namespace uhca::hw {
namespace {

using Driver = CardRig;

TEST_F(Driver, LearnsWhatTheCardIs) {
  start();
  const DeviceInfo& info = device->info();
  EXPECT_EQ(info.pci_device, 4119);
  EXPECT_EQ(info.port_count, 1);
  EXPECT_EQ(info.node_guid, fabric->topology()[host()].guid);
  EXPECT_EQ(AtomicCaps::AtomicReq8BEndiannessMode::get(info.atomic_caps), 1U);
  EXPECT_TRUE(must(device->has_smi(1)));
  EXPECT_EQ(must(device->temperature()), 45);
}

// Firmware's first answer after TEARDOWN_HCA has no pages.
TEST_F(Driver, TearsDownInOrderAndComesUpAgain) {
  start();
  commands.clear();
  device.reset();
  EXPECT_EQ(commands, (std::vector<std::string>{"DEALLOC_Q_COUNTER", "DESTROY_EQ", "DESTROY_EQ",
                                                "DESTROY_EQ", "DEALLOC_UAR", "TEARDOWN_HCA",
                                                "MANAGE_PAGES", "MANAGE_PAGES", "DISABLE_HCA"}));
  EXPECT_EQ(last_status, Status::kOk);  // so every page came back, as it was lent
  EXPECT_TRUE(Device::open(*bus, *loop));
}

TEST_F(Driver, ReadsAVirtualFunctionFromItsVirtualPort) {
  start("vf");
  EXPECT_EQ(device->info().node_guid, fabric->topology()[host()].guid);
  EXPECT_FALSE(must(device->has_smi(1)));
  EXPECT_EQ(std::ranges::count(commands, "MAD_IFC"), 0);
}

TEST_F(Driver, ReadsAnEthernetPortFromItsVirtualPort) {
  start("cx6dx");
  EXPECT_EQ(device->info().mac, fabric->topology()[host()].ports[1].mac);
  EXPECT_EQ(card->adapter().roce_address(1).gid, ib::link_local_gid(device->info().mac));
  EXPECT_EQ(std::ranges::count(commands, "MAD_IFC"), 0);
}

TEST_F(Driver, DecodesARefusal) {
  start();
  EXPECT_TRUE(fails_with(Command<DestroyCqIn>().set<DestroyCqIn::Cqn>(77).run(*device), EINVAL,
                         "DESTROY_CQ failed: bad resource (status 0x5, syndrome 0x"));
}

// The ring has 16 entries, and the driver has no turn while they come.
TEST_F(Driver, LosesNoEventWhenItsQueueWraps) {
  start("small");
  const model::PortId port{host(), 1};
  for (int round = 0; round < 5; ++round) {
    port_events.clear();
    for (int i = 0; i < 20; ++i) {
      must(fabric->plug(port, false));
      must(fabric->plug(port, true));
    }
    const std::pair<u8, PortChange> down{1, PortChange::kDown};
    ASSERT_TRUE(eventually([&] { return std::ranges::count(port_events, down) == 20; }));
  }
}

TEST_F(Driver, WaitsForLateCommands) {
  start("late=2000");
  const auto before = Clock::now();
  EXPECT_NE(alloc_pd(), alloc_pd());
  EXPECT_GE(Clock::now() - before, 4ms);
}

TEST_F(Driver, LendsPagesWhileACommandWaitsAndTakesThemBack) {
  start("pages=2,late=100");
  const size_t at_start = device->firmware_pages();
  std::vector<u32> cqs(20);
  std::ranges::generate(cqs, [this] { return create_cq(); });
  EXPECT_EQ(device->firmware_pages(), at_start + 40);
  for (const u32 cq : cqs) must(Command<DestroyCqIn>().set<DestroyCqIn::Cqn>(cq).run(*device));
  EXPECT_TRUE(eventually([&] { return device->firmware_pages() == at_start + 4; }));
}

TEST_F(Driver, LendsReturnedPagesAgain) {
  std::set<u64> lent;
  options.trace = [&lent](ConstBytes in, ConstBytes /*out*/) {
    if (opcode_of(in) != Opcode::kManagePages) return;
    const ConstBytes list = ManagePagesIn::Pas::of(in);
    for (size_t at = 0; at < list.size(); at += sizeof(u64)) lent.insert(load_be<u64>(&list[at]));
  };
  start("pages=2");
  const size_t at_start = device->firmware_pages();
  for (int round = 0; round < 3; ++round) {
    std::vector<u32> cqs(20);
    std::ranges::generate(cqs, [this] { return create_cq(); });
    for (const u32 cq : cqs) must(Command<DestroyCqIn>().about(cq).run(*device));
    ASSERT_TRUE(eventually([&] { return device->firmware_pages() == at_start + 4; }));
  }
  EXPECT_EQ(lent.size(), at_start + 40);
  device.reset();
}

TEST_F(Driver, DoesNotCountPagesThatFirmwareRefused) {
  start("pages=1,fickle");
  const size_t at_start = device->firmware_pages();
  const std::array cqs{create_cq(), create_cq(), create_cq()};
  EXPECT_EQ(device->firmware_pages(), at_start + 12);
  for (const u32 cq : cqs) must(Command<DestroyCqIn>().about(cq).run(*device));
  device.reset();
  EXPECT_EQ(commands.back(), "DISABLE_HCA");
}

TEST_F(Driver, OutlivesACommandThatNeverReturns) {
  options.command_timeout = 50ms;
  start("stuck=ALLOC_PD");
  EXPECT_TRUE(
      fails_with(Command<AllocPdIn>().run(*device), ETIMEDOUT, "ALLOC_PD: firmware gave no"));
  EXPECT_EQ(alloc_pd(), 1U);
  EXPECT_TRUE(device->health());
}

TEST_F(Driver, GivesUpBringUpWhenFirmwareHangs) {
  options.command_timeout = 50ms;
  plug("stuck=INIT_HCA");
  EXPECT_TRUE(fails_with(Device::open(*bus, *loop, options), ETIMEDOUT, "INIT_HCA"));
}

TEST_F(Driver, RunsOutOfSmallCapabilitiesCleanly) {
  start("small");
  for (u32 i = 0; i < 1U << CmdHcaCap::LogMaxCq::get(device->info().general_caps); ++i) create_cq();
  EXPECT_TRUE(fails_with(cq_command().run(*device), ENOMEM, "limit exceeded"));
}

TEST_F(Driver, ReportsACrashOnceAndThenOnlyReleases) {
  start();
  const u32 cq = create_cq();
  card->crash(0x8);
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  EXPECT_TRUE(fails_with(cq_command().run(*device), EIO, "fatal error: syndrome 0x8"));
  EXPECT_TRUE(Command<DestroyCqIn>().set<DestroyCqIn::Cqn>(cq).run(*device));
  loop->run_once(20ms);
  EXPECT_EQ(fatal_errors.size(), 1U);
}

// With the default time-out of a minute, this ends soon only if the wait watches the card's health.
TEST_F(Driver, NoticesACrashInsideACommand) {
  start("crash=ALLOC_XRCD");
  EXPECT_TRUE(fails_with(Command<AllocXrcdIn>().run(*device), EIO, "fatal error"));
  EXPECT_TRUE(eventually([&] { return fatal_errors.size() == 1; }));
}

TEST_F(Driver, NoticesRemoval) {
  start();
  card->unplug();
  ASSERT_TRUE(eventually([&] { return !fatal_errors.empty(); }));
  EXPECT_TRUE(fails_with(device->health(), ENODEV, "removed"));
}

TEST(Trace, ShowsFieldsAndBitsThatNoFieldExplains) {
  Command<Rtr2rtsQpIn> command;
  const Bytes context = command.set<Rtr2rtsQpIn::Qpn>(0x1a).section<Rtr2rtsQpIn::Qpc>();
  Ads::AckTimeout::set(Qpc::PrimaryAddressPath::of(context), 14);
  context[Qpc::kBytes - 1] = 2;
  EXPECT_EQ(decode_command(command.bytes(), Reply(MboxOut::kBytes)),
            "RTR2RTS_QP qpn=0x1a qpc.primary_address_path.ack_timeout=0xe qpc.word_0x720=0x2 ->");
}

TEST(Quirks, RefuseWhatTheyDoNotKnow) {
  EXPECT_TRUE(fails_with(model::Quirks::parse("small,slow"), EINVAL, "'slow' is no quirk"));
  EXPECT_TRUE(fails_with(model::Quirks::parse("late=2ms"), EINVAL, "positive number"));
  EXPECT_TRUE(fails_with(model::Quirks::parse("stuck=WAIT"), EINVAL, "no command"));
  EXPECT_TRUE(fails_with(model::Quirks::parse("clock=slow"), EINVAL, "free, real or both"));
  EXPECT_TRUE(fails_with(model::Quirks::parse("no_ib_virt,grh"), EINVAL, "rules out"));
  EXPECT_TRUE(fails_with(model::Quirks::parse("timeout=2000000"), EINVAL, "at most"));
}

}  // namespace
}  // namespace uhca::hw
