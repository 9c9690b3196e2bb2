// What the model's firmware refuses, and with which status.
#include "hw/control/command_queue.h"
#include "hw/control/firmware_pages.h"
#include "hw/layout/caps.h"
#include "hw/layout/dct.h"
#include "hw/layout/key.h"
#include "hw/layout/mailbox.h"
#include "hw/layout/port.h"
#include "hw/layout/q_counter.h"
#include "hw/layout/srq.h"
#include "tests/hw/rig.h"

namespace uhca::hw {
namespace {

class BareCard : public CardRig {
 protected:
  void SetUp() override {
    plug();
    queue.emplace(*bus, options);
    must(queue->start());
    pages.emplace(*bus, *queue);
  }

  void TearDown() override { card->reset(); }

  template <class In>
  Status run(const Command<In>& command = Command<In>()) {
    (void)command.run(*queue);
    return last_status;
  }

  void turn_signatures_on() {
    ASSERT_EQ(run<EnableHcaIn>(), Status::kOk);
    must(pages->satisfy(PageStage::kBoot));
    Command<SetHcaCapIn> set;
    CmdHcaCap::CmdifChecksum::set(set.section<SetHcaCapIn::Capability>(), 3);
    ASSERT_EQ(run(set), Status::kOk);
  }

  // Posts a NOP with one mailbox by hand, on a queue of its own, after `spoil` has changed it.
  template <class Spoil>
  DeliveryStatus deliver(Spoil spoil) {
    const DmaBuffer page = must(DmaBuffer::allocate(*bus, kPageSize));
    const Bytes entry = page.bytes().first(CmdQueueEntry::kBytes);
    const Bytes box = page.bytes().subspan(2 * kMailboxAlignment, CmdIfBox::kBytes);
    CmdQueueEntry::Type::set(entry, kCommandTransportPcie);
    CmdQueueEntry::InputLength::set(entry, 32);
    CmdQueueEntry::OutputLength::set(entry, 16);
    MboxIn::Opcode::set(CmdQueueEntry::CommandInputInlineData::of(entry), Opcode::kNop);
    InputMailbox::set(entry, page.iova() + 2 * kMailboxAlignment);
    CmdQueueEntry::Ownership::set(entry, true);
    sign_entry(entry);
    sign_mailbox(box);
    spoil(entry, box);
    bus->write32(kRegisterOf<InitialSeg::CmdqPhyAddr6332>, raw(page.iova()) >> 32);
    bus->write32(kRegisterOf<InitialSeg::CmdqPhyAddr3112>, raw(page.iova()));
    bus->write32(kRegisterOf<InitialSeg::CommandDoorbellVector>, 1);
    EXPECT_EQ(CmdQueueEntry::Ownership::get(entry), 0U);
    return static_cast<DeliveryStatus>(CmdQueueEntry::Status::get(entry));
  }

