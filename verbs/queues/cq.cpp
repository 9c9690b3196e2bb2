#include "verbs/queues/cq.h"

#include "base/at_scope_end.h"
#include "hw/layout/cq.h"

namespace uhca::verbs {
namespace {

using hw::Cqc;
using hw::ModifyCqIn;

constexpr std::chrono::seconds kPollerPatience{10};

void describe_cq_ring(Bytes cqc, const Ring& memory, u32 entries) {
  Cqc::LogCqSize::set(cqc, std::countr_zero(entries));
  Cqc::LogPageSize::set(cqc, memory.pages().log_pages());
}

}  // namespace

Result<std::unique_ptr<Cq>> Cq::create(Context& context, const CqOptions& options) {
  std::unique_ptr<Cq> cq(new Cq(context, options.policy.allocator));
  const Buffer* buffer = cq->current_ = TRY(cq->prepare_buffer(options.entries, options.wide));
  cq->record_ = TRY(context.records().take());
  Host& host = context.host();
  cq->queue_.emplace(CompletionQueueLayout{.ring = &buffer->view,
                                           .record = cq->record_.as<CqRecord>(),
                                           .uar = context.uar(),
                                           .exclusive = options.policy.exclusive,
                                           .queues = &context.queues(),
                                           .keys = &context.keys(),
                                           .failure = &host.failure(),
                                           .wide = options.wide ? &*cq->wide_ : nullptr});

  hw::Command<hw::CreateCqIn> command(buffer->memory.pages().list_bytes());
  const Bytes cqc = command.section<hw::CreateCqIn::CqContext>();
  describe_cq_ring(cqc, buffer->memory, buffer->view.size);
  Cqc::CqeSz::set(cqc, options.wide);
  Cqc::Oi::set(cqc, options.ignore_overrun);
  Cqc::UarPage::set(cqc, context.uar().index);
  Cqc::CEqnOrApuElement::set(cqc, host.info().completion_eq);
  Cqc::DbrAddr::set(cqc, cq->record_.iova());
  buffer->memory.pages().write(command.tail());
  cq->object_ = TRY(FirmwareObject::create<hw::DestroyCqIn>(host, command));
  cq->queue_->set_number(cq->object_.number());
  if (hw::UarTrap* trap = context.uar().trap; trap != nullptr && !options.timestamps)
    trap->omit_timestamps(cq->number());
  return cq;
}

Result<> Cq::destroy() {
  TRY(check_unused("QPs or SRQs"));
  return object_.destroy();
}

Result<Cq::Buffer*> Cq::prepare_buffer(u32 entries, bool wide) {
  const int most = context_.limits().max_cqe;
  if (entries == 0 || entries > static_cast<u32>(most)) {
    return fail(EINVAL, "a CQ has 1 to {} entries, not {}", most, static_cast<int>(entries));
  }
  // The extra entry is for the CQE that ends a ring when the CQ is resized.
  const u32 size = std::bit_ceil(entries + 1);
  auto buffer = std::ranges::find(buffers_, size, [](const Buffer& b) { return b.view.size; });
  if (buffer == buffers_.end()) {
    const size_t bytes = size * sizeof(mlx5_cqe64) * (wide ? 2 : 1);
    Ring memory = TRY(Ring::allocate(context_.bus(), bytes, RingKind::kCq, allocator_));
    const CqRing view = wide ? wide_.emplace(memory.data(), size).narrow()
                             : CqRing{reinterpret_cast<mlx5_cqe64*>(memory.data()), size};
    buffer = buffers_.insert(buffer, {std::move(memory), view});
  }
  if (&*buffer != current_) buffer->view.clear();
  return &*buffer;
}

template <class Action>
Result<> Cq::while_frozen(Action action) {
  if (!queue_->freeze(kPollerPatience)) {
    return fail(EBUSY, "a poll of CQ {:#x} has not ended in {} s; is ibv_end_poll missing?",
                object_.number(), kPollerPatience.count());
  }
  const AtScopeEnd thaw([this] { queue_->thaw(); });
  return action();
}

Result<> Cq::purge(u32 user_index) {
  return while_frozen([&]() -> Result<> {
    if (!polled_by_program_) queue_->purge(user_index);
    return {};
  });
}

void Cq::hand_to_program(mlx5dv_cq& out) {
  const std::lock_guard lock(resize_mutex_);
  polled_by_program_ = true;
  context_.uar().hand_to_program(number());
  out = {.buf = current_->memory.data(),
         .dbrec = record_.as<u32>(),
         .cqe_cnt = capacity() + 1,
         .cqe_size = wide_ ? 128U : 64U,
         .cq_uar = context_.uar().page_for_program(),
         .cqn = object_.number()};
}

Result<> Cq::resize(u32 entries) {
  if (wide_) return fail(EOPNOTSUPP, "a CQ with CQEs of 128 bytes cannot be resized");
  const std::lock_guard lock(resize_mutex_);
  const Buffer* next = TRY(prepare_buffer(entries));
  if (next == current_) return {};
  return while_frozen([&] { return replace_ring(*next); });
}

Result<> Cq::replace_ring(const Buffer& next) {
  if (const u32 unpolled = queue_->unpolled(); unpolled >= next.view.size) {
    return fail(EINVAL, "{} completions wait to be polled, more than the new size holds", unpolled);
  }
  hw::Command<ModifyCqIn> command(next.memory.pages().list_bytes());
  command.set<ModifyCqIn::OpMod>(hw::CqChange::kResize)
      .about(object_.number())
      .set<ModifyCqIn::ModifyFieldSelectResizeFieldSelect>(
          hw::kSelectCqLogSize | hw::kSelectCqPageOffset | hw::kSelectCqLogPageSize);
  describe_cq_ring(command.section<ModifyCqIn::CqContext>(), next.memory, next.view.size);
  next.memory.pages().write(command.tail());
  TRY(command.run(context_.host()));
  if (!queue_->move_to(&next.view)) return fail(EIO, "the device did not end the old ring");
  current_ = &next;
  return {};
}

Result<> Cq::moderate(u32 count, u32 period_us) {
  const ibv_cq_moderation_caps& most = context_.capabilities().device.cq_mod_caps;
  if (most.max_cq_count == 0) return fail(EOPNOTSUPP, "the device does not moderate events");
  if (count > most.max_cq_count || period_us > most.max_cq_period) {
    return fail(EINVAL, "moderation is at most {} completions and {} us, not {} and {}",
                most.max_cq_count, most.max_cq_period, count, period_us);
  }
  hw::Command<ModifyCqIn> command;
  command.set<ModifyCqIn::OpMod>(hw::CqChange::kModerate)
      .about(object_.number())
      .set<ModifyCqIn::ModifyFieldSelectResizeFieldSelect>(hw::kSelectCqPeriod |
                                                           hw::kSelectCqMaxCount);
  Cqc::CqMaxCount::set(command.section<ModifyCqIn::CqContext>(), count);
  Cqc::CqPeriod::set(command.section<ModifyCqIn::CqContext>(), period_us);
  return command.perform(context_.host());
}

}  // namespace uhca::verbs
