// ibv_modify_qp and ibv_query_qp: between verbs attributes and the QP context.
#include "hw/layout/qp.h"
#include "verbs/address.h"
#include "verbs/queues/alternate_path.h"
#include "verbs/queues/qp.h"
#include "verbs/queues/transitions.h"

namespace uhca::verbs {
namespace {

using hw::Ads;
using hw::Qpc;

Result<> check_values(const Context& context, const ibv_qp_attr& attr, u32 mask) {
  const ibv_device_attr& limits = context.limits();
  struct Range {
    u32 bit;
    std::string_view name;
    u32 value;
    int least;
    int most;
  };
  for (const Range& range : std::initializer_list<Range>{
           {IBV_QP_PORT, "port_num", attr.port_num, 1, limits.phys_port_cnt},
           {IBV_QP_PKEY_INDEX, "pkey_index", attr.pkey_index, 0, limits.max_pkeys - 1},
           {IBV_QP_PATH_MTU, "path_mtu", mask & IBV_QP_PATH_MTU ? attr.path_mtu : IBV_MTU_256,
            IBV_MTU_256, IBV_MTU_4096},
           {IBV_QP_DEST_QPN, "dest_qp_num", attr.dest_qp_num, 0, 0xffffff},
           {IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr.max_rd_atomic, 0,
            limits.max_qp_init_rd_atom},
           {IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr.max_dest_rd_atomic, 0,
            limits.max_qp_rd_atom}}) {
    if ((mask & range.bit) != 0 &&
        (std::cmp_less(range.value, range.least) || std::cmp_greater(range.value, range.most))) {
      return fail(EINVAL, "{} must be {} to {}, not {}", range.name, range.least, range.most,
                  range.value);
    }
  }
  return {};
}

// Narrow fields drop their high bits, as they do under Linux.
ibv_qp_attr merge(ibv_qp_attr now, const ibv_qp_attr& attr, u32 mask) {
  if (mask & IBV_QP_ACCESS_FLAGS) now.qp_access_flags = attr.qp_access_flags;
  if (mask & IBV_QP_PKEY_INDEX) now.pkey_index = attr.pkey_index;
  if (mask & IBV_QP_PORT) now.port_num = attr.port_num;
  if (mask & IBV_QP_QKEY) now.qkey = attr.qkey;
  if (mask & IBV_QP_AV) now.ah_attr = attr.ah_attr;
  if (mask & IBV_QP_PATH_MTU) now.path_mtu = attr.path_mtu;
  if (mask & IBV_QP_TIMEOUT) now.timeout = attr.timeout & Ads::AckTimeout::kMax;
  if (mask & IBV_QP_RETRY_CNT) now.retry_cnt = attr.retry_cnt & Qpc::RetryCount::kMax;
  if (mask & IBV_QP_RNR_RETRY) now.rnr_retry = attr.rnr_retry & Qpc::RnrRetry::kMax;
  if (mask & IBV_QP_MIN_RNR_TIMER) now.min_rnr_timer = attr.min_rnr_timer & Qpc::MinRnrNak::kMax;
  if (mask & IBV_QP_RQ_PSN) now.rq_psn = attr.rq_psn & Qpc::NextRcvPsn::kMax;
  if (mask & IBV_QP_SQ_PSN) now.sq_psn = attr.sq_psn & Qpc::NextSendPsn::kMax;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) now.max_rd_atomic = attr.max_rd_atomic;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) now.max_dest_rd_atomic = attr.max_dest_rd_atomic;
  if (mask & IBV_QP_DEST_QPN) now.dest_qp_num = attr.dest_qp_num;
  if (mask & IBV_QP_ALT_PATH) {
    now.alt_ah_attr = attr.alt_ah_attr;
    now.alt_port_num = attr.alt_port_num;
    now.alt_pkey_index = attr.alt_pkey_index;
    now.alt_timeout = attr.alt_timeout & Ads::AckTimeout::kMax;
  }
  // Until check_migration() has seen it, the value need not be one of its enumeration.
  if (mask & IBV_QP_PATH_MIG_STATE)
    std::memcpy(&now.path_mig_state, &attr.path_mig_state, sizeof now.path_mig_state);
  if (mask & IBV_QP_STATE)
    now.en_sqd_async_notify = mask & IBV_QP_EN_SQD_ASYNC_NOTIFY ? attr.en_sqd_async_notify : 0;
  return now;
}

u32 log_depth(u32 depth) { return std::countr_zero(std::bit_ceil(depth)); }

void write_rights(Bytes qpc, const ibv_qp_attr& attr) {
  // A responder that holds no reads or atomics cannot serve any.
  const u32 access =
      attr.qp_access_flags & (attr.max_dest_rd_atomic != 0 ? ~0 : IBV_ACCESS_REMOTE_WRITE);
  Qpc::Rwe::set(qpc, (access & IBV_ACCESS_REMOTE_WRITE) != 0);
  Qpc::Rre::set(qpc, (access & IBV_ACCESS_REMOTE_READ) != 0);
  if (access & IBV_ACCESS_REMOTE_ATOMIC) {
    Qpc::Rae::set(qpc, true);
    Qpc::AtomicMode::set(qpc, hw::kAtomicModeStandard);
  }
}

