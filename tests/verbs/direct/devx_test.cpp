// DEVX: objects that the program makes with firmware commands of its own.
#include <seccomp.h>
#include <sys/mman.h>

#include <future>
#include <thread>

#include "hw/layout/cq.h"
#include "hw/layout/eq.h"
#include "hw/layout/hca.h"
#include "hw/layout/key.h"
#include "hw/layout/mailbox.h"
#include "hw/layout/qp.h"
#include "hw/layout/raw_queues.h"
#include "tests/support/holdings.h"
#include "tests/support/peer.h"
#include "tests/verbs/direct/by_hand.h"

namespace uhca::test {
namespace {

using hw::Cqc;
using hw::Qpc;
using hw::Wq;

// Each queue has 16 entries. Its ring has a page of the one UMEM, and its record is in the last.
constexpr u32 kLogEntries = 4;
constexpr u64 kCqRing = 0;
constexpr u64 kRmpRing = kPageSize;
constexpr u64 kSqRing = 2 * kPageSize;
constexpr u64 kUmemBytes = 4 * kPageSize;
constexpr u64 record_for(u64 ring) { return 3 * kPageSize + ring / 64; }

template <class In>
Data command_for(u32 object = 0) {
  Data in(In::kBytes);
  hw::MboxIn::Opcode::set(in, In::kOpcode);
  hw::ObjectNumber::set(in, object);
  return in;
}

class Devx : public Verbs {
 public:
  // A peer makes the objects, and is killed while it has them.
  static void hold_objects(Channel& channel);

 protected:
  struct Object {
    mlx5dv_devx_obj* handle = nullptr;
    u32 number = 0;
  };

  void SetUp() override {
    Verbs::SetUp();
    memory_ = allocate(kUmemBytes);
    std::fill_n(memory_ + kCqRing, kPageSize, 0xff);
    umem_ = own(mlx5dv_devx_umem_reg(context_, memory_, kUmemBytes, IBV_ACCESS_LOCAL_WRITE),
                mlx5dv_devx_umem_dereg);
    uar_ = own<mlx5dv_devx_uar>(mlx5dv_devx_alloc_uar(context_, MLX5DV_UAR_ALLOC_TYPE_NC),
                                [](mlx5dv_devx_uar* uar) { return mlx5dv_devx_free_uar(uar), 0; });
    mlx5dv_obj object{.pd = {pd_, &domain_}};
    must(mlx5dv_init_obj(&object, MLX5DV_OBJ_PD));
  }

  Object create(const Data& in) {
    mlx5dv_devx_obj* handle =
        mlx5dv_devx_obj_create(context_, in.data(), in.size(), out_.data(), out_.size());
    return {own(handle, mlx5dv_devx_obj_destroy), hw::ObjectNumber::get(out_)};
  }
  int refusal_of(const Data& in) {
    return mlx5dv_devx_obj_create(context_, in.data(), in.size(), out_.data(), out_.size()) ==
                   nullptr
               ? errno
               : 0;
  }
  int modify(const Object& object, const Data& in) {
    return mlx5dv_devx_obj_modify(object.handle, in.data(), in.size(), out_.data(), out_.size());
  }

  // The kernel's header lacks the fields that name UMEMs, so their offsets are given here.
  template <unsigned kRingOffset, unsigned kRingId, unsigned kRecordId>
  void place(Data& in, u64 ring) const {
    Field<kRingOffset, 64>::set(in, ring);
    Field<kRingId, 32>::set(in, umem_->umem_id);
    Field<kRecordId, 32>::set(in, umem_->umem_id);
  }

  Data cq_command(u64 ring = kCqRing, u32 log_entries = kLogEntries) const {
    Data in = command_for<hw::CreateCqIn>();
    const Bytes cqc = hw::CreateCqIn::CqContext::of(in);
    u32 eq = 0;
    must(mlx5dv_devx_query_eqn(context_, 0, &eq));
    Cqc::CEqnOrApuElement::set(cqc, eq);
    Cqc::LogCqSize::set(cqc, log_entries);
    Cqc::UarPage::set(cqc, uar_->page_id);
    Cqc::DbrAddr::set(cqc, record_for(kCqRing));
    place<0x280, 0x2c0, 0xa0>(in, ring);
    return in;
  }

