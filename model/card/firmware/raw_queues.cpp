// Transport domains, and the SQs and RQs of plain frames. An SQ sends through a TIS.
#include "hw/layout/raw_queues.h"

#include <bit>

#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::RawQueueState;
using hw::Rqc;
using hw::Sqc;

// Both contexts have the state, the clock, the user index, the CQ and the ring at the same places.
static_assert(std::is_same_v<Sqc::State, Rqc::State> && std::is_same_v<Sqc::Wq, Rqc::Wq> &&
              std::is_same_v<Sqc::TsFormat, Rqc::TsFormat> && std::is_same_v<Sqc::Cqn, Rqc::Cqn> &&
              std::is_same_v<Sqc::UserIndex, Rqc::UserIndex> &&
              std::is_same_v<Sqc::Rlky, Rqc::Rlky>);

Checked<QpConfig> decode_raw_queue(const Firmware& firmware, ConstBytes context) {
  const ConstBytes queue = Sqc::Wq::of(context);
  TRY(must_be("state", Sqc::State::get(context), raw(RawQueueState::kReset)));
  TRY(check_timestamp_format(firmware.quirks.clocks, Sqc::TsFormat::get(context)));
  TRY(must_be("wq_type", hw::Wq::WqType::get(queue), hw::kWqCyclic));
  TRY(must_be_zero("wq_signature", hw::Wq::WqSignature::get(queue)));
  TRY(at_most("log_wq_sz", hw::Wq::LogWqSz::get(queue), firmware.cap<hw::CmdHcaCap::LogMaxWqSz>()));
  return QpConfig{
      .service = Service::kRaw,
      .reserved_lkey = Sqc::Rlky::get(context) != 0,
      .pd = hw::Wq::Pd::get(queue),
      .user_index = Sqc::UserIndex::get(context),
      .doorbell_record = TRY(doorbell_record_at(hw::Wq::DbrAddr::get(queue), 4)),
  };
}

// `in` is CREATE_SQ or CREATE_RQ.
Checked<u32> add_raw_queue(Firmware& firmware, ObjectTable<RawQueueRecord>& table,
                           RawQueueRecord record, const QpConfig& config, ConstBytes in) {
  using hw::Wq;
  const ConstBytes context = hw::CreateSqIn::Ctx::of(in);
  const ConstBytes queue = Sqc::Wq::of(context);
  const RingPages ring = TRY(RingPages::read(
      in.subspan(hw::CreateSqIn::kBytes), Wq::LogWqPgSz::get(queue), Wq::PageOffset::get(queue),
      u64{1} << (Wq::LogWqSz::get(queue) + Wq::LogWqStride::get(queue))));
  record.cq = TRY(firmware.objects.cqs.use(Sqc::Cqn::get(context)));
  std::ranges::copy(context, record.context.begin());
  const QpNumber number = TRY(from_hardware(firmware.adapter.create_qp(config, ring.list())));
  table.add(raw(number), std::move(record));
  return raw(number);
}

RawQueueState state_of(Firmware& firmware, u32 queue) {
  const QpState state = firmware.adapter.query_qp(QpNumber{queue}).state;
  if (state == QpState::kReset) return RawQueueState::kReset;
  return state == QpState::kRts ? RawQueueState::kReady : RawQueueState::kError;
}

// A driver need not know that an error has stopped a queue, and may state what it last asked for.
Checked<> move_raw_queue(Firmware& firmware, u32 queue, RawQueueRecord& record, u32 stated,
                         u32 wanted, u8 counter_set) {
  const RawQueueState state = state_of(firmware, queue);
  const auto next = static_cast<RawQueueState>(wanted);
  if ((stated != raw(state) && stated != Sqc::State::get(record.context)) ||
      (state == RawQueueState::kError && next == RawQueueState::kReady)) {
    return refuse(hw::Status::kBadResourceState,
                  "queue {:#x} is in state {}, and cannot go from state {} to {}", queue,
                  raw(state), stated, wanted);
  }
  if (next != RawQueueState::kReset && next != RawQueueState::kReady &&
      next != RawQueueState::kError) {
    return refuse(hw::Status::kBadParameter, "a queue has no state {}", wanted);
  }
  const QpState to = next == RawQueueState::kReset   ? QpState::kReset
                     : next == RawQueueState::kReady ? QpState::kRts
                                                     : QpState::kError;
  const QpNumber number{queue};
  firmware.adapter.modify_qp(number, firmware.adapter.query_qp(number).state, to,
                             {.counter_set = counter_set});
  Sqc::State::set(record.context, next);
  return {};
}

