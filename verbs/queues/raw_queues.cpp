#include "verbs/queues/raw_queues.h"

#include "hw/layout/qp.h"

namespace uhca::verbs {
namespace {

using hw::RawQueueState;

struct SqCommands {
  using Fields = hw::Sqc;
  using Query = hw::QuerySqIn;
  using Queried = hw::QuerySqOut::SqContext;
  using Modify = hw::ModifySqIn;
  using Present = Modify::SqState;
};

struct RqCommands {
  using Fields = hw::Rqc;
  using Query = hw::QueryRqIn;
  using Queried = hw::QueryRqOut::RqContext;
  using Modify = hw::ModifyRqIn;
  using Present = Modify::RqState;
};

template <class Commands>
Result<RawQueueState> state_of(Host& host, const FirmwareObject& queue) {
  const hw::Reply reply =
      TRY(hw::Command<typename Commands::Query>().about(queue.number()).run(host));
  return static_cast<RawQueueState>(Commands::Fields::State::get(Commands::Queried::of(reply)));
}

// A command must name the queue's present state, which an error can change at any moment.
template <class Commands>
Result<> move_queue(Host& host, const FirmwareObject& queue, RawQueueState wanted) {
  using Modify = typename Commands::Modify;
  if (!queue) return {};
  for (RawQueueState now = TRY(state_of<Commands>(host, queue)); now != wanted;) {
    // The only way out of RESET is to READY.
    const RawQueueState next = now == RawQueueState::kReset ? RawQueueState::kReady : wanted;
    hw::Command<Modify> command;
    command.about(queue.number()).template set<typename Commands::Present>(now);
    Commands::Fields::State::set(command.template section<typename Modify::Ctx>(), next);
    const Result<> moved = command.perform(host);
    if (!moved && (now != RawQueueState::kReady ||
                   TRY(state_of<Commands>(host, queue)) != RawQueueState::kError)) {
      return moved;
    }
    now = moved ? next : RawQueueState::kError;
  }
  return {};
}

// The device does not loop a frame back to the transport domain that sent it. As under Linux, each
// context has its own.
Result<u32> transport_domain_of(Context& context) {
  const std::lock_guard lock(context.internal_objects().mutex);
  FirmwareObject& domain = context.internal_objects().transport_domain;
  if (!domain) {
    domain = TRY(FirmwareObject::create<hw::DeallocTransportDomainIn>(
        context.host(), hw::Command<hw::AllocTransportDomainIn>()));
  }
  return domain.number();
}

// Fills in what the contexts of an SQ and an RQ have in common. Returns the work queue's part.
template <class Fields, class In>
Bytes describe_half(hw::Command<In>& command, u32 pd, Iova record, const RawHalf& half,
                    u32 clocks) {
  const Bytes fields = command.template section<typename In::Ctx>();
  Fields::FlushInErrorEn::set(fields, true);
  Fields::UserIndex::set(fields, half.user_index);
  Fields::Cqn::set(fields, half.cq);
  Fields::TsFormat::set(fields, clocks == raw(hw::Clocks::kRealTime)
                                    ? hw::TimestampFormat::kDefault
                                    : hw::TimestampFormat::kFreeRunning);
  const Bytes wq = Fields::Wq::of(fields);
  hw::Wq::WqType::set(wq, hw::kWqCyclic);
  hw::Wq::Pd::set(wq, pd);
  hw::Wq::DbrAddr::set(wq, record);
  hw::Wq::LogWqStride::set(wq, half.queue.log_stride());
  hw::Wq::LogWqSz::set(wq, std::countr_one(half.queue.index_mask()));
  hw::Wq::LogWqPgSz::set(wq, half.pages.log_pages());
  half.pages.write(command.tail());
  return wq;
}

}  // namespace

Result<std::unique_ptr<RawQueues>> RawQueues::create(Context& context, u32 pd, Iova record,
                                                     const RawHalf& send, const RawHalf& receive) {
  const u32 domain = TRY(transport_domain_of(context));
  std::unique_ptr<RawQueues> queues(new RawQueues(context));
  if (receive.queue.depth() != 0) TRY(queues->create_receive_half(domain, pd, record, receive));
  if (send.queue.depth() != 0) TRY(queues->create_send_half(domain, pd, record, send));
  return queues;
}

Result<> RawQueues::create_send_half(u32 domain, u32 pd, Iova record, const RawHalf& half) {
  using Offloads = hw::PerProtocolNetworkingOffloadCaps;
  const hw::DeviceInfo& info = host().info();
  hw::Command<hw::CreateTisIn> tis;
  hw::Tisc::TransportDomain::set(tis.section<hw::CreateTisIn::Ctx>(), domain);
  tis_ = TRY(FirmwareObject::create<hw::DestroyTisIn>(host(), tis));

  hw::Command<hw::CreateSqIn> sq(half.pages.list_bytes());
  const Bytes wq = describe_half<hw::Sqc>(sq, pd, record, half,
                                          hw::CmdHcaCap::SqTsFormat::get(info.general_caps));
  hw::Wq::UarPage::set(wq, context_.uar().index);
  const Bytes sqc = sq.section<hw::CreateSqIn::Ctx>();
  hw::Sqc::TisLstSz::set(sqc, 1);
  hw::Sqc::TisNum0::set(sqc, tis_.number());
  if (Offloads::WqeInlineMode::get(info.offload_caps) == raw(hw::InlineModeRule::kVportContext)) {
    hw::Sqc::MinWqeInlineMode::set(sqc, info.inline_mode);
  }
  sq_ = TRY(FirmwareObject::create<hw::DestroySqIn>(host(), sq));
  id_ = {ObjectKind::kSq, sq_.number()};
  return {};
}

Result<> RawQueues::create_receive_half(u32 domain, u32 pd, Iova record, const RawHalf& half) {
  const hw::DeviceInfo& info = host().info();
  hw::Command<hw::CreateRqIn> rq(half.pages.list_bytes());
  describe_half<hw::Rqc>(rq, pd, record, half, hw::CmdHcaCap::RqTsFormat::get(info.general_caps));
  const Bytes rqc = rq.section<hw::CreateRqIn::Ctx>();
  hw::Rqc::Vsd::set(rqc, true);  // A frame keeps its VLAN tag.
  hw::Rqc::CounterSetId::set(rqc, info.counter_set(1));
  rq_ = TRY(FirmwareObject::create<hw::DestroyRqIn>(host(), rq));
  id_ = {ObjectKind::kRq, rq_.number()};

  hw::Command<hw::CreateTirIn> tir;
  const Bytes tirc = tir.section<hw::CreateTirIn::Ctx>();
  hw::Tirc::InlineRqn::set(tirc, rq_.number());
  hw::Tirc::TransportDomain::set(tirc, domain);
  tir_ = TRY(FirmwareObject::create<hw::DestroyTirIn>(host(), tir));
  return {};
}

Result<> RawQueues::destroy() {
  TRY(check_unused("flows"));
  for (FirmwareObject* object : {&tir_, &rq_, &sq_, &tis_}) TRY(object->destroy());
  return {};
}

Result<u32> RawQueues::tir() const {
  if (tir_) return tir_.number();
  return fail(EINVAL, "the QP has no receive queue; create it with a max_recv_wr above 0");
}

// A ready RQ takes frames, so it waits for RTR.
Result<> RawQueues::enter(ibv_qp_state state) {
  using enum RawQueueState;
  if (state == IBV_QPS_INIT) return {};
  if (state == IBV_QPS_RTR) return move_queue<RqCommands>(host(), rq_, kReady);
  if (state == IBV_QPS_RTS) return move_queue<SqCommands>(host(), sq_, kReady);
  const RawQueueState wanted = state == IBV_QPS_ERR ? kError : kReset;
  Result<> moved = move_queue<RqCommands>(host(), rq_, wanted);
  if (moved) moved = move_queue<SqCommands>(host(), sq_, wanted);
  // On a dead device the queues are in error already.
  return host().failed() ? Result<>() : moved;
}

Result<ibv_qp_state> RawQueues::query(ibv_qp_state known) const {
  if (rq_ && TRY(state_of<RqCommands>(host(), rq_)) == RawQueueState::kError) return IBV_QPS_ERR;
  if (sq_ && TRY(state_of<SqCommands>(host(), sq_)) == RawQueueState::kError) {
    return rq_ ? IBV_QPS_SQE : IBV_QPS_ERR;
  }
  return known;
}

}  // namespace uhca::verbs