Result<> write_attributes(const Context& context, QpNumber own, Bytes qpc, const ibv_qp_attr& attr,
                          u32 mask) {
  const Bytes path = Qpc::PrimaryAddressPath::of(qpc);
  if (mask & IBV_QP_AV)
    TRY(write_address_path(context, attr.ah_attr, own, QpNumber{attr.dest_qp_num}, path));
  if (mask & (IBV_QP_PORT | IBV_QP_AV)) Ads::VhcaPortNum::set(path, attr.port_num);
  if (mask & IBV_QP_PKEY_INDEX) Ads::PkeyIndex::set(path, attr.pkey_index);
  if (mask & IBV_QP_TIMEOUT) Ads::AckTimeout::set(path, attr.timeout);
  if (mask & IBV_QP_PATH_MTU) {
    Qpc::Mtu::set(qpc, attr.path_mtu);
    Qpc::LogMsgMax::set(qpc, context.capabilities().log_max_message);
  }
  if (mask & IBV_QP_DEST_QPN) Qpc::RemoteQpn::set(qpc, attr.dest_qp_num);
  if (mask & IBV_QP_QKEY) Qpc::QKey::set(qpc, attr.qkey);
  if (mask & IBV_QP_RETRY_CNT) Qpc::RetryCount::set(qpc, attr.retry_cnt);
  if (mask & IBV_QP_RNR_RETRY) Qpc::RnrRetry::set(qpc, attr.rnr_retry);
  if (mask & IBV_QP_MIN_RNR_TIMER) Qpc::MinRnrNak::set(qpc, attr.min_rnr_timer);
  if (mask & IBV_QP_RQ_PSN) Qpc::NextRcvPsn::set(qpc, attr.rq_psn);
  if (mask & IBV_QP_SQ_PSN) Qpc::NextSendPsn::set(qpc, attr.sq_psn);
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) Qpc::LogSraMax::set(qpc, log_depth(attr.max_rd_atomic));
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
    Qpc::LogRraMax::set(qpc, log_depth(attr.max_dest_rd_atomic));
  if (mask & (IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC)) write_rights(qpc, attr);
  Qpc::LogAckReqFreq::set(qpc, 8);  // a long message asks for an ACK every 256 packets
  return write_migration(context, qpc, attr, mask);
}

ibv_qp_state verbs_state(hw::QpcState state) {
  constexpr std::array kStates = {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                  IBV_QPS_SQE,   IBV_QPS_SQD,  IBV_QPS_ERR, IBV_QPS_SQD};
  return raw(state) < kStates.size() ? kStates[raw(state)] : IBV_QPS_UNKNOWN;
}

}  // namespace

