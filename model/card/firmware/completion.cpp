// Event queues and completion queues.
#include <algorithm>

#include "base/byte_order.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::Cqc;

struct CqShape {
  CqConfig config;
  RingPages ring;
};

Checked<CqShape> read_cq_shape(const Firmware& firmware, ConstBytes context, ConstBytes pages) {
  TRY(at_most("cqe_sz", Cqc::CqeSz::get(context), 1));
  TRY(at_most("log_cq_size", Cqc::LogCqSize::get(context),
              firmware.cap<hw::CmdHcaCap::LogMaxCqSz>()));
  const CqConfig config{
      .log_size = static_cast<u8>(Cqc::LogCqSize::get(context)),
      .log_stride = static_cast<u8>(6 + Cqc::CqeSz::get(context)),
      .ignore_overrun = Cqc::Oi::get(context) != 0,
      .uar = Cqc::UarPage::get(context),
      .doorbell_record = TRY(doorbell_record_at(Cqc::DbrAddr::get(context), 8)),
  };
  return CqShape{config, TRY(RingPages::read(pages, Cqc::LogPageSize::get(context),
                                             Cqc::PageOffset::get(context),
                                             u64{1} << (config.log_size + config.log_stride)))};
}

void apply_moderation(Firmware& firmware, CqNumber cq, ConstBytes context) {
  firmware.adapter.cqs().moderate(cq, {.count = static_cast<u16>(Cqc::CqMaxCount::get(context)),
                                       .period_us = static_cast<u16>(Cqc::CqPeriod::get(context))});
}

Checked<> resize_cq(Firmware& firmware, CqNumber cq, Bytes context, ConstBytes in) {
  const ConstBytes change = hw::ModifyCqIn::CqContext::of(in);
  copy_fields<Cqc::LogCqSize, Cqc::PageOffset, Cqc::LogPageSize, Cqc::CqeSz>(context, change);
  const CqShape shape = TRY(read_cq_shape(firmware, context, hw::ModifyCqIn::Pas::of(in)));
  const Result<> resized = firmware.adapter.cqs().resize(cq, shape.config, shape.ring.list());
  if (!resized && resized.error().code == EINVAL) {
    return refuse(hw::Status::kBadSize, "{}", resized.error().message);
  }
  return from_hardware(resized);
}

}  // namespace

Checked<> Firmware::create_eq(Exchange command) {
  using hw::Eqc;
  const ConstBytes context = hw::CreateEqIn::EqContextEntry::of(command.in);
  const u32 log_size = Eqc::LogEqSize::get(context);
  TRY(at_most("log_eq_size", log_size, cap<hw::CmdHcaCap::LogMaxEqSz>()));
  TRY(at_most("intr", Eqc::Intr::get(context), kInterruptVectors - 1));
  TRY(must_be_zero("page_offset", Eqc::PageOffset::get(context)));
  TRY(objects.uars.find(Eqc::UarPage::get(context)));
  const RingPages ring =
      TRY(RingPages::read(hw::CreateEqIn::Pas::of(command.in), Eqc::LogPageSize::get(context), 0,
                          hw::Eqe::kBytes << log_size));
  EqRecord eq;
  eq.pages.assign(ring.list().pages.begin(), ring.list().pages.end());
  eq.log_page_size = ring.list().log_page_size;
  eq.size = 1U << log_size;
  eq.uar = Eqc::UarPage::get(context);
  eq.vector = Eqc::Intr::get(context);
  eq.event_mask = load_be<u64>(hw::CreateEqIn::EventBitmask::of(command.in).data());
  for (const u64 page : eq.pages) {
    if (u8 byte = 0; !adapter.dma_read(Iova{page}, writable_bytes_of(byte))) {
      return refuse(hw::Status::kBadParameter, "the EQ's page {:#x} is not mapped for DMA", page);
    }
  }
  for (const auto& [number, other] : events.table()) {
    if ((other.event_mask & eq.event_mask) != 0) {
      return refuse(hw::Status::kBadParameter, "EQ {} already takes some of these events", number);
    }
  }
  const u32 count = 1U << cap<hw::CmdHcaCap::LogMaxEq>();
  hw::CreateEqOut::EqNumber::set(command.out,
                                 TRY(events.table().add_numbered(1, 1 + count, std::move(eq))));
  return {};
}

Checked<> Firmware::destroy_eq(Exchange command) {
  return events.table().remove_numbered(hw::DestroyEqIn::EqNumber::get(command.in));
}

Checked<> Firmware::create_cq(Exchange command) {
  const ConstBytes context = hw::CreateCqIn::CqContext::of(command.in);
  TRY(must_be_zero("cc", Cqc::Cc::get(context)));
  TRY(must_be_zero("cqe_comp_en", Cqc::CqeCompEn::get(context)));
  TRY(must_be_zero("cq_period_mode", Cqc::CqPeriodMode::get(context)));
  const CqShape shape = TRY(read_cq_shape(*this, context, hw::CreateCqIn::Pas::of(command.in)));
  TRY(objects.uars.find(shape.config.uar));
  TRY(objects.cqs.has_room(1U << cap<hw::CmdHcaCap::LogMaxCq>()));
  CqRecord record;
  record.eq = TRY(events.table().use(Cqc::CEqnOrApuElement::get(context)));
  std::ranges::copy(context, record.context.begin());

  const CqNumber cq = TRY(from_hardware(adapter.cqs().create(shape.config, shape.ring.list())));
  apply_moderation(*this, cq, context);
  objects.cqs.add(raw(cq), std::move(record));
  return command.made(cq);
}

Checked<> Firmware::destroy_cq(Exchange command) {
  const u32 cq = command.object();
  TRY(objects.cqs.remove(cq));
  adapter.destroy_cq(CqNumber{cq});
  return {};
}

Checked<> Firmware::query_cq(Exchange command) {
  const u32 cq = command.object();
  const Bytes context = hw::QueryCqOut::CqContext::of(command.out);
  std::ranges::copy(TRY(objects.cqs.find(cq))->context, context.begin());
  Cqc::ProducerCounter::set(context, adapter.cqs().producer_counter(CqNumber{cq}));
  return {};
}

Checked<> Firmware::modify_cq(Exchange command) {
  const CqNumber cq{command.object()};
  CqRecord& record = *TRY(objects.cqs.find(raw(cq)));
  const u32 op_mod = hw::ModifyCqIn::OpMod::get(command.in);
  const u32 select = hw::ModifyCqIn::ModifyFieldSelectResizeFieldSelect::get(command.in);
  TRY(at_most("op_mod", op_mod, raw(hw::CqChange::kResize)));

  Context<Cqc> context = record.context;
  if (op_mod == raw(hw::CqChange::kResize)) {
    constexpr u32 kAll = hw::kSelectCqLogSize | hw::kSelectCqPageOffset | hw::kSelectCqLogPageSize;
    TRY(must_be("resize_field_select", select, kAll));
    TRY(resize_cq(*this, cq, context, command.in));
  } else {
    TRY(at_most("modify_field_select", select, hw::kSelectCqPeriod | hw::kSelectCqMaxCount));
    const ConstBytes change = hw::ModifyCqIn::CqContext::of(command.in);
    if ((select & hw::kSelectCqPeriod) != 0) copy_fields<Cqc::CqPeriod>(context, change);
    if ((select & hw::kSelectCqMaxCount) != 0) copy_fields<Cqc::CqMaxCount>(context, change);
    apply_moderation(*this, cq, context);
  }
  record.context = context;
  return {};
}

}  // namespace uhca::model