  Data rmp_command() const {
    Data in = command_for<hw::CreateRmpIn>();
    const Bytes rmpc = hw::CreateRmpIn::Ctx::of(in);
    const Bytes wq = hw::Rmpc::Wq::of(rmpc);
    hw::Rmpc::State::set(rmpc, hw::kRmpReady);
    Wq::WqType::set(wq, hw::kWqCyclic);
    Wq::Pd::set(wq, domain_.pdn);
    Wq::LogWqSz::set(wq, kLogEntries);
    Wq::LogWqStride::set(wq, 5);
    Wq::DbrAddr::set(wq, record_for(kRmpRing));
    place<0x400, 0x3e0, 0x3c0>(in, kRmpRing);
    return in;
  }

  Data qp_command(const Object& cq, const Object& rmp) const {
    Data in = command_for<hw::CreateQpIn>();
    const Bytes qpc = hw::CreateQpIn::Qpc::of(in);
    Qpc::PmState::set(qpc, hw::kPathMigrated);
    Qpc::Pd::set(qpc, domain_.pdn);
    Qpc::UarPage::set(qpc, uar_->page_id);
    Qpc::CqnSnd::set(qpc, cq.number);
    Qpc::CqnRcv::set(qpc, cq.number);
    Qpc::LogSqSize::set(qpc, kLogEntries);
    Qpc::RqType::set(qpc, hw::RqType::kSrq);
    Qpc::SrqnRmpnXrqn::set(qpc, rmp.number);
    Qpc::DbrAddr::set(qpc, record_for(kSqRing));
    place<0x800, 0x840, 0x7e0>(in, kSqRing);
    return in;
  }

  // Has what any transition needs to connect the QP to itself.
  template <class In>
  Data transition_of(const Object& qp) const {
    Data in = command_for<In>(qp.number);
    const Bytes qpc = In::Qpc::of(in);
    hw::Ads::VhcaPortNum::set(Qpc::PrimaryAddressPath::of(qpc), 1);
    hw::Ads::Rlid::set(Qpc::PrimaryAddressPath::of(qpc), port_.lid);
    Qpc::PmState::set(qpc, hw::kPathMigrated);
    Qpc::Mtu::set(qpc, IBV_MTU_1024);
    Qpc::LogMsgMax::set(qpc, 30);
    Qpc::RemoteQpn::set(qpc, qp.number);
    return in;
  }

  void make_queues() {
    cq_ = create(cq_command());
    rmp_ = create(rmp_command());
    qp_ = create(qp_command(cq_, rmp_));
    completions_.cq = {memory_ + kCqRing, record(kCqRing), 1 << kLogEntries, 64,
                       uar_->base_addr,   cq_.number};
    start_qp();
  }
  void start_qp() {
    must(modify(qp_, transition_of<hw::Rst2initQpIn>(qp_)));
    must(modify(qp_, transition_of<hw::Init2rtrQpIn>(qp_)));
    must(modify(qp_, transition_of<hw::Rtr2rtsQpIn>(qp_)));
    sends_ = {qp_.number, memory_ + kSqRing, 1 << kLogEntries, record(kSqRing), uar_->reg_addr};
  }

  u32* record(u64 ring) const { return reinterpret_cast<u32*>(memory_ + record_for(ring)); }