Result<> Qp::modify(const ibv_qp_attr& attr, u32 mask) {
  const std::lock_guard lock(mutex_);
  // As Linux does, let a program treat either end of an XRC connection as it would an RC QP.
  if (type() == QpType::kXrcSend) mask &= ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (type() == QpType::kXrcReceive) {
    mask &= ~(IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
  }
  const bool changes_state = (mask & IBV_QP_STATE) != 0;
  // Without our knowing, an error moves a QP out of RTS or SQD, a drain ends and a path migrates.
  // Other processes move a shared QP.
  const auto is_running = [](ibv_qp_state state) {
    return state == IBV_QPS_RTS || state == IBV_QPS_SQD;
  };
  if (type() == QpType::kXrcReceive ||
      (is_running(attributes_.qp_state) && (!changes_state || is_running(attr.qp_state)))) {
    TRY(refresh());
  }
  const ibv_qp_state from = mask & IBV_QP_CUR_STATE ? attr.cur_qp_state : attributes_.qp_state;
  ibv_qp_attr next = merge(attributes_, attr, mask);
  next.qp_state = changes_state ? attr.qp_state : from;

  Result<> done = check_values(context_, attr, mask);
  if (done) done = check_migration(context_, attributes_.path_mig_state, next, mask);
  if (done) done = run_transition(from, next, mask);
  if (!done) {
    return fail(done.error().code, "{}->{}: {}", name_of(from), name_of(next.qp_state),
                done.error().message);
  }
  attributes_ = next.qp_state == IBV_QPS_RESET ? ibv_qp_attr{} : next;
  return enter(next.qp_state);
}

Result<> Qp::run_transition(ibv_qp_state from, const ibv_qp_attr& next, u32 mask) {
  const Transition transition = TRY(find_transition(type(), from, next.qp_state, mask));
  Host& host = context_.host();
  if (type() == QpType::kDct)
    return next.qp_state == IBV_QPS_RTR ? create_target(next) : Result<>();
  if (raw_) {
    TRY(raw_->enter(next.qp_state));
    host.annotate(id(), name_of(next.qp_state));  // The queues' states do not tell it.
    return {};
  }
  if (next.qp_state == IBV_QPS_RESET || next.qp_state == IBV_QPS_ERR) {
    hw::Command<hw::Qp2errIn> command;
    command.set<hw::MboxIn::Opcode>(transition.opcode).about(number());
    // On a dead device the QP is in error already.
    if (const Result<hw::Reply> reply = command.run(host); !host.failed()) TRY(reply);
    return {};
  }

  if (from == IBV_QPS_SQD && next.sq_draining != 0) {
    return fail(EINVAL,
                "the send queue is still draining: wait for IBV_EVENT_SQ_DRAINED, or until "
                "ibv_query_qp gives an sq_draining of 0");
  }

  using In = hw::Rst2initQpIn;
  hw::Command<In> command;
  command.set<hw::MboxIn::Opcode>(transition.opcode)
      .about(number())
      .set<In::OptParamMask>(transition.optional_fields);
  if (transition.opcode == hw::Opcode::kRts2sqdQp && next.en_sqd_async_notify != 0)
    command.set<hw::MboxIn::OpMod>(hw::kAnnounceDrain);
  const Bytes qpc = command.section<In::Qpc>();
  TRY(write_identity(qpc));
  // Each WQE of a DC initiator has its own address.
  if (type() == QpType::kDci) mask &= ~IBV_QP_AV;
  TRY(write_attributes(context_, number(), qpc, next, mask));
  if (is_datagram(type())) {
    // A MAD is 256 bytes; another datagram is as large as its path allows.
    Qpc::Mtu::set(qpc, is_special(type()) ? IBV_MTU_256 : IBV_MTU_4096);
    Qpc::LogMsgMax::set(qpc, is_special(type()) ? 8 : 12);
    Qpc::DethSqpn::set(qpc, options_.source_qp1);
  }
  if (is_special(type())) Ads::VhcaPortNum::set(Qpc::PrimaryAddressPath::of(qpc), next.port_num);
  if (from == IBV_QPS_RESET && receive_->depth() != 0) Qpc::DbrAddr::set(qpc, record_.iova());
  if (from == IBV_QPS_RESET) Qpc::CounterSetId::set(qpc, host.info().counter_set(next.port_num));
  return command.perform(host);
}

Result<> Qp::enter(ibv_qp_state state) {
  if (state == IBV_QPS_RESET) {
    TRY(user_index_.purge());
    TRY(raw_receive_index_.purge());
    send_->reset();
    receive_->reset();
  } else {
    receive_->accept_posts(true);
    if (state >= IBV_QPS_RTS) send_->accept_posts(true);
  }
  return {};
}

Result<> Qp::refresh() {
  if (type() == QpType::kDct) return {};
  if (raw_) {
    const Result<ibv_qp_state> state = raw_->query(attributes_.qp_state);
    attributes_.qp_state = context_.host().failed() ? IBV_QPS_ERR : TRY(state);
    return {};
  }
  const Result<hw::Reply> reply = hw::Command<hw::QueryQpIn>().about(number()).run(context_.host());
  if (context_.host().failed()) {
    attributes_.qp_state = IBV_QPS_ERR;
    return {};
  }
  TRY(reply);
  const ConstBytes qpc = hw::QueryQpOut::Qpc::of(*reply);
  attributes_.qp_state = verbs_state(static_cast<hw::QpcState>(Qpc::State::get(qpc)));
  attributes_.sq_draining = Qpc::State::get(qpc) == raw(hw::QpcState::kSqDraining);
  if (!context_.host().info().is_ethernet()) read_migration(qpc, attributes_);
  attributes_.sq_psn = Qpc::NextSendPsn::get(qpc);
  attributes_.rq_psn = Qpc::NextRcvPsn::get(qpc);
  if (type() == QpType::kXrcReceive) {
    const ConstBytes path = Qpc::PrimaryAddressPath::of(qpc);
    attributes_.port_num = Ads::VhcaPortNum::get(path);
    attributes_.pkey_index = Ads::PkeyIndex::get(path);
    attributes_.dest_qp_num = Qpc::RemoteQpn::get(qpc);
  }
  return {};
}

Result<ibv_qp_state> Qp::follow_device() {
  const std::lock_guard lock(mutex_);
  TRY(refresh());
  TRY(enter(attributes_.qp_state));
  return attributes_.qp_state;
}

Result<ibv_qp_attr> Qp::query() {
  const std::lock_guard lock(mutex_);
  TRY(refresh());
  ibv_qp_attr attr = attributes_;
  attr.cur_qp_state = attr.qp_state;
  attr.cap = capacity();
  if (type() == QpType::kUd && attr.qp_state != IBV_QPS_RESET) attr.path_mtu = IBV_MTU_4096;
  return attr;
}

}  // namespace uhca::verbs
