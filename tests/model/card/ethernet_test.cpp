// What an Ethernet function's firmware refuses, and how its SQs and RQs carry frames.
#include <infiniband/mlx5dv.h>

#include "hw/layout/flow.h"
#include "hw/layout/nic_vport.h"
#include "hw/layout/port.h"
#include "ib/frame_codec.h"
#include "tests/hw/rig.h"
#include "tests/model/card/frames.h"

namespace uhca::hw {
namespace {

using model::Frame;
using model::SampleFrame;

class EthernetCard : public CardRig {
 protected:
  // The pages of `queues`: one CQ for everything, an SQ, an RQ, their records, and a receive.
  enum Page : u8 { kCq, kSq, kRq, kRecords, kReceive, kPages };
  static constexpr u64 kQueueRecord = 64;

  void begin(std::string_view quirks = "ethernet") {
    start(quirks);
    queues = must(DmaBuffer::allocate(*bus, kPages * kPageSize));
    std::ranges::fill(page(kCq), 0xf1);
    pd = alloc_pd();
    domain = make(Command<AllocTransportDomainIn>());
    auto create = cq_command();
    Cqc::DbrAddr::set(create.section<CreateCqIn::CqContext>(), iova(kRecords));
    store_be<u64>(create.tail().data(), iova(kCq));
    cq = make(create);
  }

  void TearDown() override { device.reset(); }

  Bytes page(Page which) { return queues.bytes().subspan(which * kPageSize, kPageSize); }
  u64 iova(Page which) { return raw(queues.iova()) + which * kPageSize; }
  model::PortId port() { return {host(), 1}; }

  template <class In>
  u32 make(const Command<In>& command) {
    return ObjectNumber::get(must(command.run(*device)));
  }

  template <class In>
  Status destroy(u32 number) {
    return status_of(Command<In>().about(number));
  }

  template <class In>
  Command<In> queue_command(Page ring, u8 log_stride) {
    Command<In> create(sizeof(u64));
    const Bytes context = In::Ctx::of(create.bytes());
    const Bytes wq = Sqc::Wq::of(context);
    Sqc::Rlky::set(context, true);
    Sqc::Cqn::set(context, cq);
    Wq::WqType::set(wq, kWqCyclic);
    Wq::Pd::set(wq, pd);
    Wq::UarPage::set(wq, uar);
    Wq::DbrAddr::set(wq, iova(kRecords) + kQueueRecord);
    Wq::LogWqStride::set(wq, log_stride);
    Wq::LogWqSz::set(wq, 5);
    store_be<u64>(create.tail().data(), iova(ring));
    return create;
  }

  template <class In>
  Status move(u32 queue, RawQueueState from, RawQueueState to) {
    Command<In> modify;
    modify.about(queue).template set<ModifySqIn::SqState>(from);
    Sqc::State::set(In::Ctx::of(modify.bytes()), to);
    return status_of(modify);
  }

  Command<CreateTirIn> tir_command(u32 loopback = 0) {
    Command<CreateTirIn> create;
    const Bytes context = create.section<CreateTirIn::Ctx>();
    Tirc::InlineRqn::set(context, rq);
    Tirc::TransportDomain::set(context, domain);
    Tirc::SelfLbBlock::set(context, loopback);
    return create;
  }

  u32 create_table(u32 level) {
    Command<CreateFlowTableIn> create;
    FlowTableContext::Level::set(create.section<CreateFlowTableIn::FlowTableContext>(), level);
    FlowTableContext::LogSize::set(create.section<CreateFlowTableIn::FlowTableContext>(), 3);
    return make(create);
  }

  template <class In>
  Command<In> about_table(size_t tail = 0) {
    return Command<In>(tail).template set<typename In::TableId>(table);
  }

  Command<CreateFlowGroupIn> group_command(u32 first, u32 last) {
    using In = CreateFlowGroupIn;
    return about_table<In>().set<In::StartFlowIndex>(first).set<In::EndFlowIndex>(last);
  }

