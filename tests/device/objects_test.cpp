// Objects are made as the card's capabilities demand, and taken down in Linux's order.
#include <fcntl.h>

#include "tests/device/rig.h"
#include "verbs/keys/key.h"

namespace uhca::device {
namespace {

using testing::HasSubstr;
using testing::Not;

using Objects = HcaRig;

TEST_F(Objects, TakeTheOnlyClockThatAnOldCardHas) {
  open("clock=free");
  create_rc_qp();
  EXPECT_THAT(trace, testing::Each(Not(HasSubstr("ts_format=0x1"))));
  EXPECT_NE(context->capabilities().device.completion_timestamp_mask, 0U);
}

TEST_F(Objects, TakeTheFreeRunningClockIfAProgramMayReadIt) {
  open("clock=both");
  EXPECT_THAT(last("qpc.st=0x8 qpc.pm_state=0x3 qpc.pd=0x1 qpc.log_rq_size"),
              HasSubstr("ts_format=0x1"));
  create_rc_qp();
  EXPECT_THAT(last("CREATE_QP"), Not(HasSubstr("ts_format")));
  EXPECT_NE(context->capabilities().device.completion_timestamp_mask, 0U);
}

TEST_F(Objects, LeaveTheClockToACardWithoutAFreeRunningOne) {
  open("clock=real");
  create_rc_qp();
  EXPECT_THAT(last("CREATE_QP"), HasSubstr("ts_format=0x1"));
  EXPECT_EQ(context->capabilities().device.completion_timestamp_mask, 0U);
}

TEST_F(Objects, OfADeadClientAreResetBeforeTheyAreDestroyed) {
  open();
  const size_t before = card->count_objects()["qps"];
  hw::Command<hw::CreateQpIn> create;
  const Bytes qpc = create.section<hw::CreateQpIn::Qpc>();
  hw::Qpc::PmState::set(qpc, hw::kPathMigrated);
  hw::Qpc::Pd::set(qpc, pd->number());
  hw::Qpc::NoSq::set(qpc, true);
  hw::Qpc::RqType::set(qpc, hw::RqType::kZeroSize);
  {
    Ledger client(hca->registry(), [] {});
    const u32 used = hw::CreateQpOut::Qpn::get(must(create.run(client)));
    must(hw::Command<hw::Qp2errIn>().about(used).run(client));
    must(create.run(client));
    commands.clear();
  }
  EXPECT_THAT(commands, testing::ElementsAre("2RST_QP", "DESTROY_QP", "DESTROY_QP"));
  EXPECT_EQ(card->count_objects()["qps"], before);
}

TEST_F(Objects, ThatAreSharedAreResetByTheLastHolder) {
  open();
  const auto xrcd = must(verbs::Xrcd::open(*context, {.open_flags = O_CREAT}));
  const auto target =
      must(verbs::Qp::create(*context, {.type = verbs::QpType::kXrcReceive, .xrcd = xrcd.get()}));
  initialize(*target);
  const auto opened = must(verbs::Qp::open(*context, *xrcd, target->number()));
  commands.clear();
  EXPECT_TRUE(target->destroy());
  EXPECT_THAT(commands, testing::IsEmpty());
  EXPECT_TRUE(opened->destroy());
  EXPECT_THAT(commands, testing::ElementsAre("2RST_QP", "DESTROY_QP"));
}

TEST_F(Objects, WithRelaxedOrderingRelaxReadsAndWrites) {
  open();
  const auto buffer = must(hw::DmaBuffer::allocate(context->bus(), kPageSize));
  must(verbs::Mr::create(*pd, buffer, IBV_ACCESS_RELAXED_ORDERING));
  EXPECT_THAT(last("CREATE_MKEY"), HasSubstr("relaxed_ordering_write=0x1"));
  EXPECT_THAT(last("CREATE_MKEY"), HasSubstr("relaxed_ordering_read=0x1"));
  must(verbs::Mr::create(*pd, buffer, 0));
  EXPECT_THAT(last("CREATE_MKEY"), Not(HasSubstr("relaxed")));
}

TEST_F(Objects, OfAConnectX5RelaxReadsOnlyIfPciAllows) {
  open();
  hw::DeviceInfo info = hca->device().info();
  info.pci_relaxed_ordering = false;
  EXPECT_FALSE(verbs::Capabilities(info).relaxed_reads);
}

}  // namespace
}  // namespace uhca::device