Checked<> report_raw_queue(Firmware& firmware, ObjectTable<RawQueueRecord>& table,
                           Exchange command) {
  const Bytes context = hw::QuerySqOut::SqContext::of(command.out);
  std::ranges::copy(TRY(table.find(command.object()))->context, context.begin());
  Sqc::State::set(context, state_of(firmware, command.object()));
  const auto status = firmware.adapter.query_qp(QpNumber{command.object()});
  const bool sends = &table == &firmware.objects.sqs;
  const Bytes queue = Sqc::Wq::of(context);
  hw::Wq::HwCounter::set(queue, sends ? status.hardware_sq_counter : status.hardware_rq_counter);
  hw::Wq::SwCounter::set(queue, sends ? status.software_sq_counter : status.software_rq_counter);
  return {};
}

Checked<> check_counter_set(Firmware& firmware, u32 set) {
  if (set != 0) TRY(firmware.objects.counter_sets.find(set));
  return {};
}

void apply_stripping(Firmware& firmware, u32 rq, ConstBytes context) {
  std::set<u32>& stripping = firmware.nic().stripping_rqs;
  stripping.erase(rq);
  if (Rqc::Vsd::get(context) == 0) stripping.insert(rq);
}

}  // namespace

Checked<> Firmware::alloc_transport_domain(Exchange command) {
  const u32 count = 1U << cap<hw::CmdHcaCap::LogMaxTransportDomain>();
  return command.made(TRY(objects.transport_domains.add_numbered(1, 1 + count)));
}

Checked<> Firmware::dealloc_transport_domain(Exchange command) {
  return objects.transport_domains.remove_numbered(command.object());
}

Checked<> Firmware::create_tis(Exchange command) {
  TisRecord record;
  record.domain_number = hw::Tisc::TransportDomain::get(hw::CreateTisIn::Ctx::of(command.in));
  record.domain = TRY(objects.transport_domains.use(record.domain_number));
  const u32 count = 1U << cap<hw::CmdHcaCap::LogMaxTis>();
  return command.made(TRY(objects.tises.add_numbered(1, 1 + count, std::move(record))));
}

// The port has one queue for all priorities, so a TIS's priority changes nothing.
Checked<> Firmware::modify_tis(Exchange command) {
  TRY(objects.tises.find(command.object()));
  return only_bits("bitmask", hw::ModifyTisIn::Bitmask::get(command.in), hw::kModifyTisPriority);
}

Checked<> Firmware::destroy_tis(Exchange command) {
  return objects.tises.remove_numbered(command.object());
}

Checked<> Firmware::create_sq(Exchange command) {
  const ConstBytes context = hw::CreateSqIn::Ctx::of(command.in);
  const ConstBytes queue = Sqc::Wq::of(context);
  QpConfig config = TRY(decode_raw_queue(*this, context));
  TRY(must_be("an SQ's log_wq_stride", hw::Wq::LogWqStride::get(queue), kLogBlockBytes));
  TRY(must_be_zero("allow_multi_pkt_send_wqe", Sqc::AllowMultiPktSendWqe::get(context)));
  TRY(must_be_zero("reg_umr", Sqc::RegUmr::get(context)));
  TRY(at_most("tis_lst_sz", Sqc::TisLstSz::get(context), 1));
  TRY(objects.sqs.has_room(1U << cap<hw::CmdHcaCap::LogMaxSq>()));
  config.receive_source = ReceiveSource::kNone;
  config.flushes = Sqc::FlushInErrorEn::get(context) != 0;
  config.log_sq_size = hw::Wq::LogWqSz::get(queue);
  config.uar = hw::Wq::UarPage::get(queue);
  config.send_cq = CqNumber{Sqc::Cqn::get(context)};
  TRY(objects.uars.find(config.uar));

  RawQueueRecord record;
  record.pd = TRY(objects.pds.use(config.pd));
  TisRecord* tis = nullptr;
  if (Sqc::TisLstSz::get(context) != 0) tis = TRY(objects.tises.find(Sqc::TisNum0::get(context)));
  record.tis = Use(tis);
  const u32 sq = TRY(add_raw_queue(*this, objects.sqs, std::move(record), config, command.in));
  if (tis != nullptr) nic().sq_domains[sq] = tis->domain_number;
  return command.made(sq);
}

