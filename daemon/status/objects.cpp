#include "daemon/status/describe.h"

#include "base/text.h"
#include "hw/command.h"
#include "hw/layout/cq.h"
#include "hw/layout/key.h"
#include "hw/layout/qp.h"
#include "hw/layout/raw_queues.h"
#include "hw/layout/srq.h"

namespace uhca::status {
namespace {

using device::ObjectType;
using hw::Qpc;

const char* service_name(hw::ServiceType service) {
  static constexpr std::array kNames{"RC", "UC", "UD", "XRC"};
  if (service == hw::ServiceType::kDci) return "DCI";
  if (service == hw::ServiceType::kQp0) return "SMI";
  if (service == hw::ServiceType::kQp1) return "GSI";
  return raw(service) < kNames.size() ? kNames[raw(service)] : "other";
}

WorkQueue work_queue(u32 log_size, u16 posted, u16 consumed) {
  return {1U << log_size, posted, consumed, static_cast<u16>(posted - consumed)};
}

Result<Qp> describe_qp(hw::Device& device, u32 number) {
  const hw::Reply reply = TRY(hw::Command<hw::QueryQpIn>().about(number).run(device));
  const ConstBytes context = hw::QueryQpOut::Qpc::of(reply);
  const ConstBytes path = Qpc::PrimaryAddressPath::of(context);
  const auto service = static_cast<hw::ServiceType>(Qpc::St::get(context));
  const u32 state = Qpc::State::get(context);
  Qp qp{.number = number,
        .type = service_name(service),
        .state = state < hw::kQpcStateNames.size() ? hw::kQpcStateNames[state] : "other",
        .port = hw::Ads::VhcaPortNum::get(path),
        .send_cq = Qpc::CqnSnd::get(context),
        .receive_cq = Qpc::CqnRcv::get(context),
        .next_send_psn = Qpc::NextSendPsn::get(context),
        .next_receive_psn = Qpc::NextRcvPsn::get(context),
        .pd = Qpc::Pd::get(context)};
  if (service != hw::ServiceType::kUd && state >= raw(hw::QpcState::kRtr)) {
    const auto gid = from_bytes<ib::Gid>(hw::Ads::RgidRip::of(path));
    if (device.info().is_ethernet()) {
      if (gid != ib::Gid{}) qp.remote_gid = ib::to_string(gid);
    } else if (hw::Ads::Rlid::get(path) != 0) {
      qp.remote_lid = hw::Ads::Rlid::get(path);
    }
    if (qp.remote_lid || qp.remote_gid) qp.remote_qp = Qpc::RemoteQpn::get(context);
  }
  if (const u32 code = Qpc::PmState::get(context); code != hw::kPathMigrated)
    qp.migration = code == hw::kPathArmed ? "armed" : "rearm";
  if (Qpc::NoSq::get(context) == 0) {
    qp.send_queue = work_queue(Qpc::LogSqSize::get(context), Qpc::SwSqWqebbCounter::get(context),
                               Qpc::HwSqWqebbCounter::get(context));
  }
  const auto source = static_cast<hw::RqType>(Qpc::RqType::get(context));
  if (source == hw::RqType::kRegular) {
    qp.receive_queue = work_queue(Qpc::LogRqSize::get(context), Qpc::SwRqCounter::get(context),
                                  Qpc::HwRqCounter::get(context));
  } else if (source == hw::RqType::kSrq && service != hw::ServiceType::kXrc &&
             service != hw::ServiceType::kDci) {
    qp.srq = Qpc::SrqnRmpnXrqn::get(context);
  }
  return qp;
}

// Returns whether the queue has failed.
template <class Fields>
bool describe_half(ConstBytes context, std::optional<WorkQueue>& queue, u32& cq, u32& pd) {
  const ConstBytes wq = Fields::Wq::of(context);
  queue =
      work_queue(hw::Wq::LogWqSz::get(wq), hw::Wq::SwCounter::get(wq), hw::Wq::HwCounter::get(wq));
  cq = Fields::Cqn::get(context);
  pd = hw::Wq::Pd::get(wq);
  return Fields::State::get(context) == raw(hw::RawQueueState::kError);
}

// The note has the state that the client last asked for.
Result<Qp> describe_raw_packet_qp(hw::Device& device, device::ObjectKey key,
                                  const device::Object& object) {
  const u32 number = key.number;
  const std::optional<u32> rq = key.type == ObjectType::kRq ? number : object.other_half;
  Qp qp{.number = number,
        .type = kRawPacketType,
        .state = object.note.empty() ? "RESET" : object.note};
  qp.port = qp.state == "RESET" ? 0 : 1;
  if (key.type == ObjectType::kSq) {
    const hw::Reply reply = TRY(hw::Command<hw::QuerySqIn>().about(number).run(device));
    if (describe_half<hw::Sqc>(hw::QuerySqOut::SqContext::of(reply), qp.send_queue, qp.send_cq,
                               qp.pd))
      qp.state = rq ? "SQE" : "ERR";
  }
  if (rq) {
    const hw::Reply reply = TRY(hw::Command<hw::QueryRqIn>().about(*rq).run(device));
    if (describe_half<hw::Rqc>(hw::QueryRqOut::RqContext::of(reply), qp.receive_queue,
                               qp.receive_cq, qp.pd))
      qp.state = "ERR";
  }
  return qp;
}

Result<Cq> describe_cq(hw::Device& device, u32 number) {
  const hw::Reply reply = TRY(hw::Command<hw::QueryCqIn>().about(number).run(device));
  const ConstBytes context = hw::QueryCqOut::CqContext::of(reply);
  return Cq{number, 1U << hw::Cqc::LogCqSize::get(context), hw::Cqc::ProducerCounter::get(context)};
}

Result<Srq> describe_srq(hw::Device& device, u32 number) {
  const hw::Reply reply = TRY(hw::Command<hw::QueryRmpIn>().about(number).run(device));
  const ConstBytes queue = hw::Rmpc::Wq::of(hw::QueryRmpOut::RmpContext::of(reply));
  return Srq{number, false, 1U << hw::Wq::LogWqSz::get(queue), hw::Wq::Lwm::get(queue),
             hw::Wq::Pd::get(queue)};
}

Result<Srq> describe_xrc_srq(hw::Device& device, u32 number) {
  using hw::XrcSrqc;
  const hw::Reply reply = TRY(hw::Command<hw::QueryXrcSrqIn>().about(number).run(device));
  const ConstBytes context = hw::QueryXrcSrqOut::XrcSrqContextEntry::of(reply);
  return Srq{number,
             true,
             1U << XrcSrqc::LogXrcSrqSize::get(context),
             XrcSrqc::Lwm::get(context),
             XrcSrqc::Pd::get(context),
             XrcSrqc::Cqn::get(context)};
}

Result<Mr> describe_mr(hw::Device& device, u32 index, const std::string& backing) {
  using hw::Mkc;
  const hw::Reply reply = TRY(hw::Command<hw::QueryMkeyIn>().about(index).run(device));
  const ConstBytes context = hw::QueryMkeyOut::MemoryKeyMkeyEntry::of(reply);
  Mr mr{.key = index << 8 | Mkc::Mkey70::get(context),
        .address = fmt::format("{:#x}", Mkc::StartAddr::get(context)),
        .length = Mkc::Len::get(context),
        .backing = backing,
        .pd = Mkc::Pd::get(context)};
  if (Mkc::Lw::get(context) != 0) mr.access.emplace_back("local_write");
  if (Mkc::Rw::get(context) != 0) mr.access.emplace_back("remote_write");
  if (Mkc::Rr::get(context) != 0) mr.access.emplace_back("remote_read");
  if (Mkc::A::get(context) != 0) mr.access.emplace_back("remote_atomic");
  return mr;
}

}  // namespace

Client describe_client(const daemon::VerbsSession& session) {
  Client client{
      .pid = session.client(),
      .program = read_text_file(fmt::format("/proc/{}/comm", session.client())).value_or(""),
      .device = session.hca().name()};
  for (const auto& [key, holds] : session.holdings()) ++client.objects[name_of(key.type)];
  return client;
}

Result<> describe_object(device::Registry& registry, device::ObjectKey key, Client& client) {
  hw::Device& device = registry.device();
  const u32 number = key.number;
  if (key.type == ObjectType::kQp) client.qps.push_back(TRY(describe_qp(device, number)));
  if (is_raw_packet_qp(key, *registry.find(key)))
    client.qps.push_back(TRY(describe_raw_packet_qp(device, key, *registry.find(key))));
  if (key.type == ObjectType::kCq) client.cqs.push_back(TRY(describe_cq(device, number)));
  if (key.type == ObjectType::kSrq) client.srqs.push_back(TRY(describe_srq(device, number)));
  if (key.type == ObjectType::kXrcSrq) client.srqs.push_back(TRY(describe_xrc_srq(device, number)));
  if (key.type == ObjectType::kKey && is_region(*registry.find(key))) {
    client.mrs.push_back(TRY(describe_mr(device, number, registry.find(key)->note)));
  }
  return {};
}

}  // namespace uhca::status
