// The QP state machine. A transition takes from its command only the fields that it requires and
// those that the optional-parameter mask names; whatever else a driver sets is ignored.
#include <algorithm>

#include "model/card/firmware/qp_paths.h"

namespace uhca::model {
namespace {

using hw::Ads;
using hw::Qpc;

struct Transition {
  hw::Opcode opcode;
  QpState from;
  QpState to;
  u32 reliable;  // These three are the optional parameters of RC and XRC, of UC, and of UD.
  u32 unreliable;
  u32 datagram;
};

constexpr u32 kOptAccess = hw::kOptRre | hw::kOptRae | hw::kOptRwe;
constexpr u32 kOptPlace = hw::kOptPkeyIndex | hw::kOptPort;
constexpr u32 kOptRunning = kOptAccess | hw::kOptRnrTimeout;
constexpr u32 kOptMigration = hw::kOptAlternatePath | hw::kOptPmState;
constexpr u32 kOptRetries = hw::kOptAckTimeout | hw::kOptRetryCount | hw::kOptRnrRetry;
constexpr u32 kOptDepths = hw::kOptSraMax | hw::kOptRraMax;

constexpr std::array<Transition, 9> kQpTransitions{{
    {hw::Opcode::kRst2initQp, QpState::kReset, QpState::kInit, 0, 0, 0},
    {hw::Opcode::kInit2initQp, QpState::kInit, QpState::kInit, kOptAccess | kOptPlace,
     hw::kOptRwe | kOptPlace, hw::kOptQkey | kOptPlace},
    {hw::Opcode::kInit2rtrQp, QpState::kInit, QpState::kRtr,
     kOptAccess | hw::kOptPkeyIndex | hw::kOptAlternatePath,
     hw::kOptRwe | hw::kOptPkeyIndex | hw::kOptAlternatePath, hw::kOptQkey | hw::kOptPkeyIndex},
    {hw::Opcode::kRtr2rtsQp, QpState::kRtr, QpState::kRts, kOptRunning | kOptMigration,
     hw::kOptRwe | kOptMigration, hw::kOptQkey},
    {hw::Opcode::kRts2rtsQp, QpState::kRts, QpState::kRts,
     kOptRunning | kOptMigration | hw::kOptCounterSetId,
     hw::kOptRwe | kOptMigration | hw::kOptCounterSetId, hw::kOptQkey | hw::kOptCounterSetId},
    {hw::Opcode::kSqerr2rtsQp, QpState::kSqError, QpState::kRts, kOptRunning, hw::kOptRwe,
     hw::kOptQkey},
    {hw::Opcode::kRts2sqdQp, QpState::kRts, QpState::kSqDrained, 0, 0, 0},
    {hw::Opcode::kSqd2sqdQp, QpState::kSqDrained, QpState::kSqDrained,
     kOptRunning | kOptMigration | kOptPlace | hw::kOptPrimaryPath | kOptRetries | kOptDepths,
     hw::kOptRwe | kOptMigration | hw::kOptPkeyIndex | hw::kOptPrimaryPath,
     hw::kOptQkey | hw::kOptPkeyIndex},
    {hw::Opcode::kSqdRtsQp, QpState::kSqDrained, QpState::kRts, kOptRunning | kOptMigration,
     hw::kOptRwe | kOptMigration, hw::kOptQkey},
}};

bool is_reliable_service(Service service) {
  return service == Service::kRc || service == Service::kXrc;
}

bool is_connected_service(Service service) {
  return is_reliable_service(service) || service == Service::kUc;
}

u32 allowed_options(const Transition& transition, Service service) {
  if (is_reliable_service(service)) return transition.reliable;
  // A DC initiator's paths are in its WQEs.
  if (service == Service::kDci)
    return transition.reliable & ~(hw::kOptAlternatePath | hw::kOptPrimaryPath);
  return service == Service::kUc ? transition.unreliable : transition.datagram;
}

void copy_address(Bytes path, ConstBytes new_path) {
  copy_fields<Ads::Rlid, Ads::Mlid, Ads::Sl, Ads::Grh, Ads::SrcAddrIndex, Ads::StatRate,
              Ads::HopLimit, Ads::Tclass, Ads::FlowLabel>(path, new_path);
  copy_fields<Ads::Rmac4732, Ads::Rmac310, Ads::UdpSport, Ads::EthPrio, Ads::Dscp>(path, new_path);
  Ads::RgidRip::set(path, Ads::RgidRip::of(new_path));
}

void take_options(u32 options, Bytes context, ConstBytes change) {
  const Bytes path = Qpc::PrimaryAddressPath::of(context);
  const ConstBytes new_path = Qpc::PrimaryAddressPath::of(change);
  if ((options & hw::kOptRre) != 0) copy_fields<Qpc::Rre>(context, change);
  if ((options & hw::kOptRae) != 0) copy_fields<Qpc::Rae, Qpc::AtomicMode>(context, change);
  if ((options & hw::kOptRwe) != 0) copy_fields<Qpc::Rwe>(context, change);
  if ((options & hw::kOptQkey) != 0) copy_fields<Qpc::QKey>(context, change);
  if ((options & hw::kOptRnrTimeout) != 0) copy_fields<Qpc::MinRnrNak>(context, change);
  if ((options & hw::kOptPmState) != 0) copy_fields<Qpc::PmState>(context, change);
  if ((options & hw::kOptCounterSetId) != 0) copy_fields<Qpc::CounterSetId>(context, change);
  if ((options & hw::kOptPkeyIndex) != 0) copy_fields<Ads::PkeyIndex>(path, new_path);
  if ((options & hw::kOptPort) != 0) copy_fields<Ads::VhcaPortNum>(path, new_path);
  if ((options & hw::kOptPrimaryPath) != 0) copy_address(path, new_path);
  if ((options & hw::kOptAckTimeout) != 0) copy_fields<Ads::AckTimeout>(path, new_path);
  if ((options & hw::kOptRetryCount) != 0) copy_fields<Qpc::RetryCount>(context, change);
  if ((options & hw::kOptRnrRetry) != 0) copy_fields<Qpc::RnrRetry>(context, change);
  if ((options & hw::kOptSraMax) != 0) copy_fields<Qpc::LogSraMax>(context, change);
  if ((options & hw::kOptRraMax) != 0) copy_fields<Qpc::LogRraMax>(context, change);
  if ((options & hw::kOptAlternatePath) != 0)
    Qpc::SecondaryAddressPath::set(context, Qpc::SecondaryAddressPath::of(change));
}

void take_required(hw::Opcode opcode, Service service, Bytes context, ConstBytes change) {
  const Bytes path = Qpc::PrimaryAddressPath::of(context);
  const ConstBytes new_path = Qpc::PrimaryAddressPath::of(change);
  if (opcode == hw::Opcode::kRst2initQp) {
    std::ranges::fill(path, 0);
    forget_alternate_path(context);
    take_options(kOptAccess | kOptPlace | hw::kOptQkey | hw::kOptCounterSetId, context, change);
    copy_fields<Qpc::Rlky, Qpc::DethSqpn>(context, change);
    if (service == Service::kUmr) copy_fields<Qpc::Pd>(context, change);
  } else if (opcode == hw::Opcode::kInit2rtrQp) {
    copy_fields<Qpc::Mtu, Qpc::LogMsgMax>(context, change);
    if (!is_connected_service(service)) return;
    copy_fields<Qpc::RemoteQpn, Qpc::NextRcvPsn, Qpc::LogRraMax, Qpc::MinRnrNak>(context, change);
    copy_address(path, new_path);
  } else if (opcode == hw::Opcode::kRtr2rtsQp) {
    copy_fields<Qpc::NextSendPsn, Qpc::LogSraMax, Qpc::RetryCount, Qpc::RnrRetry,
                Qpc::LogAckReqFreq>(context, change);
    copy_fields<Ads::AckTimeout>(path, new_path);
  }
}

Checked<> check_qp_context(const Firmware& firmware, QpState state, ConstBytes context) {
  using Cap = hw::CmdHcaCap;
  const ConstBytes path = Qpc::PrimaryAddressPath::of(context);
  TRY(check_place(firmware, path));
  TRY(at_most("deth_sqpn", Qpc::DethSqpn::get(context), 1));
  if (Qpc::Rae::get(context) != 0) {
    TRY(in_range("atomic_mode", Qpc::AtomicMode::get(context), hw::kAtomicModeStandard,
                 hw::kAtomicMode8Bytes));
  }
  if (state == QpState::kInit) return {};
  TRY(in_range("mtu", Qpc::Mtu::get(context), 1, 5));
  TRY(in_range("log_msg_max", Qpc::LogMsgMax::get(context), 1, firmware.cap<Cap::LogMaxMsg>()));
  TRY(at_most("log_rra_max", Qpc::LogRraMax::get(context), firmware.cap<Cap::LogMaxRaResQp>()));
  TRY(at_most("log_sra_max", Qpc::LogSraMax::get(context), firmware.cap<Cap::LogMaxRaReqQp>()));
  return check_address(firmware, path,
                       is_connected_service(static_cast<Service>(Qpc::St::get(context))));
}

bool drivers_choose_ports(const Firmware& firmware) {
  return hw::RoceCap::SwRRoceSrcUdpPort::get(firmware.current.roce) != 0;
}

// Checks the path that INIT2RTR or SQD2SQD gives a RoCE connection, and completes it.
Checked<> settle_roce_path(const Firmware& firmware, QpNumber qp, Bytes context) {
  const Bytes path = Qpc::PrimaryAddressPath::of(context);
  if (!firmware.adapter.has_roce())
    return refuse(hw::Status::kBadSystemState, "RoCE is not enabled on the virtual port");
  const u32 index = Ads::SrcAddrIndex::get(path);
  TRY(at_most("src_addr_index", index, kRoceAddresses - 1));
  const RoceAddress& own = firmware.adapter.roce_address(index);
  if (own.is_empty())
    return refuse(hw::Status::kBadParameter, "entry {} of the GID table is empty", index);
  if (own.version != RoceVersion::kV2) return {};
  if (is_ipv4(own.gid) != is_ipv4(from_bytes<Gid>(Ads::RgidRip::of(path)))) {
    return refuse(hw::Status::kBadParameter,
                  "of GID {} and the destination, one is IPv4 and the other IPv6", index);
  }
  Ads::Tclass::set(path, Ads::Dscp::get(path) << 2 | (Ads::Tclass::get(path) & 3));
  if (!drivers_choose_ports(firmware)) {
    const QpNumber peer{Qpc::RemoteQpn::get(context)};
    Ads::UdpSport::set(path, source_port_for(flow_label_for(qp, peer)));
  }
  return in_range("udp_sport", Ads::UdpSport::get(path), kLeastRoceSourcePort, Ads::UdpSport::kMax);
}

void decode_roce_path(ConstBytes context, AddressVector& vector) {
  const ConstBytes path = Qpc::PrimaryAddressPath::of(context);
  vector.is_roce = vector.global = true;
  vector.dlid = {};
  vector.path_bits = 0;
  vector.sl = Ads::EthPrio::get(path);
  vector.mac = mac_numbered(Field<Ads::Rmac4732::kBit, 48>::get(path));
  vector.source_port = Ads::UdpSport::get(path);
}

QpAttributes decode_attributes(ConstBytes context) {
  const PortPath primary = decode_path(Qpc::PrimaryAddressPath::of(context));
  QpAttributes attributes;
  attributes.port = primary.port;
  attributes.pkey_index = primary.pkey_index;
  attributes.ack_timeout = primary.ack_timeout;
  attributes.path = primary.path;
  attributes.migration = migration_in(context);
  if (Qpc::Mtu::get(context) != 0) attributes.mtu = Qpc::Mtu::get(context);
  attributes.remote_read = Qpc::Rre::get(context) != 0;
  attributes.remote_write = Qpc::Rwe::get(context) != 0;
  attributes.remote_atomic = Qpc::Rae::get(context) != 0;
  attributes.min_rnr_timer = Qpc::MinRnrNak::get(context);
  attributes.retry_count = Qpc::RetryCount::get(context);
  attributes.rnr_retry = Qpc::RnrRetry::get(context);
  attributes.log_initiator_depth = Qpc::LogSraMax::get(context);
  attributes.log_responder_depth = Qpc::LogRraMax::get(context);
  attributes.counter_set = Qpc::CounterSetId::get(context);
  attributes.qkey = Qpc::QKey::get(context);
  attributes.sends_as_qp1 = Qpc::DethSqpn::get(context) != 0;
  attributes.remote_qp = QpNumber{Qpc::RemoteQpn::get(context)};
  attributes.receive_psn = Qpc::NextRcvPsn::get(context);
  attributes.send_psn = Qpc::NextSendPsn::get(context);
  return attributes;
}

// A port has one QP0 and one QP1.
Checked<> check_special_is_free(Firmware& firmware, Service service, u8 port) {
  if (service != Service::kSmi && service != Service::kGsi) return {};
  for (const auto& [number, other] : firmware.objects.qps) {
    if (other.config.service == service && decode_attributes(other.context).port == port &&
        firmware.adapter.query_qp(QpNumber{number}).state != QpState::kReset) {
      return refuse(hw::Status::kResourceBusy, "QP {:#x} is already that special QP of port {}",
                    number, port);
    }
  }
  return {};
}

Checked<> leave_reset(Firmware& firmware, QpNumber qp, QpRecord& record, ConstBytes context) {
  TRY(check_special_is_free(firmware, record.config.service, decode_attributes(context).port));
  record.pd = TRY(firmware.objects.pds.use(Qpc::Pd::get(context)));
  record.config.pd = Qpc::Pd::get(context);
  record.config.reserved_lkey = Qpc::Rlky::get(context) != 0;
  firmware.adapter.reconfigure_qp(qp, record.config);
  return {};
}

Refused wrong_qp_state(Firmware& firmware, QpNumber qp) {
  return refuse(hw::Status::kBadQpState, "QP {:#x} is in state {}", raw(qp),
                hw::kQpcStateNames[raw(firmware.adapter.query_qp(qp).state)]);
}

}  // namespace

Checked<> Firmware::modify_qp(Exchange command) {
  using In = hw::Rst2initQpIn;
  const Transition& transition =
      *std::ranges::find(kQpTransitions, hw::opcode_of(command.in), &Transition::opcode);
  const QpNumber qp{command.object()};
  QpRecord& record = *TRY(objects.qps.find(raw(qp)));
  const QpStatus status = adapter.query_qp(qp);
  if (status.state != transition.from) return wrong_qp_state(*this, qp);
  if (status.draining)
    return refuse(hw::Status::kBadQpState, "QP {:#x} is still draining", raw(qp));
  const bool drains = transition.opcode == hw::Opcode::kRts2sqdQp;
  const u32 op_mod = hw::MboxIn::OpMod::get(command.in);
  if (drains) TRY(at_most("op_mod", op_mod, hw::kAnnounceDrain));

  const Service service = record.config.service;
  const u32 options = In::OptParamMask::get(command.in);
  if (const u32 extra = options & ~allowed_options(transition, service); extra != 0) {
    return refuse(hw::Status::kBadParameter,
                  "optional parameters {:#x} do not belong to this transition", extra);
  }
  follow_migration(record.context, status.migration);
  const Migration before = migration_in(record.context);
  Context<Qpc> context = record.context;
  take_required(transition.opcode, service, context, In::Qpc::of(command.in));
  take_options(options, context, In::Qpc::of(command.in));
  TRY(check_qp_context(*this, transition.to, context));
  TRY(check_migration(*this, before, options, context));
  // The QP stays armed until the adapter has changed its path.
  const bool migrates =
      before == Migration::kArmed && migration_in(context) == Migration::kMigrated;
  if (migrates) Qpc::PmState::set(context, hw::kPathArmed);
  const bool names_set =
      transition.from == QpState::kReset || (options & hw::kOptCounterSetId) != 0;
  if (const u32 set = Qpc::CounterSetId::get(context); names_set && set != 0) {
    TRY(objects.counter_sets.find(set));
  }

  const bool is_roce = quirks.ethernet && is_connected_service(service);
  if (is_roce && (transition.to == QpState::kRtr || (options & hw::kOptPrimaryPath) != 0))
    TRY(settle_roce_path(*this, qp, context));

  if (transition.from == QpState::kReset) TRY(leave_reset(*this, qp, record, context));
  QpAttributes attributes = decode_attributes(context);
  if (is_roce) decode_roce_path(context, attributes.path);
  if (!adapter.modify_qp(qp, transition.from, transition.to, attributes))
    return wrong_qp_state(*this, qp);
  record.context = context;
  if ((options & hw::kOptAlternatePath) != 0)
    adapter.load_alternate_path(qp, decode_path(Qpc::SecondaryAddressPath::of(context)));
  if (migrates) adapter.migrate_qp(qp);
  if (drains) adapter.drain_qp(qp, op_mod == hw::kAnnounceDrain);
  return {};
}

// 2ERR and 2RST apply in any state.
Checked<> Firmware::stop_qp(Exchange command) {
  const QpNumber qp{command.object()};
  QpRecord& record = *TRY(objects.qps.find(raw(qp)));
  const bool reset = hw::opcode_of(command.in) == hw::Opcode::k2rstQp;
  if (reset) forget_alternate_path(record.context);
  adapter.modify_qp(qp, adapter.query_qp(qp).state, reset ? QpState::kReset : QpState::kError,
                    decode_attributes(record.context));
  return {};
}

}  // namespace uhca::model