  u8* memory_ = nullptr;
  mlx5dv_devx_umem* umem_ = nullptr;
  mlx5dv_devx_uar* uar_ = nullptr;
  mlx5dv_pd domain_{};
  Data out_ = Data(hw::QueryQpOut::kBytes);
  Object cq_, rmp_, qp_;
  HandSq sends_;
  HandCq completions_;
};

TEST_F(Devx, QueuesInAUmemCarryTrafficForSeveralLaps) {
  make_queues();
  const Buffer data = buffer();
  for (u32 i = 0; i < 40; ++i) {
    // A cyclic ring has no links, so the card must not follow these.
    const u32 index = i % (1 << kLogEntries);
    write_segments(memory_ + kRmpRing + size_t{index} * 32,
                   {{u64{7} << 32, 0}, pointer_to(data.sge(8192 + i, 4000))});
    std::atomic_ref(*record(kRmpRing)).store(big_endian(i + 1));
    const Data bytes = pattern(1 + 100 * i, i);
    sends_.write(MLX5_OPCODE_SEND, {pointer_to(data.put(0, bytes))});
    sends_.ring_doorbell();
    const mlx5_cqe64 received = completions_.take();
    ASSERT_EQ(received.op_own >> 4, MLX5_CQE_RESP_SEND);
    ASSERT_EQ(big_endian(received.wqe_counter) % (1 << kLogEntries), index);
    ASSERT_EQ(data.read(8192 + i, big_endian(received.byte_cnt)), bytes);
    ASSERT_EQ(completions_.outcome(), 0);
  }
}

// UCX does this after an error on a DC initiator.
TEST_F(Devx, AQpStartsAgainThoughItsRecordWasNotCleared) {
  make_queues();
  for (int life = 0; life < 3; ++life) {
    for (int i = life; i < 3; ++i) {
      sends_.write(MLX5_OPCODE_NOP, {});
      sends_.ring_doorbell();
      ASSERT_EQ(completions_.outcome(), 0);
    }
    must(modify(qp_, command_for<hw::Qp2rstIn>(qp_.number)));
    std::fill_n(memory_ + kSqRing, kPageSize, 0);
    start_qp();
    std::this_thread::sleep_for(kQuiet);
  }
}

TEST_F(Devx, ARecordThatTheProgramNeverWritesMayBeReadOnly) {
  make_queues();
  u8* page = allocate(kPageSize);
  std::fill_n(page + 64, 8, 0xff);
  ASSERT_EQ(mprotect(page, kPageSize, PROT_READ), 0);
  const auto* umem =
      own(mlx5dv_devx_umem_reg(context_, page, kPageSize, 0), mlx5dv_devx_umem_dereg);
  for (const bool no_send_queue : {false, true}) {
    Data in = qp_command(cq_, rmp_);
    Qpc::NoSq::set(hw::CreateQpIn::Qpc::of(in), no_send_queue);
    Qpc::DbrAddr::set(hw::CreateQpIn::Qpc::of(in), no_send_queue ? 64 : 0);
    Field<0x7e0, 32>::set(in, umem->umem_id);
    const Object qp = create(in);
    EXPECT_EQ(modify(qp, transition_of<hw::Rst2initQpIn>(qp)), 0);
  }
}

// The device is held off a page while its protection changes, and here that call hangs in a filter.
TEST_F(Devx, ADoorbellIsServedLateIfItsRecordIsOutOfReach) {
  make_queues();
  u8* page = memory_ + align_down(record_for(kSqRing), kPageSize);
  seccomp_reset(nullptr, SCMP_ACT_ALLOW);  // The library forgets any earlier listener.
  std::promise<int> listener;
  const std::jthread protector([&] {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    const scmp_arg_cmp is_page{0, SCMP_CMP_EQ, reinterpret_cast<u64>(page)};
    EXPECT_EQ(seccomp_rule_add_array(filter, SCMP_ACT_NOTIFY, SCMP_SYS(mprotect), 1, &is_page), 0);
    EXPECT_EQ(seccomp_load(filter), 0);
    listener.set_value(seccomp_notify_fd(filter));
    seccomp_release(filter);
    mprotect(page, kPageSize, PROT_READ);
  });
  {
    const Fd calls(listener.get_future().get());
    ASSERT_TRUE(is_readable(calls.get()));
    sends_.write(MLX5_OPCODE_NOP, {});
    sends_.ring_doorbell();
    std::this_thread::sleep_for(std::chrono::milliseconds(1300));  // No step waits for so long.
  }
  EXPECT_EQ(completions_.outcome(), 0);
}

TEST_F(Devx, ACommandCannotNameAnotherContextsObjects) {
  make_queues();
  const Device other;
  const Owned<ibv_cq> their_cq(ibv_create_cq(other.context(), 1, nullptr, nullptr, 0),
                               ibv_destroy_cq);
  mlx5dv_pd pd{};
  mlx5dv_cq cq{};
  mlx5dv_obj objects{.cq = {their_cq.get(), &cq}, .pd = {other.pd(), &pd}};
  must(mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ | MLX5DV_OBJ_PD));
  EXPECT_EQ(refusal_of(qp_command({.number = cq.cqn}, rmp_)), EREMOTEIO);
  domain_ = pd;
  EXPECT_EQ(refusal_of(qp_command(cq_, rmp_)), EREMOTEIO);
  EXPECT_EQ(refusal_of(rmp_command()), EREMOTEIO);
}

TEST_F(Devx, AChannelGivesTheCookieOfEachSubscription) {
  auto* channel = own<mlx5dv_devx_event_channel>(
      mlx5dv_devx_create_event_channel(context_,
                                       MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA),
      [](mlx5dv_devx_event_channel* made) { return mlx5dv_devx_destroy_event_channel(made), 0; });
  make_queues();
  const auto subscribe = [&](const Object& object, hw::EventType type, u64 cookie) {
    u16 code = raw(type);
    must(mlx5dv_devx_subscribe_devx_event(channel, object.handle, sizeof code, &code, cookie));
  };
  const auto next_cookie = [&] {
    mlx5dv_devx_async_event_hdr event{};
    require(is_readable(channel->fd) &&
                mlx5dv_devx_get_event(channel, &event, sizeof event) == sizeof event,
            "awaiting an event");
    return event.cookie;
  };
  subscribe(cq_, hw::EventType::kCompletion, 11);
  subscribe(qp_, hw::EventType::kLastWqeReached, 22);
  completions_.arm(0);
  EXPECT_FALSE(is_readable(channel->fd, kQuiet));
  sends_.write(MLX5_OPCODE_NOP, {});
  sends_.ring_doorbell();
  EXPECT_EQ(next_cookie(), 11U);
  must(modify(qp_, command_for<hw::Qp2errIn>(qp_.number)));
  EXPECT_EQ(next_cookie(), 22U);
  EXPECT_FALSE(is_readable(context_->async_fd, kQuiet));
}

TEST_F(Devx, FirmwaresRefusalIsInTheReply) {
  make_queues();
  EXPECT_EQ(modify(qp_, transition_of<hw::Init2rtrQpIn>(qp_)), EREMOTEIO);
  EXPECT_EQ(hw::MboxOut::Status::get(out_), raw(hw::Status::kBadQpState));
  EXPECT_NE(hw::MboxOut::Syndrome::get(out_), 0U);
  EXPECT_EQ(refusal_of(qp_command({.number = 0xfff}, rmp_)), EREMOTEIO);
  EXPECT_EQ(hw::MboxOut::Status::get(out_), raw(hw::Status::kBadResource));
}

TEST_F(Devx, ARingAndItsRecordMustLieInTheirUmem) {
  EXPECT_EQ(refusal_of(cq_command(kUmemBytes - 512)), EINVAL);
  EXPECT_EQ(refusal_of(cq_command(~u64{63})), EINVAL);
  EXPECT_EQ(refusal_of(cq_command(0, 31)), EINVAL);
  Data in = cq_command();
  Cqc::DbrAddr::set(hw::CreateCqIn::CqContext::of(in), kUmemBytes - 4);
  EXPECT_EQ(refusal_of(in), EINVAL);
  in = cq_command();
  Field<0x2c0, 32>::set(in, umem_->umem_id + 1);
  EXPECT_EQ(refusal_of(in), EINVAL);
  in.resize(32);
  EXPECT_EQ(refusal_of(in), EINVAL);
  create(cq_command(kUmemBytes - 1024));
}

TEST_F(Devx, WhatIsInUseIsKept) {
  make_queues();
  EXPECT_EQ(destroy(umem_), EBUSY);
  EXPECT_NE(destroy(cq_.handle), 0);
  EXPECT_NE(destroy(rmp_.handle), 0);
  sends_.write(MLX5_OPCODE_NOP, {});
  sends_.ring_doorbell();
  EXPECT_EQ(completions_.outcome(), 0);
}

TEST_F(Devx, ACommandMustBeAboutItsOwnObject) {
  make_queues();
  const Pair other = pair();
  EXPECT_EQ(modify(qp_, command_for<hw::Qp2errIn>(other.a.qp->qp_num)), EINVAL);
  EXPECT_EQ(modify(cq_, command_for<hw::Qp2errIn>(cq_.number)), EINVAL);
  EXPECT_EQ(modify(qp_, command_for<hw::DestroyQpIn>(qp_.number)), EINVAL);
  EXPECT_EQ(modify(qp_, command_for<hw::Rts2sqdQpIn>(qp_.number)), EINVAL);  // Linux says so too.
  EXPECT_EQ(query(other.a.qp).qp_state, IBV_QPS_RTS);
  const Data in = command_for<hw::QueryQpIn>(qp_.number);
  must(mlx5dv_devx_obj_query(qp_.handle, in.data(), in.size(), out_.data(), out_.size()));
  EXPECT_EQ(Qpc::State::get(hw::QueryQpOut::Qpc::of(out_)), raw(hw::QpcState::kRts));
}

TEST_F(Devx, WhatIsUnsupportedSaysSo) {
  const Data in = command_for<hw::TeardownHcaIn>();
  EXPECT_EQ(mlx5dv_devx_general_cmd(context_, in.data(), in.size(), out_.data(), out_.size()),
            EOPNOTSUPP);
  EXPECT_EQ(refusal_of(command_for<hw::CreateEqIn>()), EOPNOTSUPP);
  EXPECT_EQ(refusal_of(command_for<hw::CreateMkeyIn>()), EOPNOTSUPP);  // This one is physical.
  Data xrc = qp_command(create(cq_command()), create(rmp_command()));
  Qpc::St::set(hw::CreateQpIn::Qpc::of(xrc), hw::ServiceType::kXrc);
  EXPECT_EQ(refusal_of(xrc), EOPNOTSUPP);
  const auto error_of = [](const void* made) { return made == nullptr ? errno : 0; };
  EXPECT_EQ(error_of(mlx5dv_devx_alloc_uar(context_, 4)), EOPNOTSUPP);
  EXPECT_EQ(error_of(mlx5dv_devx_create_event_channel(context_, {})), EOPNOTSUPP);
  EXPECT_EQ(error_of(mlx5dv_devx_umem_reg(context_, memory_, 64, IBV_ACCESS_ON_DEMAND)),
            EOPNOTSUPP);
  ibv_cq_init_attr_ex attr{.cqe = 1};
  mlx5dv_cq_init_attr compressed{.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE};
  EXPECT_EQ(error_of(mlx5dv_create_cq(context_, &attr, &compressed)), EOPNOTSUPP);
}

void Devx::hold_objects(Channel& channel) {
  struct Holder : Devx {
    void TestBody() override {}
  } holder;
  holder.SetUp();
  holder.make_queues();
  holder.create(command_for<hw::AllocPdIn>());
  channel.meet();
  for (;;) holder.sends_.ring_doorbell();
}

TEST_F(Devx, AKilledProcessLeavesNothing) { expect_nothing_left_by(hold_objects); }

}  // namespace
}  // namespace uhca::test