  std::optional<CommandQueue> queue;
  std::optional<FirmwarePages> pages;
};

TEST_F(BareCard, AllowsEachCommandOnlyAtItsStageOfBringUp) {
  EXPECT_EQ(run<QueryIssiIn>(), Status::kBadSystemState);
  EXPECT_EQ(run<EnableHcaIn>(), Status::kOk);
  EXPECT_EQ(run<EnableHcaIn>(), Status::kBadSystemState);
  EXPECT_EQ(run<InitHcaIn>(), Status::kBadSystemState);
  EXPECT_EQ(run(Command<SetIssiIn>().set<SetIssiIn::CurrentIssi>(1)), Status::kOk);
  EXPECT_EQ(run<SetHcaCapIn>(), Status::kNoResources);
  must(pages->satisfy(PageStage::kBoot));
  EXPECT_EQ(run<InitHcaIn>(), Status::kNoResources);
  must(pages->satisfy(PageStage::kInit));
  EXPECT_EQ(run<AllocPdIn>(), Status::kBadSystemState);
  EXPECT_EQ(run<InitHcaIn>(), Status::kOk);
  EXPECT_EQ(run<AllocPdIn>(), Status::kOk);
  EXPECT_EQ(run<SetHcaCapIn>(), Status::kBadSystemState);
  EXPECT_TRUE(fails_with(pages->reclaim_all(5ms), EBUSY, "keeps"));
  EXPECT_EQ(run<TeardownHcaIn>(), Status::kOk);
  EXPECT_EQ(run<DisableHcaIn>(), Status::kBadResourceState);
  must(pages->reclaim_all(5s));
  EXPECT_EQ(run<DisableHcaIn>(), Status::kOk);
}

TEST_F(BareCard, RefusesAPageThatIsNotMapped) {
  ASSERT_EQ(run<EnableHcaIn>(), Status::kOk);
  Command<ManagePagesIn> give(sizeof(u64));
  give.set<ManagePagesIn::OpMod>(PageAction::kGive).set<ManagePagesIn::InputNumEntries>(1);
  store_be<u64>(give.tail().data(), kPageSize);
  EXPECT_EQ(run(give), Status::kBadParameter);
}

TEST_F(BareCard, ChecksEachEntryAndMailbox) {
  using enum DeliveryStatus;
  EXPECT_EQ(deliver([](Bytes, Bytes) {}), kOk);
  EXPECT_EQ(deliver([](Bytes entry, Bytes) { CmdQueueEntry::Type::set(entry, 0); }), kBadType);
  EXPECT_EQ(deliver([](Bytes entry, Bytes) { InputMailbox::set(entry, 0); }), kBadInputPointer);
  EXPECT_EQ(deliver([](Bytes entry, Bytes) { CmdQueueEntry::OutputLength::set(entry, 4); }),
            kBadOutputLength);
  EXPECT_EQ(deliver([](Bytes, Bytes box) { CmdIfBox::Token::set(box, 9); }), kBadToken);
  EXPECT_EQ(deliver([](Bytes, Bytes box) { CmdIfBox::BlockNumber::set(box, 1); }), kBadBlockNumber);
}

TEST_F(BareCard, ChecksSignaturesOnRequestAndOursAreRight) {
  turn_signatures_on();
  EXPECT_TRUE(Command<QueryHcaCapIn>().run(*queue));
  EXPECT_TRUE(pages->satisfy(PageStage::kInit));
  EXPECT_EQ(deliver([](Bytes, Bytes) {}), DeliveryStatus::kOk);
  EXPECT_EQ(deliver([](Bytes, Bytes box) { box[3] ^= 1; }), DeliveryStatus::kBadSignature);
  EXPECT_EQ(deliver([](Bytes entry, Bytes) { entry[1] ^= 1; }), DeliveryStatus::kBadSignature);
}

class Firmware : public CardRig {
 protected:
  void SetUp() override {
    start();
    pd = alloc_pd();
    cq = create_cq();
  }

  Command<CreateQpIn> qp_command(ServiceType service) {
    Command<CreateQpIn> create(sizeof(u64));
    const Bytes context = create.section<CreateQpIn::Qpc>();
    Qpc::St::set(context, service);
    Qpc::PmState::set(context, kPathMigrated);
    Qpc::Pd::set(context, pd);
    Qpc::UarPage::set(context, uar);
    Qpc::CqnSnd::set(context, cq);
    Qpc::RqType::set(context, RqType::kZeroSize);
    Qpc::DbrAddr::set(context, memory.iova() + kPageSize + 64);
    store_be<u64>(create.tail().data(), raw(memory.iova()));
    return create;
  }

  u32 create_qp(ServiceType service = ServiceType::kRc) {
    return CreateQpOut::Qpn::get(must(qp_command(service).run(*device)));
  }

  // Has every field that any transition requires.
  template <class In>
  Command<In> transition(u32 qp, u32 options = 0) {
    Command<In> modify;
    modify.template set<typename In::Qpn>(qp).template set<typename In::OptParamMask>(options);
    const Bytes context = In::Qpc::of(modify.bytes());
    Ads::VhcaPortNum::set(Qpc::PrimaryAddressPath::of(context), 1);
    Qpc::Mtu::set(context, 3);
    Qpc::LogMsgMax::set(context, 30);
    return modify;
  }

  template <class F>
  u32 queried(u32 qp) {
    return F::get(
        QueryQpOut::Qpc::of(must(Command<QueryQpIn>().set<QueryQpIn::Qpn>(qp).run(*device))));
  }

  template <class F>
  Status cq_with(u64 value) {
    Command<CreateCqIn> create = cq_command();
    F::set(create.section<CreateCqIn::CqContext>(), value);
    return status_of(create);
  }

