#include "daemon/storage/login_session.h"

#include "daemon/srp/device_management.h"

namespace uhca::daemon::storage {
namespace {

// A logout needs no credit, and a request that lacks one must arrive for us to refuse it.
constexpr u32 kRequestSlots = srp::kCredits + 1;
// An initiator can use a response's credit before we see that response complete.
constexpr u32 kSendDepth = 256;
static_assert(kSendDepth > 2 * srp::kCredits + srp::kWorkspaces * srp::kMostRangesInAStep + 2);

constexpr u32 kWorkspacesBytes = srp::kWorkspaces * srp::kWorkspaceBytes;
constexpr Duration kProbeInterval = 5s;
constexpr Duration kLogoutPatience = 2s;

// A receive's wr_id is its slot, and that of a transfer's last request is its workspace.
enum WorkId : u64 { kUnawaited = kRequestSlots, kProbe, kLogout };

}  // namespace

Result<std::unique_ptr<LoginSession>> LoginSession::accept(
    Setting setting, const srp::Login& login, mad::cm::Connection::Handle& connection) {
  std::unique_ptr<LoginSession> session(
      new LoginSession(std::move(setting), login.longest_request));
  TRY(session->make_queues());
  const int card_depth = session->setting_.pd.context().limits().max_qp_init_rd_atom;
  mad::cm::Offer offer{.qp = session->qp_->number(),
                       .first_psn = arc4random_uniform(1 << 24),
                       .initiator_depth = static_cast<u8>(std::min<int>(
                           {connection->initiator_depth(), srp::kReadDepth, card_depth})),
                       .rnr_retry = 7,
                       .flow_control = true};
  TRY(session->connect_queues(*connection, offer));
  srp::Carrier& carrier = *session;
  session->channel_.emplace(session->setting_.target, login, carrier,
                            session->memory_.bytes().first(kWorkspacesBytes));
  offer.private_data = session->channel_->open();
  TRY(connection->accept(std::move(offer)));
  session->watch(*connection);
  session->connection_ = std::move(connection);
  return session;
}

Result<> LoginSession::make_queues() {
  verbs::Pd& pd = setting_.pd;
  verbs::Context& context = pd.context();
  const verbs::QueuePolicy one_thread{.exclusive = true};
  memory_ = TRY(
      hw::DmaBuffer::allocate(context.bus(), kWorkspacesBytes + kRequestSlots * request_bytes_));
  mr_ = TRY(verbs::Mr::create(pd, memory_, IBV_ACCESS_LOCAL_WRITE));
  cq_ = TRY(
      verbs::Cq::create(context, {.entries = kSendDepth + kRequestSlots, .policy = one_thread}));
  qp_ = TRY(verbs::Qp::create(context,
                              {.pd = &pd,
                               .send_cq = cq_.get(),
                               .receive_cq = cq_.get(),
                               .capacity = {kSendDepth, kRequestSlots, 1, 1, srp::kLongestResponse},
                               .windows = false,
                               .policy = one_thread}));
  listener_ = std::make_shared<device::Listener>([this] { poll(); });
  device::Registry& registry = setting_.port.hca().registry();
  registry.find({device::ObjectType::kCq, raw(cq_->number())})->listeners.push_back(listener_);
  cq_->arm(false);
  return {};
}

// The QP has no access flags, so the initiator can reach none of our memory.
Result<> LoginSession::connect_queues(const mad::cm::Connection& connection,
                                      const mad::cm::Offer& offer) {
  const mad::sa::Path& path = connection.path();
  const mad::cm::Offer& remote = connection.remote();
  const auto pkey_index = setting_.port.view().pkey_index(path.pkey);
  if (!pkey_index) return fail(EINVAL, "the port is not in partition {:#x}", path.pkey);
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                   .path_mtu = static_cast<ibv_mtu>(path.mtu),
                   .rq_psn = offer.first_psn,
                   .sq_psn = remote.first_psn,
                   .dest_qp_num = raw(remote.qp),
                   .ah_attr = setting_.port.subnet_port().address_along(path),
                   .pkey_index = *pkey_index,
                   .max_rd_atomic = offer.initiator_depth,
                   .min_rnr_timer = 12,
                   .port_num = setting_.port.number(),
                   // Zero would mean to wait for ever, for an initiator that may have gone.
                   .timeout = std::clamp<u8>(connection.ack_timeout(), 1, 21),
                   .retry_cnt = remote.retry_count,
                   .rnr_retry = remote.rnr_retry};
  TRY(qp_->modify(attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  for (u64 index = 0; index < kRequestSlots; ++index) post_receive(index);
  attr.qp_state = IBV_QPS_RTR;
  TRY(qp_->modify(attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                            IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
  attr.qp_state = IBV_QPS_RTS;
  return qp_->modify(attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                               IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void LoginSession::watch(mad::cm::Connection& connection) {
  connection.listen([this](const mad::cm::Event& event) {
    if (event.kind == mad::cm::Event::Kind::kEstablished) return probe_later();
    end_after({});
  });
  port_events_ = setting_.port.hca().events().add([this](u8 port, ibv_event_type event) {
    if (event == IBV_EVENT_DEVICE_FATAL ||
        (event == IBV_EVENT_PORT_ERR && port == setting_.port.number())) {
      end_after({}, "the port has gone down");
    }
  });
}

void LoginSession::send(ConstBytes iu) { post_iu(kUnawaited, iu); }

void LoginSession::start(u32 workspace, const srp::Transfer& step) {
  const u8* local = step.memory.data();
  for (const srp::Descriptor& range : step.ranges) {
    const bool is_last = &range == &step.ranges.back();
    ibv_sge piece{reinterpret_cast<u64>(local), range.length, mr_->key()};
    post_send({.wr_id = is_last ? u64{workspace} : u64{kUnawaited},
               .sg_list = &piece,
               .num_sge = 1,
               .opcode = step.to_initiator ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
               .send_flags = is_last ? u32{IBV_SEND_SIGNALED} : 0,
               .wr = {.rdma = {range.address, range.key}}});
    local += range.length;
  }
}

void LoginSession::start(u32 workspace, const srp::FileAccess& step) {
  ++file_accesses_;
  setting_.disk.submit(step, [this, workspace, kind = step.kind](int error) {
    --file_accesses_;
    if (error != 0) {
      setting_.explain(
          fmt::format("cannot {} the file: {}", std::array{"read", "write", "flush"}.at(raw(kind)),
                      error == ERANGE ? "something has made it shorter" : std::strerror(error)));
    }
    if (!qp_) return end();
    if (!is_ending_) channel_->resume(workspace, error);
  });
}

void LoginSession::hang_up(std::optional<srp::LogoutReason> logout) {
  if (is_ending_ || !logout) return end_after({});
  if (*logout != srp::LogoutReason::kNewLogin) {
    setting_.explain(
        fmt::format("logged out an initiator for a malformed request, or one with no credit (SRP's "
                    "reason {})",
                    raw(*logout)));
  }
  end_after(kLogoutPatience);
  post_iu(kLogout, srp::encode_logout(*logout));
}

Bytes LoginSession::request_slot(u64 index) const {
  return memory_.bytes().subspan(kWorkspacesBytes + index * request_bytes_, request_bytes_);
}

void LoginSession::post_receive(u64 index) {
  ibv_sge slot{reinterpret_cast<u64>(request_slot(index).data()), request_bytes_, mr_->key()};
  ibv_recv_wr request{.wr_id = index, .sg_list = &slot, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (qp_->post_receive(&request, &refused) != 0) end_after({}, "its QP takes no receive");
}

void LoginSession::post_send(ibv_send_wr request) {
  ibv_send_wr* refused = nullptr;
  if (!is_ending_ && qp_->post_send(&request, &refused) != 0)
    end_after({}, "the initiator does not take its responses");
}

void LoginSession::post_iu(u64 id, ConstBytes iu) {
  ibv_sge data{reinterpret_cast<u64>(iu.data()), static_cast<u32>(iu.size())};
  post_send({.wr_id = id,
             .sg_list = &data,
             .num_sge = 1,
             .opcode = IBV_WR_SEND,
             .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
}

// Arming raises the next event at once if more has completed, so one batch is enough for a turn.
void LoginSession::poll() {
  cq_->note_event();
  std::array<ibv_wc, 64> batch;
  const int count = cq_->poll(batch.size(), batch.data());
  for (int i = 0; i < count && !is_ending_; ++i) complete(batch[i]);
  if (!is_ending_) cq_->arm(false);
}

void LoginSession::complete(const ibv_wc& wc) {
  if (wc.wr_id == kLogout) return end_after({});
  if (wc.status != IBV_WC_SUCCESS) {
    return end_after({}, wc.status == IBV_WC_RETRY_EXC_ERR
                             ? "the initiator does not answer"
                             : fmt::format("a work request has status {}", raw(wc.status)));
  }
  is_idle_ = false;
  if (wc.wr_id == kProbe) is_probing_ = false;
  if (wc.wr_id >= kUnawaited) return;
  if (wc.opcode != IBV_WC_RECV) return channel_->resume(wc.wr_id);
  // The first request can overtake the connection manager's RTU.
  if (connection_->state() == mad::cm::Connection::State::kRepSent) (void)connection_->establish();
  channel_->receive(request_slot(wc.wr_id).first(wc.byte_len));
  post_receive(wc.wr_id);
}

// An initiator that loses its power or its cable says nothing. An RDMA WRITE of no bytes finds
// that out, and one that is there never notices it.
void LoginSession::probe_later() {
  probe_ = setting_.loop.after(kProbeInterval, [this] {
    if (connection_->has_ended()) return end_after({});
    if (std::exchange(is_idle_, true) && !std::exchange(is_probing_, true))
      post_send({.wr_id = kProbe, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED});
    probe_later();
  });
}

// Whoever calls this may be in the midst of the channel, the CQ's event or the connection's, so the
// end itself is left to the loop.
void LoginSession::end_after(Duration delay, std::string_view cause) {
  if (is_ending_) return;
  is_ending_ = delay == Duration{};
  if (!cause.empty()) setting_.explain(fmt::format("ended a login, because {}", cause));
  end_ = setting_.loop.after(delay, [this] { end(); });
}

void LoginSession::end() {
  is_ending_ = true;
  channel_->close();
  probe_.cancel();
  listener_.reset();
  qp_.reset();
  connection_.reset();
  if (file_accesses_ == 0) std::function(setting_.ended)(*this);
}

}  // namespace uhca::daemon::storage