Checked<> Firmware::modify_sq(Exchange command) {
  using In = hw::ModifySqIn;
  RawQueueRecord& record = *TRY(objects.sqs.find(command.object()));
  TRY(must_be_zero("modify_bitmask", In::ModifyBitmask::get(command.in)));
  return move_raw_queue(*this, command.object(), record, In::SqState::get(command.in),
                        Sqc::State::get(In::Ctx::of(command.in)), 0);
}

Checked<> Firmware::query_sq(Exchange command) {
  return report_raw_queue(*this, objects.sqs, command);
}

Checked<> Firmware::destroy_sq(Exchange command) {
  TRY(objects.sqs.remove(command.object()));
  adapter.destroy_qp(QpNumber{command.object()});
  nic().sq_domains.erase(command.object());
  return {};
}

Checked<> Firmware::create_rq(Exchange command) {
  const ConstBytes context = hw::CreateRqIn::Ctx::of(command.in);
  const ConstBytes queue = Rqc::Wq::of(context);
  QpConfig config = TRY(decode_raw_queue(*this, context));
  TRY(in_range("an RQ's log_wq_stride", hw::Wq::LogWqStride::get(queue), 4,
               std::countr_zero(cap<hw::CmdHcaCap::MaxWqeSzRq>())));
  TRY(must_be_zero("mem_rq_type", Rqc::MemRqType::get(context)));
  TRY(must_be_zero("scatter_fcs", Rqc::ScatterFcs::get(context)));
  TRY(check_counter_set(*this, Rqc::CounterSetId::get(context)));
  TRY(objects.rqs.has_room(1U << cap<hw::CmdHcaCap::LogMaxRq>()));
  config.has_send_queue = false;
  config.flushes = Rqc::FlushInErrorEn::get(context) != 0;
  config.log_rq_size = hw::Wq::LogWqSz::get(queue);
  config.log_rq_stride = hw::Wq::LogWqStride::get(queue);
  config.receive_cq = CqNumber{Rqc::Cqn::get(context)};

  RawQueueRecord record;
  // Linux drops frames with an RQ of one entry, which has no PD and never gets a WQE.
  if (config.pd != 0 || config.log_rq_size != 0) record.pd = TRY(objects.pds.use(config.pd));
  const u32 rq = TRY(add_raw_queue(*this, objects.rqs, std::move(record), config, command.in));
  apply_stripping(*this, rq, context);
  return command.made(rq);
}

Checked<> Firmware::modify_rq(Exchange command) {
  using In = hw::ModifyRqIn;
  const u32 rq = command.object();
  RawQueueRecord& record = *TRY(objects.rqs.find(rq));
  const ConstBytes change = In::Ctx::of(command.in);
  const u64 changes = In::ModifyBitmask::get(command.in);
  TRY(only_bits("modify_bitmask", changes, hw::kModifyRqVsd | hw::kModifyRqCounterSet));
  const bool names_set = (changes & hw::kModifyRqCounterSet) != 0;
  const u32 set = Rqc::CounterSetId::get(names_set ? change : record.context);
  if (names_set) TRY(check_counter_set(*this, set));
  TRY(move_raw_queue(*this, rq, record, In::RqState::get(command.in), Rqc::State::get(change),
                     set));
  Rqc::CounterSetId::set(record.context, set);
  if ((changes & hw::kModifyRqVsd) != 0) copy_fields<Rqc::Vsd>(record.context, change);
  apply_stripping(*this, rq, record.context);
  return {};
}

Checked<> Firmware::query_rq(Exchange command) {
  return report_raw_queue(*this, objects.rqs, command);
}

Checked<> Firmware::destroy_rq(Exchange command) {
  TRY(objects.rqs.remove(command.object()));
  adapter.destroy_qp(QpNumber{command.object()});
  nic().stripping_rqs.erase(command.object());
  return {};
}

}  // namespace uhca::model