  template <class F>
  Status qp_with(u64 value) {
    Command<CreateQpIn> create = qp_command(ServiceType::kRc);
    F::set(create.section<CreateQpIn::Qpc>(), value);
    return status_of(create);
  }

  u32 alloc_counter_set() {
    return AllocQCounterOut::CounterSetId::get(must(Command<AllocQCounterIn>().run(*device)));
  }

  Status init_with_counter_set(u32 qp, u32 set) {
    Command<Rst2initQpIn> modify = transition<Rst2initQpIn>(qp);
    Qpc::CounterSetId::set(modify.section<Rst2initQpIn::Qpc>(), set);
    return status_of(modify);
  }

  u32 pd = 0;
  u32 cq = 0;
};

TEST_F(Firmware, RefusesUnknownOpcodesAndShortMessages) {
  EXPECT_EQ(status_of(Command<NopIn>().set<MboxIn::Opcode>(0x7777)), Status::kBadOpcode);
  EXPECT_EQ(status_of(Command<NopIn>().set<MboxIn::Opcode>(Opcode::kCreateQp)),
            Status::kBadInputLength);
  EXPECT_EQ(status_of(Command<NopIn>().set<MboxIn::Opcode>(Opcode::kQueryQp)),
            Status::kBadOutputLength);
}

TEST_F(Firmware, ChecksWhatACqNames) {
  EXPECT_EQ(cq_with<Cqc::LogCqSize>(23), Status::kBadParameter);
  EXPECT_EQ(cq_with<Cqc::LogCqSize>(7), Status::kBadInputLength);  // two pages, with one listed
  EXPECT_EQ(cq_with<Cqc::UarPage>(999), Status::kBadResource);
  EXPECT_EQ(cq_with<Cqc::CEqnOrApuElement>(60), Status::kBadResource);
  EXPECT_EQ(cq_with<Cqc::DbrAddr>(kPageSize), Status::kBadParameter);
}

TEST_F(Firmware, ChecksWhatAQpNames) {
  EXPECT_EQ(qp_with<Qpc::St>(4), Status::kBadParameter);
  EXPECT_EQ(qp_with<Qpc::Pd>(pd + 1), Status::kBadResource);
  EXPECT_EQ(qp_with<Qpc::CqnSnd>(cq + 1), Status::kBadResource);
  EXPECT_EQ(qp_with<Qpc::RqType>(raw(RqType::kSrq)), Status::kBadResource);
  EXPECT_EQ(qp_with<Qpc::LogSqSize>(7), Status::kBadInputLength);
  EXPECT_EQ(qp_with<Qpc::CsReq>(kScatterRequest64), Status::kBadParameter);
  // None of the failures left a reference behind.
  EXPECT_EQ(status_of(Command<DeallocPdIn>().set<DeallocPdIn::Pd>(pd)), Status::kOk);
}

TEST_F(Firmware, TakesTheDefaultClockButNotOneThatItLacks) {
  ASSERT_EQ(device->info().qp_clocks, Clocks::kFreeRunning);
  EXPECT_EQ(qp_with<Qpc::TsFormat>(raw(TimestampFormat::kDefault)), Status::kOk);
  EXPECT_EQ(qp_with<Qpc::TsFormat>(raw(TimestampFormat::kRealTime)), Status::kBadParameter);
}

TEST_F(Firmware, KeepsWhatIsInUse) {
  const u32 qp = create_qp(ServiceType::kUd);
  const auto destroy_qp = Command<DestroyQpIn>().set<DestroyQpIn::Qpn>(qp);
  const auto destroy_cq = Command<DestroyCqIn>().set<DestroyCqIn::Cqn>(cq);
  auto membership = Command<AttachToMcgIn>().set<AttachToMcgIn::Qpn>(qp);
  EXPECT_EQ(status_of(membership), Status::kBadParameter);
  membership.section<AttachToMcgIn::MulticastGid>()[0] = 0xff;
  EXPECT_EQ(status_of(membership), Status::kOk);
  EXPECT_EQ(status_of(destroy_qp), Status::kBadResourceState);
  EXPECT_EQ(status_of(destroy_cq), Status::kBadResourceState);
  EXPECT_EQ(status_of(Command<DeallocPdIn>().set<DeallocPdIn::Pd>(pd)), Status::kBadResourceState);
  EXPECT_EQ(status_of(membership.set<MboxIn::Opcode>(Opcode::kDetachFromMcg)), Status::kOk);
  EXPECT_EQ(status_of(destroy_qp), Status::kOk);
  EXPECT_EQ(status_of(destroy_cq), Status::kOk);
  EXPECT_EQ(status_of(destroy_cq), Status::kBadResource);
}

TEST_F(Firmware, FollowsTheQpStateMachine) {
  const u32 qp = create_qp();
  EXPECT_EQ(status_of(transition<Init2rtrQpIn>(qp)), Status::kBadQpState);
  EXPECT_EQ(status_of(Command<Rst2initQpIn>().set<Rst2initQpIn::Qpn>(qp)), Status::kBadParameter);
  EXPECT_EQ(status_of(transition<Rst2initQpIn>(qp)), Status::kOk);
  EXPECT_EQ(status_of(transition<Rtr2rtsQpIn>(qp)), Status::kBadQpState);
  EXPECT_EQ(status_of(transition<Init2rtrQpIn>(qp, kOptQkey)), Status::kBadParameter);
  EXPECT_EQ(queried<Qpc::State>(qp), raw(QpcState::kInit));
  EXPECT_EQ(status_of(transition<Init2rtrQpIn>(qp)), Status::kOk);
  EXPECT_EQ(status_of(transition<Rtr2rtsQpIn>(qp)), Status::kOk);
  EXPECT_EQ(status_of(transition<Sqerr2rtsQpIn>(qp)), Status::kBadQpState);
  EXPECT_EQ(status_of(Command<Qp2errIn>().set<Qp2errIn::Qpn>(qp)), Status::kOk);
  EXPECT_EQ(queried<Qpc::State>(qp), raw(QpcState::kError));
}

TEST_F(Firmware, TakesAnOptionalFieldOnlyIfTheMaskNamesIt) {
  const u32 qp = create_qp();
  ASSERT_EQ(status_of(transition<Rst2initQpIn>(qp)), Status::kOk);
  for (const u32 options : {0U, kOptRwe}) {
    Command<Init2initQpIn> modify = transition<Init2initQpIn>(qp, options);
    Qpc::Rwe::set(modify.section<Init2initQpIn::Qpc>(), true);
    ASSERT_EQ(status_of(modify), Status::kOk);
    EXPECT_EQ(queried<Qpc::Rwe>(qp), options != 0 ? 1U : 0U);
  }
}

TEST_F(Firmware, KnowsWhichCounterSetsExist) {
  const u32 set = alloc_counter_set();
  const auto query = Command<QueryQCounterIn>().set<QueryQCounterIn::CounterSetId>(set);
  const auto dealloc = Command<DeallocQCounterIn>().set<DeallocQCounterIn::CounterSetId>(set);
  EXPECT_EQ(status_of(query), Status::kOk);
  EXPECT_EQ(init_with_counter_set(create_qp(), set), Status::kOk);
  EXPECT_EQ(status_of(dealloc), Status::kOk);
  EXPECT_EQ(status_of(dealloc), Status::kBadResource);
  EXPECT_EQ(status_of(query), Status::kBadResource);
  EXPECT_EQ(init_with_counter_set(create_qp(), set), Status::kBadResource);

  // The driver has one set already, for the port.
  for (u32 i = 1; i < CmdHcaCap::MaxQpCnt::get(device->info().general_caps); ++i)
    alloc_counter_set();
  EXPECT_EQ(status_of(Command<AllocQCounterIn>()), Status::kLimitExceeded);
}

TEST_F(Firmware, CountsAQpInTheSetThatItNamedLastAndClearsOnRequest) {
  const u32 first = alloc_counter_set();
  const u32 second = alloc_counter_set();
  const u32 qp = create_qp();
  ASSERT_EQ(init_with_counter_set(qp, first), Status::kOk);
  ASSERT_EQ(status_of(transition<Init2rtrQpIn>(qp)), Status::kOk);
  ASSERT_EQ(status_of(transition<Rtr2rtsQpIn>(qp)), Status::kOk);
  Command<Rts2rtsQpIn> move = transition<Rts2rtsQpIn>(qp, kOptCounterSetId);
  Qpc::CounterSetId::set(move.section<Rts2rtsQpIn::Qpc>(), second);
  ASSERT_EQ(status_of(move), Status::kOk);

  // This posts a WQE that has only a control segment, and the change of state flushes it.
  u8* const ring = memory.bytes().data();
  store_be<u32>(ring + 4, qp << 8 | 1);
  store_be<u32>(ring + kPageSize + 64 + 4, 1);
  ASSERT_EQ(status_of(Command<Qp2errIn>().set<Qp2errIn::Qpn>(qp)), Status::kOk);

  const auto flushed = [&](u32 set, bool clear) {
    using In = QueryQCounterIn;
    return QueryQCounterOut::ReqCqeFlushError::get(
        must(Command<In>().set<In::CounterSetId>(set).set<In::Clear>(clear).run(*device)));
  };
  EXPECT_EQ(flushed(first, false), 0U);
  EXPECT_EQ(flushed(second, false), 1U);
  EXPECT_EQ(flushed(second, true), 1U);
  EXPECT_EQ(flushed(second, false), 0U);
}

TEST_F(Firmware, GivesAPortOneQp1) {
  EXPECT_EQ(status_of(transition<Rst2initQpIn>(create_qp(ServiceType::kQp1))), Status::kOk);
  EXPECT_EQ(status_of(transition<Rst2initQpIn>(create_qp(ServiceType::kQp1))),
            Status::kResourceBusy);
}

TEST_F(Firmware, WantsEveryPageOfAKey) {
  Command<CreateMkeyIn> create(16);
  create.set<CreateMkeyIn::TranslationsOctwordActualSize>(1);
  const Bytes context = create.section<CreateMkeyIn::MemoryKeyMkeyEntry>();
  Mkc::AccessMode10::set(context, AccessMode::kMtt);
  Mkc::Lr::set(context, true);
  Mkc::Qpn::set(context, 0xffffff);
  Mkc::Pd::set(context, pd);
  Mkc::LogPageSize::set(context, 12);
  Mkc::TranslationsOctwordSize::set(context, 1);
  Mkc::Len::set(context, 2 * kPageSize);
  for (const u64 i : {0, 1})
    store_be<u64>(&create.tail()[i * 8], raw(memory.iova() + i * kPageSize));
  EXPECT_EQ(status_of(create), Status::kOk);
  Mkc::StartAddr::set(context, 1);
  EXPECT_EQ(status_of(create), Status::kBadParameter);
}

TEST_F(Firmware, SharesOutDeviceMemoryWithinTheRangeGiven) {
  const u64 start = DeviceMemCap::MemicBarStartAddr::get(device->info().memory_caps);
  const auto allocate = Command<AllocMemicIn>()
                            .set<AllocMemicIn::RangeStartAddr>(start)
                            .set<AllocMemicIn::RangeSize>(512)
                            .set<AllocMemicIn::LogMemicAddrAlignment>(2)
                            .set<AllocMemicIn::MemicSize>(64);
  EXPECT_EQ(AllocMemicOut::MemicStartAddr::get(must(allocate.run(*device))), start);
  EXPECT_EQ(AllocMemicOut::MemicStartAddr::get(must(allocate.run(*device))), start + 256);
  EXPECT_EQ(status_of(allocate), Status::kNoResources);
}

TEST_F(Firmware, ChecksPortsAndRegisters) {
  EXPECT_EQ(status_of(Command<MadIfcIn>().set<MadIfcIn::Port>(2)), Status::kBadParameter);
  Command<AccessRegisterIn> access(16);
  access.set<AccessRegisterIn::OpMod>(RegisterAccess::kRead)
      .set<AccessRegisterIn::RegisterId>(0x1234);
  EXPECT_TRUE(fails_with(access.run(*device, 16), EINVAL, "bad parameter"));
}

class DcTarget : public Firmware {
 protected:
  void SetUp() override {
    Firmware::SetUp();
    Command<CreateRmpIn> create(sizeof(u64));
    const Bytes context = create.section<CreateRmpIn::Ctx>();
    Rmpc::State::set(context, kRmpReady);
    Wq::Pd::set(Rmpc::Wq::of(context), pd);
    Wq::LogWqStride::set(Rmpc::Wq::of(context), 5);
    Wq::DbrAddr::set(Rmpc::Wq::of(context), memory.iova() + kPageSize + 128);
    store_be<u64>(create.tail().data(), raw(memory.iova()));
    srq = CreateRmpOut::Rmpn::get(must(create.run(*device)));
  }

