// Making, destroying and querying queue pairs, and attaching them to multicast groups.
#include <algorithm>
#include <bit>

#include "model/card/firmware/qp_paths.h"

namespace uhca::model {
namespace {

using hw::Qpc;

// Linux makes QP0 even on a function that may not use it.
Checked<Service> read_service(ConstBytes context) {
  switch (const auto service = static_cast<Service>(Qpc::St::get(context))) {
    case Service::kSmi:
    case Service::kRc:
    case Service::kUc:
    case Service::kUd:
    case Service::kXrc:
    case Service::kDci:
    case Service::kGsi:
    case Service::kUmr:
      return service;
    case Service::kDct:
    case Service::kRaw:
      break;
  }
  return refuse(hw::Status::kBadParameter, "there is no service type {}", Qpc::St::get(context));
}

Checked<ReceiveSource> read_receive_source(Service service, ConstBytes context) {
  const auto type = static_cast<hw::RqType>(Qpc::RqType::get(context));
  if (type == hw::RqType::kZeroSize) return ReceiveSource::kNone;
  // A DC initiator receives nothing, and Linux gives it an SRQ as a placeholder.
  if (service == Service::kDci) {
    TRY(must_be("a DC initiator's rq_type", raw(type), raw(hw::RqType::kSrq)));
    return ReceiveSource::kNone;
  }
  if (type == hw::RqType::kRegular && service != Service::kXrc) return ReceiveSource::kOwnQueue;
  if (type == hw::RqType::kSrq && service != Service::kXrc) return ReceiveSource::kSrq;
  // An XRC QP with a send queue receives nothing, and one without takes the SRQ that each packet
  // names. The SRQ in the context is a placeholder for both.
  if (type == hw::RqType::kSrq) {
    return Qpc::NoSq::get(context) != 0 ? ReceiveSource::kXrcSrq : ReceiveSource::kNone;
  }
  return refuse(hw::Status::kBadParameter, "rq_type {} does not suit the service", raw(type));
}

Checked<u8> scatter_bytes(u32 code, u32 up_to_32, u32 up_to_64) {
  if (code == 0) return 0;
  if (code == up_to_32) return 32;
  if (code == up_to_64) return 64;
  return refuse(hw::Status::kBadParameter, "{:#x} is no way to scatter to a CQE", code);
}

Checked<QpConfig> decode_qp(ConstBytes context) {
  const Service service = TRY(read_service(context));
  return QpConfig{
      .service = service,
      .receive_source = TRY(read_receive_source(service, context)),
      .has_send_queue = Qpc::NoSq::get(context) == 0,
      .reserved_lkey = Qpc::Rlky::get(context) != 0,
      .fast_register = Qpc::Fre::get(context) != 0,
      .block_own_multicast = Qpc::BlockLbMc::get(context) != 0,
      .log_sq_size = static_cast<u8>(Qpc::LogSqSize::get(context)),
      .log_rq_size = static_cast<u8>(Qpc::LogRqSize::get(context)),
      .log_rq_stride = static_cast<u8>(4 + Qpc::LogRqStride::get(context)),
      .requester_scatter = TRY(
          scatter_bytes(Qpc::CsReq::get(context), hw::kScatterRequest32, hw::kScatterRequest64)),
      .responder_scatter = TRY(
          scatter_bytes(Qpc::CsRes::get(context), hw::kScatterResponse32, hw::kScatterResponse64)),
      .pd = Qpc::Pd::get(context),
      .uar = Qpc::UarPage::get(context),
      .xrcd = Qpc::Xrcd::get(context),
      .user_index = Qpc::UserIndex::get(context),
      .send_cq = CqNumber{Qpc::CqnSnd::get(context)},
      .receive_cq = CqNumber{Qpc::CqnRcv::get(context)},
      .srq = SrqNumber{Qpc::SrqnRmpnXrqn::get(context)},
      .doorbell_record = TRY(doorbell_record_at(Qpc::DbrAddr::get(context), 4)),
  };
}

Checked<u64> ring_bytes(const Firmware& firmware, const QpConfig& config) {
  const u32 log_most = firmware.cap<hw::CmdHcaCap::LogMaxQpSz>();
  u64 bytes = 0;
  if (config.receive_source == ReceiveSource::kOwnQueue) {
    TRY(at_most("log_rq_size", config.log_rq_size, log_most));
    TRY(at_most("log_rq_stride + 4", config.log_rq_stride,
                std::countr_zero(firmware.cap<hw::CmdHcaCap::MaxWqeSzRq>())));
    bytes = u64{1} << (config.log_rq_size + config.log_rq_stride);
  }
  if (config.has_send_queue) {
    TRY(at_most("log_sq_size", config.log_sq_size, log_most));
    if (bytes % 64 != 0) {
      return refuse(hw::Status::kBadParameter,
                    "a receive queue of {} bytes misaligns the send queue", bytes);
    }
    bytes += u64{64} << config.log_sq_size;
  }
  return bytes;
}

Checked<Use> use_cq(Objects& objects, CqNumber cq, u32 scatter) {
  CqRecord& record = *TRY(objects.cqs.find(raw(cq)));
  TRY(at_most("the bytes scattered to a CQE", scatter, 32U << hw::Cqc::CqeSz::get(record.context)));
  return Use(&record);
}

Checked<> use_resources(Firmware& firmware, QpRecord& qp) {
  Objects& objects = firmware.objects;
  const QpConfig& config = qp.config;
  // The driver gives a UMR QP its PD only with RST2INIT.
  if (config.service != Service::kUmr) qp.pd = TRY(objects.pds.use(config.pd));
  if (config.has_send_queue) {
    TRY(objects.uars.find(config.uar));
    qp.needs[0] = TRY(use_cq(objects, config.send_cq, config.requester_scatter));
  }
  if (config.receive_source == ReceiveSource::kXrcSrq) {
    qp.needs[1] = TRY(objects.xrcds.use(config.xrcd));
  } else if (config.receive_source != ReceiveSource::kNone) {
    qp.needs[1] = TRY(use_cq(objects, config.receive_cq, config.responder_scatter));
  }
  if (Qpc::RqType::get(qp.context) == raw(hw::RqType::kSrq)) {
    qp.needs[2] = Use(TRY(find_srq(firmware, raw(config.srq), config.service == Service::kXrc)));
  }
  return {};
}

}  // namespace

Checked<> Firmware::create_qp(Exchange command) {
  const ConstBytes context = hw::CreateQpIn::Qpc::of(command.in);
  TRY(must_be("pm_state", Qpc::PmState::get(context), hw::kPathMigrated));
  TRY(must_be_zero("wq_signature", Qpc::WqSignature::get(context)));
  TRY(check_timestamp_format(quirks.clocks, Qpc::TsFormat::get(context)));
  QpRecord record;
  record.config = TRY(decode_qp(context));
  if (record.config.service == Service::kDci)
    TRY(must_be("the capability dct", cap<hw::CmdHcaCap::Dct>(), 1));
  if (quirks.ethernet && record.config.service == Service::kSmi)
    return refuse(hw::Status::kBadParameter, "an Ethernet port has no QP0");
  std::ranges::copy(context, record.context.begin());
  const RingPages ring =
      TRY(RingPages::read(hw::CreateQpIn::Pas::of(command.in), Qpc::LogPageSize::get(context),
                          Qpc::PageOffset::get(context), TRY(ring_bytes(*this, record.config))));
  TRY(use_resources(*this, record));
  TRY(objects.qps.has_room(1U << cap<hw::CmdHcaCap::LogMaxQp>()));

  const QpNumber qp = TRY(from_hardware(adapter.create_qp(record.config, ring.list())));
  objects.qps.add(raw(qp), std::move(record));
  return command.made(qp);
}

Checked<> Firmware::destroy_qp(Exchange command) {
  const u32 qp = command.object();
  TRY(objects.qps.find(qp));
  if (const QpState state = adapter.query_qp(QpNumber{qp}).state; state != QpState::kReset) {
    return refuse(hw::Status::kBadQpState, "QP {:#x} is in state {}, and 2RST must come first", qp,
                  hw::kQpcStateNames[raw(state)]);
  }
  TRY(objects.qps.remove(qp));
  adapter.destroy_qp(QpNumber{qp});
  return {};
}

Checked<> Firmware::query_qp(Exchange command) {
  const u32 qp = command.object();
  const Bytes context = hw::QueryQpOut::Qpc::of(command.out);
  std::ranges::copy(TRY(objects.qps.find(qp))->context, context.begin());
  const QpStatus status = adapter.query_qp(QpNumber{qp});
  Qpc::State::set(context, status.draining ? raw(hw::QpcState::kSqDraining) : raw(status.state));
  follow_migration(context, status.migration);
  Qpc::NextSendPsn::set(context, status.next_send_psn);
  Qpc::NextRcvPsn::set(context, status.next_receive_psn);
  Qpc::HwSqWqebbCounter::set(context, status.hardware_sq_counter);
  Qpc::SwSqWqebbCounter::set(context, status.software_sq_counter);
  Qpc::HwRqCounter::set(context, status.hardware_rq_counter);
  Qpc::SwRqCounter::set(context, status.software_rq_counter);
  return {};
}

Checked<> Firmware::attach_to_mcg(Exchange command) {
  const u32 qp = command.object();
  const Gid gid = from_bytes<Gid>(hw::AttachToMcgIn::MulticastGid::of(command.in));
  QpRecord& record = *TRY(objects.qps.find(qp));
  if (record.config.service != Service::kUd) {
    return refuse(hw::Status::kBadParameter, "QP {:#x} is not UD, so it cannot join a group", qp);
  }
  if (!quirks.ethernet || !is_group(gid))
    TRY(must_be("the multicast GID's first byte", gid[0], 0xff));
  auto& groups = objects.groups;
  const auto group = groups.find(gid);
  if (group != groups.end() && group->second.contains(qp)) return {};
  if (group == groups.end() ? groups.size() >> cap<hw::CmdHcaCap::LogMaxMcg>() != 0
                            : group->second.size() >= cap<hw::CmdHcaCap::MaxQpMcg>()) {
    return refuse(hw::Status::kLimitExceeded, "the multicast table or the group is full");
  }
  groups[gid].emplace(qp, Use(&record));
  adapter.attach_multicast(QpNumber{qp}, gid);
  return {};
}

Checked<> Firmware::detach_from_mcg(Exchange command) {
  const u32 qp = command.object();
  const Gid gid = from_bytes<Gid>(hw::DetachFromMcgIn::MulticastGid::of(command.in));
  auto& groups = objects.groups;
  const auto group = groups.find(gid);
  if (group == groups.end() || group->second.erase(qp) == 0) {
    return refuse(hw::Status::kBadResource, "QP {:#x} is not attached to that group", qp);
  }
  if (group->second.empty()) groups.erase(group);
  adapter.detach_multicast(QpNumber{qp}, gid);
  return {};
}

}  // namespace uhca::model