  Command<SetFteIn> entry_command(u32 index, FlowDestination kind, u32 target) {
    auto set = about_table<SetFteIn>(DestFormatStruct::kBytes).set<SetFteIn::FlowIndex>(index);
    const Bytes context = set.section<SetFteIn::FlowContext>();
    FlowContext::GroupId::set(context, group);
    FlowContext::FlowTag::set(context, 0x123);
    FlowContext::Action::set(context, kFlowForward);
    FlowContext::DestinationListSize::set(context, 1);
    DestFormatStruct::DestinationType::set(set.tail(), kind);
    DestFormatStruct::DestinationId::set(set.tail(), target);
    return set;
  }

  // Makes a ready SQ, and a ready RQ that every frame is steered to.
  void open_queues(u32 loopback = 0) {
    using enum RawQueueState;
    Command<CreateTisIn> create_tis;
    Tisc::TransportDomain::set(create_tis.section<CreateTisIn::Ctx>(), domain);
    auto create_sq = queue_command<CreateSqIn>(kSq, 6);
    Sqc::TisLstSz::set(create_sq.section<CreateSqIn::Ctx>(), 1);
    Sqc::TisNum0::set(create_sq.section<CreateSqIn::Ctx>(), tis = make(create_tis));
    sq = make(create_sq);
    rq = make(queue_command<CreateRqIn>(kRq, 4));
    ASSERT_EQ(move<ModifySqIn>(sq, kReset, kReady), Status::kOk);
    ASSERT_EQ(move<ModifyRqIn>(rq, kReset, kReady), Status::kOk);
    tir = make(tir_command(loopback));
    table = create_table(1);
    group = make(group_command(0, 3));
    must(entry_command(0, FlowDestination::kTir, tir).perform(*device));
    must(about_table<SetFlowTableRootIn>().perform(*device));
  }

  void post_receive(u32 bytes = kPageSize, u32 key = model::kReservedLkey) {
    mlx5dv_set_data_seg(reinterpret_cast<mlx5_wqe_data_seg*>(page(kRq).data()) + receives, bytes,
                        key, iova(kReceive));
    store_be<u32>(&page(kRecords)[kQueueRecord], ++receives);
  }

  // The WQE is not signaled, and has all of the frame inline.
  void send(ConstBytes frame, u8 opcode = MLX5_OPCODE_SEND) {
    u8* wqe = &page(kSq)[size_t{blocks} * MLX5_SEND_WQE_BB];
    const size_t size = align_up(30 + frame.size(), 16);
    store_be<u32>(wqe, blocks << 8 | opcode);
    store_be<u32>(wqe + 4, sq << 8 | size / 16);
    store_be<u16>(wqe + 28, frame.size());
    std::ranges::copy(frame, wqe + 30);
    blocks += align_up(size, MLX5_SEND_WQE_BB) / MLX5_SEND_WQE_BB;
    store_be<u32>(&page(kRecords)[kQueueRecord + 4], blocks);
    card->write_bar(uar * kPageSize + kUarSendDoorbell, {wqe, sizeof(u64)});
    settle();
  }

  void arrive(const Frame& frame) {
    fabric->transmit({*fabric->topology().find_node("host1"), 1}, *ib::plain_frame(frame));
    settle();
  }

  void settle() {
    for (int turn = 0; turn < 4; ++turn) loop->run_once(0ms);
  }

  const mlx5_cqe64* poll() {
    const auto* cqe = reinterpret_cast<const mlx5_cqe64*>(page(kCq).data()) + polled;
    if (cqe->op_own >> 4 == MLX5_CQE_INVALID) return nullptr;
    ++polled;
    return cqe;
  }

  // Gives no bytes unless the next CQE is that of a good receive.
  Frame received() {
    const mlx5_cqe64* cqe = poll();
    if (cqe == nullptr || cqe->op_own >> 4 != MLX5_CQE_RESP_SEND) return {};
    EXPECT_EQ(big_endian(cqe->sop_drop_qpn), 0x123U);
    return copy_of(page(kReceive).first(big_endian(cqe->byte_cnt)));
  }

  u8 failure() {
    const auto* cqe = reinterpret_cast<const mlx5_err_cqe*>(poll());
    return cqe != nullptr && cqe->op_own >> 4 >= MLX5_CQE_REQ_ERR ? cqe->syndrome : 0;
  }

  u64 frames_sent() { return fabric->counters(port())[model::Counter::kXmitPackets]; }