  template <class F>
  Command<CreateDctIn> target_with(u64 value) {
    Command<CreateDctIn> create;
    const Bytes context = create.section<CreateDctIn::DctContextEntry>();
    Dctc::Pd::set(context, pd);
    Dctc::Cqn::set(context, cq);
    Dctc::SrqnXrqn::set(context, srq);
    Dctc::Port::set(context, 1);
    Dctc::Mtu::set(context, 3);
    F::set(context, value);
    return create;
  }

  u32 create_target() {
    return CreateDctOut::Dctn::get(must(target_with<Dctc::DcAccessKey>(7).run(*device)));
  }

  template <class F>
  u32 field_of(u32 target) {
    return F::get(
        QueryDctOut::DctContextEntry::of(must(Command<QueryDctIn>().about(target).run(*device))));
  }

  u32 srq = 0;
};

TEST_F(DcTarget, IsCheckedForWhatItNames) {
  EXPECT_EQ(status_of(target_with<Dctc::SrqnXrqn>(srq + 1)), Status::kBadResource);
  EXPECT_EQ(status_of(target_with<Dctc::Cqn>(cq + 1)), Status::kBadResource);
  EXPECT_EQ(status_of(target_with<Dctc::Port>(2)), Status::kBadParameter);
  EXPECT_EQ(status_of(target_with<Dctc::Mtu>(0)), Status::kBadParameter);
  // None of the failures left a reference behind.
  EXPECT_EQ(status_of(Command<DestroyCqIn>().about(cq)), Status::kOk);
}

TEST_F(DcTarget, MustDrainBeforeItIsDestroyed) {
  const u32 target = create_target();
  EXPECT_EQ(status_of(Command<DestroyQpIn>().about(target)), Status::kBadResource);
  EXPECT_EQ(status_of(Command<DestroyDctIn>().about(target)), Status::kBadResourceState);
  EXPECT_EQ(field_of<Dctc::State>(target), raw(DctState::kActive));
  EXPECT_EQ(status_of(Command<DrainDctIn>().about(target)), Status::kOk);
  EXPECT_EQ(field_of<Dctc::State>(target), raw(DctState::kDrained));
  EXPECT_EQ(status_of(Command<DestroyRmpIn>().about(srq)), Status::kBadResourceState);
  EXPECT_EQ(status_of(Command<DestroyDctIn>().about(target)), Status::kOk);
  EXPECT_EQ(status_of(Command<DrainDctIn>().about(target)), Status::kBadResource);
  EXPECT_EQ(status_of(Command<DestroyRmpIn>().about(srq)), Status::kOk);
}

TEST_F(DcTarget, CountsThePacketsThatHaveAnotherKey) {
  const u32 target = create_target();
  const u32 qp = create_qp(ServiceType::kDci);
  ASSERT_EQ(status_of(transition<Rst2initQpIn>(qp)), Status::kOk);
  ASSERT_EQ(status_of(transition<Init2rtrQpIn>(qp)), Status::kOk);
  ASSERT_EQ(status_of(transition<Rtr2rtsQpIn>(qp)), Status::kOk);
  EXPECT_EQ(field_of<Dctc::DcAccessKeyViolationCount>(target), 0U);

  // This posts an empty SEND with the key 8. The QP has no timeout, so it sends that once.
  u8* const ring = memory.bytes().data();
  store_be<u64>(ring, u64{0x0a} << 32 | qp << 8 | 2);
  store_be<u64>(ring + 16, 8);
  store_be<u64>(ring + 24, u64{target} << 32 | raw(fabric->host_port({host(), 1}).lid));
  store_be<u32>(ring + kPageSize + 64 + 4, 1);
  must(bus->map_uar(uar)).trap->write64(kUarSendDoorbell, big_endian(u64{qp} << 8));
  EXPECT_TRUE(eventually([&] { return field_of<Dctc::DcAccessKeyViolationCount>(target) == 1; }));
}

}  // namespace
}  // namespace uhca::hw
