#include "verbs/queues/srq.h"

#include "hw/layout/srq.h"

namespace uhca::verbs {

using hw::Rmpc;
using hw::Wq;
using hw::XrcSrqc;

Result<std::unique_ptr<Srq>> Srq::create(Context& context, const SrqOptions& options) {
  const ibv_device_attr& limits = context.limits();
  if (options.max_wr > static_cast<u32>(limits.max_srq_wr)) {
    return fail(EINVAL, "max_wr is at most {}, not {}", limits.max_srq_wr, options.max_wr);
  }
  if (options.max_sge > static_cast<u32>(limits.max_srq_sge)) {
    return fail(EINVAL, "max_sge is at most {}, not {}", limits.max_srq_sge, options.max_sge);
  }
  const u32 entries = std::bit_ceil(std::max(options.max_wr, 1U) + 1);
  const u32 stride = std::bit_ceil(std::max(options.max_sge, 1U) + 1) * kSegmentBytes;

  std::unique_ptr<Srq> srq(new Srq(options));
  srq->ring_ = TRY(
      Ring::allocate(context.bus(), entries * stride, RingKind::kSrq, options.policy.allocator));
  srq->record_ = TRY(context.records().take());
  srq->queue_.emplace(WorkQueueLayout{.ring = srq->ring_.data(),
                                      .entries = entries,
                                      .log_stride = static_cast<u32>(std::countr_zero(stride)),
                                      .depth = entries - 1,
                                      .max_sge = stride / kSegmentBytes - 1,
                                      .record = srq->record_.as<u32>(),
                                      .exclusive = options.policy.exclusive,
                                      .explainer = &context.host()});
  TRY(options.xrcd != nullptr ? srq->create_xrc(*options.cq) : srq->create_pool());
  srq->queue_->set_number(srq->object_.number());
  return srq;
}

Result<> Srq::create_pool() {
  hw::Command<hw::CreateRmpIn> command(ring_.pages().list_bytes());
  const Bytes rmpc = command.section<hw::CreateRmpIn::Ctx>();
  Rmpc::State::set(rmpc, hw::kRmpReady);
  const Bytes wq = Rmpc::Wq::of(rmpc);
  Wq::WqType::set(wq, hw::kWqLinkedList);
  Wq::Pd::set(wq, pd_->number());
  Wq::DbrAddr::set(wq, record_.iova());
  Wq::LogWqStride::set(wq, queue_->log_stride());
  Wq::LogWqSz::set(wq, std::countr_one(queue_->index_mask()));
  Wq::LogWqPgSz::set(wq, ring_.pages().log_pages());
  ring_.pages().write(command.tail());
  object_ = TRY(FirmwareObject::create<hw::DestroyRmpIn>(host(), command));
  return {};
}

Result<> Srq::create_xrc(Cq& cq) {
  TRY(user_index_.acquire(pd_->context(), nullptr, nullptr, &*queue_, &cq));
  hw::Command<hw::CreateXrcSrqIn> command(ring_.pages().list_bytes());
  const Bytes srqc = command.section<hw::CreateXrcSrqIn::XrcSrqContextEntry>();
  XrcSrqc::Pd::set(srqc, pd_->number());
  XrcSrqc::Xrcd::set(srqc, xrcd_->number());
  XrcSrqc::Cqn::set(srqc, cq.number());
  XrcSrqc::UserIndex::set(srqc, user_index_.value());
  XrcSrqc::DbRecordAddrH::set(srqc, raw(record_.iova()) >> 32);
  XrcSrqc::DbRecordAddrL::set(srqc, raw(record_.iova()) >> 2);
  XrcSrqc::LogRqStride::set(srqc, queue_->log_stride() - 4);
  XrcSrqc::LogXrcSrqSize::set(srqc, std::countr_one(queue_->index_mask()));
  XrcSrqc::LogPageSize::set(srqc, ring_.pages().log_pages());
  ring_.pages().write(command.tail());
  object_ = TRY(FirmwareObject::create<hw::DestroyXrcSrqIn>(host(), command));
  return {};
}

Result<> Srq::destroy() {
  TRY(check_unused("QPs"));
  TRY(object_.destroy());
  return user_index_.release();
}

Result<> Srq::arm(u32 limit) {
  if (limit > queue_->depth()) {
    return fail(EINVAL, "a limit of {} is more than the {} requests that it holds", limit,
                queue_->depth());
  }
  if (is_xrc()) {
    using In = hw::ArmXrcSrqIn;
    hw::Command<In> command;
    command.set<In::OpMod>(hw::kArmXrcSrq).about(number()).set<In::Lwm>(limit);
    return command.perform(host());
  }
  using In = hw::ModifyRmpIn;
  hw::Command<In> command;
  command.set<In::RmpState>(hw::kRmpReady).about(number());
  hw::RmpBitmask::Lwm::set(command.section<In::Bitmask>(), true);
  Rmpc::State::set(command.section<In::Ctx>(), hw::kRmpReady);
  Wq::Lwm::set(Rmpc::Wq::of(command.section<In::Ctx>()), limit);
  return command.perform(host());
}

void Srq::hand_to_program(mlx5dv_srq& out) {
  Cursor at = queue_->head();
  out.buf = ring_.data();
  out.dbrec = record_.as<u32>();
  out.stride = 1U << queue_->log_stride();
  out.head = queue_->index_at(at);
  for (Cursor next; queue_->has_room(next = advance(at, kOneRequest + 1)); at = next) {
    u8* wqe = ring_.data() + size_t{queue_->index_at(at)} * out.stride;
    store_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index), queue_->index_at(next));
  }
  out.tail = queue_->index_at(at);
  out.comp_mask &= MLX5DV_SRQ_MASK_SRQN;
  if (out.comp_mask != 0) out.srqn = object_.number();
}

Result<ibv_srq_attr> Srq::query() {
  ibv_srq_attr attr{.max_wr = queue_->depth(), .max_sge = queue_->max_sge()};
  if (is_xrc()) {
    using In = hw::QueryXrcSrqIn;
    const hw::Reply reply = TRY(hw::Command<In>().about(number()).run(host()));
    attr.srq_limit = XrcSrqc::Lwm::get(In::Out::XrcSrqContextEntry::of(reply));
  } else {
    using In = hw::QueryRmpIn;
    const hw::Reply reply = TRY(hw::Command<In>().about(number()).run(host()));
    attr.srq_limit = Wq::Lwm::get(Rmpc::Wq::of(In::Out::RmpContext::of(reply)));
  }
  return attr;
}

}  // namespace uhca::verbs