  Status write_register(RegisterId id, ConstBytes contents) {
    Command<AccessRegisterIn> write(contents.size());
    std::ranges::copy(contents, write.set<AccessRegisterIn::RegisterId>(id).tail().begin());
    (void)write.run(*device, contents.size());
    return last_status;
  }

  DmaBuffer queues;
  u32 pd = 0, domain = 0, cq = 0, tis = 0, sq = 0, rq = 0, tir = 0, table = 0, group = 0;
  u32 receives = 0, blocks = 0, polled = 0;
};

TEST_F(EthernetCard, HasNoneOfInfiniBandsCommands) {
  begin();
  EXPECT_EQ(status_of(Command<MadIfcIn>().set<MadIfcIn::Port>(1)), Status::kBadOpcode);
  EXPECT_EQ(status_of(Command<QueryHcaVportGidIn>()), Status::kBadOpcode);
  EXPECT_EQ(status_of(Command<SetL2TableEntryIn>()), Status::kBadOpcode);
}

TEST_F(EthernetCard, LendsInfiniBandNoneOfItsOwn) {
  start();
  EXPECT_EQ(status_of(Command<AllocTransportDomainIn>()), Status::kBadOpcode);
  EXPECT_EQ(status_of(Command<SetRoceAddressIn>()), Status::kBadOpcode);
}

TEST_F(EthernetCard, ChecksARoceConnectionAgainstTheGidTable) {
  begin();
  Command<SetRoceAddressIn> address;
  const Bytes entry =
      address.set<SetRoceAddressIn::RoceAddressIndex>(9).section<SetRoceAddressIn::RoceAddress>();
  const ib::Gid own = ib::gid_of_ip(std::array<u8, 4>{198, 19, 0, 1});
  RoceAddrLayout::SourceL3Address::set(entry, own);
  EXPECT_EQ(status_of(address), Status::kBadParameter);
  RoceAddrLayout::SourceMac310::set(entry, 1);
  RoceAddrLayout::RoceVersion::set(entry, RoceVersionCode::kV2);
  RoceAddrLayout::RoceL3Type::set(entry, RoceL3Type::kIpv6);
  EXPECT_EQ(status_of(address), Status::kBadParameter);
  RoceAddrLayout::RoceL3Type::set(entry, RoceL3Type::kIpv4);

  Command<CreateQpIn> create;
  const Bytes shape = create.section<CreateQpIn::Qpc>();
  Qpc::PmState::set(shape, kPathMigrated);
  Qpc::Pd::set(shape, pd);
  Qpc::NoSq::set(shape, true);
  Qpc::RqType::set(shape, RqType::kZeroSize);
  const u32 qp = make(create);
  Qpc::St::set(shape, ServiceType::kQp0);
  EXPECT_EQ(status_of(create), Status::kBadParameter);

  Command<Rst2initQpIn> to_init;
  const Bytes place = Qpc::PrimaryAddressPath::of(to_init.about(qp).section<Rst2initQpIn::Qpc>());
  Ads::VhcaPortNum::set(place, 1);
  Ads::PkeyIndex::set(place, 1);
  EXPECT_EQ(status_of(to_init), Status::kBadParameter);
  Ads::PkeyIndex::set(place, 0);
  ASSERT_EQ(status_of(to_init), Status::kOk);

  Command<Init2rtrQpIn> to_rtr;
  const Bytes context = to_rtr.about(qp).section<Init2rtrQpIn::Qpc>();
  const Bytes path = Qpc::PrimaryAddressPath::of(context);
  Qpc::Mtu::set(context, 3);
  Qpc::LogMsgMax::set(context, 30);
  Ads::SrcAddrIndex::set(path, 9);
  Ads::UdpSport::set(path, ib::kLeastRoceSourcePort);
  Ads::RgidRip::set(path, own);
  EXPECT_EQ(status_of(to_rtr), Status::kBadParameter);
  ASSERT_EQ(status_of(address), Status::kOk);
  Ads::RgidRip::set(path, ib::link_local_gid({}));
  EXPECT_EQ(status_of(to_rtr), Status::kBadParameter);
  Ads::RgidRip::set(path, own);
  card->adapter().enable_roce(false);
  EXPECT_EQ(status_of(to_rtr), Status::kBadSystemState);
  card->adapter().enable_roce(true);
  EXPECT_EQ(status_of(to_rtr), Status::kOk);
}

TEST_F(EthernetCard, ChecksGroupsAndEntriesAndDestroysNothingThatIsInUse) {
  using enum Status;
  begin();
  open_queues();
  EXPECT_EQ(status_of(group_command(3, 4)), kBadParameter);
  EXPECT_EQ(status_of(group_command(4, 8)), kBadParameter);
  auto masked = group_command(4, 7);
  FteMatchSetLyr24::Ethertype::set(masked.section<CreateFlowGroupIn::MatchCriteria>(), 0xffff);
  EXPECT_EQ(status_of(masked), kBadParameter);
  EXPECT_EQ(status_of(entry_command(0, FlowDestination::kTir, tir)), kBadResourceState);
  EXPECT_EQ(status_of(entry_command(1, FlowDestination::kTir, tir)), kBadParameter);
  EXPECT_EQ(status_of(entry_command(4, FlowDestination::kTir, tir)), kBadParameter);
  const auto change = [&](FlowDestination kind, u32 target) {
    return status_of(entry_command(0, kind, target)
                         .set<SetFteIn::OpMod>(1)
                         .set<SetFteIn::ModifyEnableMask>(kModifyFlowDestinations));
  };
  EXPECT_EQ(change(FlowDestination::kTir, 999), kBadResource);
  EXPECT_EQ(change(FlowDestination::kTable, create_table(1)), kBadParameter);

  EXPECT_EQ(destroy<DestroyTirIn>(tir), kBadResourceState);
  EXPECT_EQ(destroy<DestroyRqIn>(rq), kBadResourceState);
  EXPECT_EQ(destroy<DestroyTisIn>(tis), kBadResourceState);
  EXPECT_EQ(destroy<DestroyCqIn>(cq), kBadResourceState);
  EXPECT_EQ(destroy<DeallocTransportDomainIn>(domain), kBadResourceState);
  EXPECT_EQ(destroy<DestroyQpIn>(sq), kBadResource);
  const u32 further = create_table(2);
  const auto destroy_further =
      Command<DestroyFlowTableIn>().set<DestroyFlowTableIn::TableId>(further);
  const auto destroy_group =
      about_table<DestroyFlowGroupIn>().set<DestroyFlowGroupIn::GroupId>(group);
  EXPECT_EQ(change(FlowDestination::kTable, further), kOk);
  EXPECT_EQ(destroy<DestroyTirIn>(tir), kOk);
  EXPECT_EQ(status_of(destroy_further), kBadResourceState);
  EXPECT_EQ(status_of(destroy_group), kBadResourceState);
  EXPECT_EQ(status_of(about_table<DeleteFteIn>()), kOk);
  EXPECT_EQ(status_of(about_table<DestroyFlowTableIn>()), kBadResourceState);
  EXPECT_EQ(status_of(destroy_group), kOk);
  EXPECT_EQ(status_of(destroy_further), kOk);
  EXPECT_EQ(status_of(about_table<DestroyFlowTableIn>()), kOk);
  arrive(SampleFrame().bytes());  // The root has gone with its table.
}

TEST_F(EthernetCard, AnRqOutlivesAShortReceiveButNotABadKey) {
  begin();
  open_queues();
  const Frame frame = SampleFrame().bytes();
  arrive(frame);
  EXPECT_EQ(poll(), nullptr);
  post_receive(frame.size() - 1);
  post_receive(frame.size());
  post_receive(frame.size(), 0x777700);
  post_receive();
  for (int count = 0; count < 4; ++count) arrive(frame);
  EXPECT_EQ(failure(), MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
  EXPECT_EQ(received(), frame);
  EXPECT_EQ(failure(), MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
  EXPECT_EQ(poll(), nullptr);  // The RQ has not asked to be flushed.
}

TEST_F(EthernetCard, TheFlagForPaddingIsNoPartOfAReceivesLength) {
  begin();
  open_queues();
  const Frame frame = SampleFrame().bytes();
  for (const size_t bytes : {frame.size() - 1, frame.size()}) {
    post_receive(bytes | MLX5_INLINE_SEG);
    arrive(frame);
  }
  EXPECT_EQ(failure(), MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
  EXPECT_EQ(received(), frame);
}

TEST_F(EthernetCard, ABadWqeStopsAnSqUntilItIsReset) {
  using enum RawQueueState;
  begin();
  open_queues();
  const Frame frame = SampleFrame().bytes();
  send({}, MLX5_OPCODE_NOP);
  send(frame);
  send(ConstBytes(frame).first(13));
  send(frame);
  EXPECT_EQ(failure(), MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
  EXPECT_EQ(frames_sent(), 1U);
  EXPECT_EQ(move<ModifySqIn>(sq, kError, kReady), Status::kBadResourceState);
  EXPECT_EQ(move<ModifySqIn>(sq, kError, kReset), Status::kOk);
  store_be<u32>(&page(kRecords)[kQueueRecord + 4], blocks = 0);
  EXPECT_EQ(move<ModifySqIn>(sq, kReady, kReady), Status::kBadResourceState);
  EXPECT_EQ(move<ModifySqIn>(sq, kReset, kReady), Status::kOk);
  send(frame);
  EXPECT_EQ(frames_sent(), 2U);
}

TEST_F(EthernetCard, LoopsAFrameBackIfBothItsPortAndTheTirAllowIt) {
  begin();
  open_queues(kTakeOwnUnicast);
  const Frame own = SampleFrame{.destination = fabric->topology()[host()].ports[1].mac}.bytes();
  post_receive();
  post_receive();
  send(SampleFrame().bytes());
  EXPECT_EQ(poll(), nullptr);
  send(own);
  EXPECT_EQ(received(), own);
  EXPECT_EQ(frames_sent(), 1U);

  Command<ModifyNicVportContextIn> change;
  ModifyNicVportFieldSelect::DisableUcLocalLb::set(
      change.section<ModifyNicVportContextIn::FieldSelect>(), true);
  NicVportContext::DisableUcLocalLb::set(change.section<ModifyNicVportContextIn::NicVportContext>(),
                                         true);
  ASSERT_EQ(status_of(change), Status::kOk);
  send(own);
  EXPECT_EQ(poll(), nullptr);
  EXPECT_EQ(frames_sent(), 2U);
}

class EthernetFilter : public EthernetCard, public testing::WithParamInterface<const char*> {};

TEST_P(EthernetFilter, OnlyAPlainPhysicalFunctionGetsFramesForOtherMacs) {
  begin(GetParam());
  open_queues();
  post_receive();
  post_receive();
  const Frame own = SampleFrame{.destination = fabric->topology()[host()].ports[1].mac}.bytes();
  arrive(own);
  EXPECT_EQ(received(), own);
  arrive(SampleFrame{.destination = {2, 0, 0, 0, 0, 9}}.bytes());
  EXPECT_EQ(poll() != nullptr, GetParam() == std::string_view("ethernet"));
}

INSTANTIATE_TEST_SUITE_P(Cards, EthernetFilter,
                         testing::Values("ethernet", "ethernet,vf", "eswitch"));

TEST_F(EthernetCard, AResetRestoresThePort) {
  begin();
  std::array<u8, PmtuReg::kBytes> mtu{};
  PmtuReg::LocalPort::set(mtu, 1);
  PmtuReg::AdminMtu::set(mtu, model::kLongestFrame + 1);
  EXPECT_EQ(write_register(RegisterId::kPmtu, mtu), Status::kBadParameter);
  PmtuReg::AdminMtu::set(mtu, 9022);
  EXPECT_EQ(write_register(RegisterId::kPmtu, mtu), Status::kOk);
  std::array<u8, PaosReg::kBytes> status{};
  PaosReg::LocalPort::set(status, 1);
  PaosReg::Ase::set(status, true);
  PaosReg::AdminStatus::set(status, PortStatus::kDown);
  EXPECT_EQ(write_register(RegisterId::kPaos, status), Status::kOk);
  const model::Port& link = fabric->subnet()[port()];
  EXPECT_EQ(link.frame_limit, 9022);
  EXPECT_FALSE(link.link_up());
  card->reset();
  EXPECT_EQ(link.frame_limit, 1522);
  EXPECT_TRUE(link.link_up());
  card->unplug();  // The driver then waits for no command as it closes.
}

}  // namespace
}  // namespace uhca::hw
