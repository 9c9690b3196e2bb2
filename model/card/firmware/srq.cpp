// Shared receive queues: receive memory pools, and XRC SRQs.
#include <algorithm>
#include <bit>

#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::Wq;
using hw::XrcSrqc;

Checked<> check_srq_limit(const SrqConfig& config, u32 limit) {
  return at_most("lwm", limit, 1U << config.log_size);
}

struct SrqMemory {
  ConstBytes pages;
  u32 log_page_size;
  u32 page_offset;
};

Checked<SrqNumber> add_srq(Firmware& firmware, const SrqConfig& config, ConstBytes context,
                           const SrqMemory& memory, u32 limit) {
  TRY(at_most("the SRQ's log size", config.log_size, firmware.cap<hw::CmdHcaCap::LogMaxSrqSz>()));
  // A WQE needs room for its link to the next and for at least one scatter entry.
  TRY(in_range("the SRQ's log stride", config.log_stride, 5,
               std::countr_zero(firmware.cap<hw::CmdHcaCap::MaxWqeSzRq>())));
  TRY(check_srq_limit(config, limit));
  const RingPages ring = TRY(RingPages::read(memory.pages, memory.log_page_size, memory.page_offset,
                                             u64{1} << (config.log_size + config.log_stride)));
  Objects& objects = firmware.objects;
  SrqRecord record;
  record.config = config;
  record.context = copy_of(context);
  record.needs[0] = TRY(objects.pds.use(config.pd));
  if (config.xrc) {
    record.needs[1] = TRY(objects.xrcds.use(config.xrcd));
    record.needs[2] = TRY(objects.cqs.use(raw(config.cq)));
  }
  TRY(objects.srqs.has_room(1U << firmware.cap<hw::CmdHcaCap::LogMaxSrq>()));
  const SrqNumber srq = TRY(from_hardware(firmware.adapter.srqs().create(config, ring.list())));
  if (limit != 0) firmware.adapter.srqs().arm(srq, limit);
  objects.srqs.add(raw(srq), std::move(record));
  return srq;
}

Checked<> arm_srq(Firmware& firmware, u32 srq, bool xrc, u32 limit) {
  TRY(check_srq_limit(TRY(find_srq(firmware, srq, xrc))->config, limit));
  firmware.adapter.srqs().arm(SrqNumber{srq}, limit);
  return {};
}

}  // namespace

Checked<SrqRecord*> find_srq(Firmware& firmware, u32 number, bool xrc) {
  SrqRecord* record = TRY(firmware.objects.srqs.find(number));
  if (record->config.xrc == xrc) return record;
  return refuse(hw::Status::kBadResource, "SRQ {:#x} is {} XRC SRQ", number, xrc ? "no" : "an");
}

Checked<> Firmware::create_rmp(Exchange command) {
  const ConstBytes context = hw::CreateRmpIn::Ctx::of(command.in);
  const ConstBytes queue = hw::Rmpc::Wq::of(context);
  TRY(must_be("state", hw::Rmpc::State::get(context), hw::kRmpReady));
  TRY(at_most("wq_type", Wq::WqType::get(queue), hw::kWqCyclic));
  TRY(must_be_zero("wq_signature", Wq::WqSignature::get(queue)));
  const SrqConfig config{
      .log_size = static_cast<u8>(Wq::LogWqSz::get(queue)),
      .log_stride = static_cast<u8>(Wq::LogWqStride::get(queue)),
      .cyclic = Wq::WqType::get(queue) == hw::kWqCyclic,
      .pd = Wq::Pd::get(queue),
      .doorbell_record = TRY(doorbell_record_at(Wq::DbrAddr::get(queue), 4)),
  };
  const SrqMemory memory{command.in.subspan(hw::CreateRmpIn::kBytes), Wq::LogWqPgSz::get(queue),
                         Wq::PageOffset::get(queue)};
  return command.made(TRY(add_srq(*this, config, context, memory, Wq::Lwm::get(queue))));
}

Checked<> Firmware::modify_rmp(Exchange command) {
  using In = hw::ModifyRmpIn;
  const ConstBytes context = In::Ctx::of(command.in);
  TRY(must_be("rmp_state", In::RmpState::get(command.in), hw::kRmpReady));
  TRY(must_be("state", hw::Rmpc::State::get(context), hw::kRmpReady));
  TRY(must_be("bitmask.lwm", hw::RmpBitmask::Lwm::get(In::Bitmask::of(command.in)), 1));
  return arm_srq(*this, command.object(), false, Wq::Lwm::get(hw::Rmpc::Wq::of(context)));
}

Checked<> Firmware::query_rmp(Exchange command) {
  const u32 srq = command.object();
  const Bytes context = hw::QueryRmpOut::RmpContext::of(command.out);
  std::ranges::copy(TRY(find_srq(*this, srq, false))->context, context.begin());
  Wq::Lwm::set(hw::Rmpc::Wq::of(context), adapter.srqs().limit(SrqNumber{srq}));
  return {};
}

Checked<> Firmware::create_xrc_srq(Exchange command) {
  const ConstBytes context = hw::CreateXrcSrqIn::XrcSrqContextEntry::of(command.in);
  TRY(must_be_zero("wq_signature", XrcSrqc::WqSignature::get(context)));
  const SrqConfig config{
      .log_size = static_cast<u8>(XrcSrqc::LogXrcSrqSize::get(context)),
      .log_stride = static_cast<u8>(4 + XrcSrqc::LogRqStride::get(context)),
      .xrc = true,
      .pd = XrcSrqc::Pd::get(context),
      .xrcd = XrcSrqc::Xrcd::get(context),
      .cq = CqNumber{XrcSrqc::Cqn::get(context)},
      .user_index = XrcSrqc::UserIndex::get(context),
      .doorbell_record = Iova{u64{XrcSrqc::DbRecordAddrH::get(context)} << 32 |
                              XrcSrqc::DbRecordAddrL::get(context) << 2},
  };
  const SrqMemory memory{hw::CreateXrcSrqIn::Pas::of(command.in),
                         XrcSrqc::LogPageSize::get(context), XrcSrqc::PageOffset::get(context)};
  return command.made(TRY(add_srq(*this, config, context, memory, XrcSrqc::Lwm::get(context))));
}

Checked<> Firmware::arm_xrc_srq(Exchange command) {
  using In = hw::ArmXrcSrqIn;
  TRY(must_be("op_mod", In::OpMod::get(command.in), hw::kArmXrcSrq));
  return arm_srq(*this, command.object(), true, In::Lwm::get(command.in));
}

Checked<> Firmware::query_xrc_srq(Exchange command) {
  const u32 srq = command.object();
  const Bytes context = hw::QueryXrcSrqOut::XrcSrqContextEntry::of(command.out);
  std::ranges::copy(TRY(find_srq(*this, srq, true))->context, context.begin());
  XrcSrqc::Lwm::set(context, adapter.srqs().limit(SrqNumber{srq}));
  return {};
}

Checked<> Firmware::destroy_srq(Exchange command) {
  const u32 srq = command.object();
  TRY(find_srq(*this, srq, hw::opcode_of(command.in) == hw::Opcode::kDestroyXrcSrq));
  TRY(objects.srqs.remove(srq));
  adapter.destroy_srq(SrqNumber{srq});
  return {};
}

}  // namespace uhca::model
