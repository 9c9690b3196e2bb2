// These steps connect an identifier or, for datagrams, look up its peer's QP.
#include <infiniband/ib.h>

#include <algorithm>

#include "daemon/rdma_cm/stack.h"

namespace uhca::daemon {
namespace {

using mad::cm::Offer;
using mad::cm::Service;
using ConnectionState = mad::cm::Connection::State;

constexpr u8 kMostRetries = 7;

ConstBytes private_data_in(const rdma_ucm_conn_param& parameters) {
  return {parameters.private_data, parameters.private_data_len};
}

Offer offer_of(const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece, u32 first_psn) {
  return {.qp = QpNumber{parameters.qp_num & 0xffffff},
          .first_psn = first_psn,
          .responder_resources = parameters.responder_resources,
          .initiator_depth = parameters.initiator_depth,
          .retry_count = std::min(parameters.retry_count, kMostRetries),
          .rnr_retry = std::min(parameters.rnr_retry_count, kMostRetries),
          .flow_control = parameters.flow_control != 0,
          .srq = parameters.srq != 0,
          .vendor_id = ece.vendor_id,
          .vendor_options = ece.attr_mod,
          .private_data = copy_of(private_data_in(parameters))};
}

template <class Parameters>
void put_event_data(Parameters& parameters, ConstBytes data) {
  std::ranges::copy(data, parameters.private_data);
  parameters.private_data_len = data.size();
}

// Turns the peer's offer round, because we must be able to answer as many READs as it may initiate.
rdma_ucm_event_resp details_of(const Offer& offer, size_t header_bytes) {
  rdma_ucm_event_resp details{.ece = {offer.vendor_id, offer.vendor_options}};
  rdma_ucm_conn_param& parameters = details.param.conn;
  parameters.qp_num = raw(offer.qp);
  parameters.srq = offer.srq;
  parameters.responder_resources = offer.initiator_depth;
  parameters.initiator_depth = offer.responder_resources;
  parameters.flow_control = offer.flow_control;
  parameters.retry_count = offer.retry_count;
  parameters.rnr_retry_count = offer.rnr_retry;
  put_event_data(parameters, std::span(offer.private_data).subspan(header_bytes));
  return details;
}

u8 responder_qp_type(const IncomingRequest& request) {
  if (request.inquiry) return IBV_QPT_UD;
  const Service service = request.connection->service();
  return service == Service::kRc   ? IBV_QPT_RC
         : service == Service::kUc ? IBV_QPT_UC
                                   : IBV_QPT_XRC_RECV;
}

ib_uverbs_ah_attr handle_along(const CmPort& port, const mad::sa::Path& path) {
  const ibv_ah_attr along = port.subnet_port().address_along(path);
  ib_uverbs_ah_attr handle{.grh = {.flow_label = along.grh.flow_label,
                                   .sgid_index = along.grh.sgid_index,
                                   .hop_limit = along.grh.hop_limit,
                                   .traffic_class = along.grh.traffic_class},
                           .dlid = along.dlid,
                           .sl = along.sl,
                           .src_path_bits = along.src_path_bits,
                           .static_rate = along.static_rate,
                           .is_global = along.is_global,
                           .port_num = along.port_num};
  std::ranges::copy(along.grh.dgid.raw, handle.grh.dgid);
  return handle;
}

}  // namespace

bool Identifier::listens_for(const IncomingRequest& request) const {
  if (state_ != State::kListening || (qp_type_ != 0 && qp_type_ != responder_qp_type(request))) {
    return false;
  }
  if (source().family == AF_IB) return source().is_wildcard() || port_ == &request.port;
  const auto header = IpHeader::decode(request.private_data);
  if (!header) return false;
  if (!source().is_wildcard()) return source().same_host(header->destination);
  return !binding_.one_family || source().family == header->destination.family;
}

void Identifier::take_request(IncomingRequest request) {
  const auto child = backlog_ > 0 ? stack_.create(*queue_, 0, space_, responder_qp_type(request))
                                  : fail(ENOMEM, "the listener's backlog is full");
  if (!child) {
    request.port.hca().explain("rdma_cm put off a request: " + child.error().message,
                               queue_->client().pid);
    return request.connection ? request.connection->ignore() : request.inquiry->ignore();
  }
  --backlog_;
  rdma_ucm_event_resp details{};
  if (request.connection) {
    details = details_of(request.connection->remote(), header_bytes());
  } else {
    put_event_data(details.param.ud, std::span(request.private_data).subspan(header_bytes()));
  }
  details.id = (*child)->number();
  (*child)->adopt(*this, std::move(request));
  post(CmEventType::kConnectRequest, 0, details);
}

void Identifier::adopt(const Identifier& listener, IncomingRequest request) {
  state_ = State::kConnecting;
  ack_timeout_ = listener.ack_timeout_;
  connection_ = std::move(request.connection);
  inquiry_ = std::move(request.inquiry);
  attach(request.port, request.port.view().gids.at(0));
  if (connection_) {
    path_ = connection_->path();
    if (const auto& alternate = connection_->alternate()) alternate_path_ = alternate->path;
    has_route_ = true;
    watch_connection();
  } else {
    path_.pkey = inquiry_->pkey();
  }

  binding_ = listener.binding_;
  if (listener.source().family == AF_IB) {
    binding_.address.bytes = path_.sgid;
    binding_.address.pkey = path_.pkey;
    destination_ = {.family = AF_IB, .bytes = path_.dgid, .pkey = path_.pkey};
  } else {
    const IpHeader header = *IpHeader::decode(request.private_data);
    binding_.address = header.destination;
    binding_.address.port = listener.source().port;
    destination_ = header.source;
  }
}

Result<> Identifier::connect(const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece) {
  if (state_ != State::kRouteResolved) return out_of_turn("has resolved a route");
  if (parameters.valid == 0) return fail(EINVAL, "the connection's parameters are missing");
  Offer offer = offer_of(parameters, ece, first_psn_);
  const auto header = IpHeader{source(), destination_}.encode();
  offer.private_data.insert(offer.private_data.begin(), header.begin(),
                            header.begin() + header_bytes());

  if (is_datagram()) {
    question_ = TRY(port_->manager().lookups().ask(
        path_, offer.private_data, [this](const auto& answer) { lookup_answered(answer); }));
  } else {
    const Service service = qp_type_ == IBV_QPT_UC         ? Service::kUc
                            : qp_type_ == IBV_QPT_XRC_SEND ? Service::kXrc
                                                           : Service::kRc;
    connection_ = TRY(port_->manager().connect(path_, service, std::move(offer)));
    watch_connection();
  }
  if (queue_->is_strict()) {
    const u32 number = connection_ ? connection_->request_number()
                                   : port_->manager().lookups().last_request_number();
    strict_request_ = stack_.strict_requests().add({path_.service_id, number});
  }
  state_ = State::kConnecting;
  return {};
}

// As under Linux, an accept that fails rejects the peer, which would otherwise wait in vain.
Result<> Identifier::accept(u64 uid, const rdma_ucm_conn_param& parameters,
                            const rdma_ucm_ece& ece) {
  if (!connection_ && !inquiry_) return out_of_turn("has a request or a reply to accept");
  auto accepted = send_acceptance(uid, parameters, ece);
  if (!accepted && reject(raw(mad::cm::Reason::kConsumer), {})) {
    accepted.error().message += ", so the peer is rejected";
  }
  return accepted;
}

// The active end gives no parameters, and so accepts the passive end's reply.
Result<> Identifier::send_acceptance(u64 uid, const rdma_ucm_conn_param& parameters,
                                     const rdma_ucm_ece& ece) {
  if (parameters.valid == 0) {
    return connection_ ? connection_->confirm() : fail(EINVAL, "the QP's number is missing");
  }
  Offer offer = offer_of(parameters, ece, first_psn_);
  if (connection_) {
    TRY(connection_->accept(std::move(offer)));
  } else {
    if (source().family == AF_IB && parameters.qkey != 0) qkey_ = parameters.qkey;
    TRY(inquiry_->answer({mad::cm::SidrStatus::kValid, offer.qp, qkey(), offer.private_data}));
  }
  uid_ = uid;
  return {};
}

Result<> Identifier::reject(u8 reason, ConstBytes private_data) {
  const auto why = reason == 0 ? mad::cm::Reason::kConsumer : mad::cm::Reason{reason};
  if (why != mad::cm::Reason::kConsumer && why != mad::cm::Reason::kVendorOption) {
    return fail(EINVAL, "a program cannot reject with reason {}", reason);
  }
  if (connection_) return connection_->reject(why, private_data);
  if (!inquiry_) return out_of_turn("has a request or a reply to reject");
  return inquiry_->answer(
      {.status = mad::cm::SidrStatus::kRejected, .private_data = copy_of(private_data)});
}

Result<> Identifier::disconnect() {
  if (state_ != State::kConnecting) return out_of_turn("has a connection");
  if (connection_) connection_->disconnect();
  return {};
}

Result<> Identifier::notify(u32 async_event) {
  if (!connection_) return out_of_turn("has a connection");
  if (async_event == IBV_EVENT_COMM_EST) return connection_->establish();
  if (async_event == IBV_EVENT_PATH_MIG) return connection_->migrate();
  return fail(EINVAL, "only IBV_EVENT_COMM_EST and IBV_EVENT_PATH_MIG concern it");
}

void Identifier::watch_connection() {
  connection_->listen([this](const mad::cm::Event& event) { connection_event(event); });
}

void Identifier::connection_event(const mad::cm::Event& event) {
  using enum mad::cm::Event::Kind;
  switch (event.kind) {
    case kReply:
      return post(CmEventType::kConnectResponse, 0, details_of(connection_->remote(), 0));
    case kEstablished:
      return post(CmEventType::kEstablished);
    case kRejected: {
      rdma_ucm_event_resp details{};
      put_event_data(details.param.conn, event.private_data);
      return post(CmEventType::kRejected, raw(event.reason), details);
    }
    case kUnreachable:
      return post_failure(CmEventType::kUnreachable,
                          {ETIMEDOUT, destination_.to_string() + " did not answer"});
    case kDisconnected:
      disconnected_ = true;
      return post(CmEventType::kDisconnected, event.timed_out ? -ETIMEDOUT : 0);
    case kTimeWaitOver:
      if (disconnected_) post(CmEventType::kTimeWaitExit);
      return;
    case kAlternateProposed:
      return port_->hca().explain(
          "rdma_cm: the peer's LAP gets no answer and makes no event, as under Linux; "
          "rdma_init_qp_attr for RTS now gives its path",
          queue_->client().pid);
    case kAlternateAnswered:  // A program has no means to send a LAP.
      return;
  }
}

void Identifier::lookup_answered(const Result<mad::cm::LookupAnswer>& answer) {
  if (!answer) return post_failure(CmEventType::kUnreachable, answer.error());
  rdma_ucm_event_resp details{};
  put_event_data(details.param.ud, answer->private_data);
  if (answer->status != mad::cm::SidrStatus::kValid) {
    return post(CmEventType::kUnreachable, raw(answer->status), details);
  }
  details.param.ud.qp_num = raw(answer->qp);
  details.param.ud.qkey = answer->qkey;
  details.param.ud.ah_attr = address_handle();
  post(CmEventType::kEstablished, 0, details);
}

ib_uverbs_ah_attr Identifier::address_handle() const { return handle_along(*port_, path_); }

Result<> Identifier::add_alternate_path(ib_uverbs_qp_attr& attr) const {
  const auto& alternate = connection_->alternate();
  if (!alternate) return {};
  const CmPort* port = stack_.port_with(alternate->path.sgid);
  const auto pkey_index =
      port != nullptr ? port->view().pkey_index(alternate->path.pkey) : std::nullopt;
  if (!pkey_index) return fail(ENOENT, "the alternate path's port has lost its GID or its P_Key");
  attr.qp_attr_mask |= IBV_QP_ALT_PATH;
  attr.alt_ah_attr = handle_along(*port, alternate->path);
  attr.alt_port_num = port->number();
  attr.alt_pkey_index = *pkey_index;
  attr.alt_timeout = alternate->ack_timeout;
  return {};
}

// As under Linux, once the paths have changed, the attributes for RTS only rearm a running QP.
Result<> Identifier::add_rearming(ib_uverbs_qp_attr& attr) const {
  if (connection_->has_changed_paths()) {
    if (!connection_->alternate()) return out_of_turn("has an alternate path from its peer");
    attr = {.qp_state = IBV_QPS_RTS};
    TRY(add_alternate_path(attr));
  }
  if (connection_->alternate()) {
    attr.qp_attr_mask |= IBV_QP_PATH_MIG_STATE;
    attr.path_mig_state = IBV_MIG_REARM;
  }
  return {};
}

Result<ib_uverbs_qp_attr> Identifier::qp_attributes(u32 qp_state) const {
  if (port_ == nullptr || state_ == State::kRemoved) return out_of_turn("is bound to a device");
  if (connection_ && connection_->has_ended())
    return out_of_turn("is not rejected or disconnected");
  ib_uverbs_qp_attr attr{.qp_attr_mask = IBV_QP_STATE, .qp_state = qp_state};

  if (qp_state == IBV_QPS_INIT || !connection_) {
    const auto pkey_index = port_->view().pkey_index(path_.pkey);
    if (!pkey_index) return fail(ENOENT, "the port is not in partition {:#06x}", path_.pkey);
    attr.qp_attr_mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    attr.qp_attr_mask |= is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    attr.pkey_index = *pkey_index;
    attr.port_num = port_->number();
    attr.qkey = is_datagram() ? qkey() : 0;
    if (connection_) attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (connection_ && connection_->responder_resources() > 0) {
      attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    }
    return attr;
  }

  if (connection_->state() == ConnectionState::kReqSent)
    return out_of_turn("has heard from its peer");
  if (qp_state == IBV_QPS_RTR) {
    attr.qp_attr_mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    attr.ah_attr = address_handle();
    attr.path_mtu = path_.mtu;
    attr.dest_qp_num = raw(connection_->remote().qp);
    attr.rq_psn = first_psn_;
    if (qp_type_ == IBV_QPT_RC || qp_type_ == IBV_QPT_XRC_RECV) {
      attr.qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
      attr.max_dest_rd_atomic = connection_->responder_resources();
    }
    TRY(add_alternate_path(attr));
    return attr;
  }
  if (qp_state != IBV_QPS_RTS)
    return fail(EINVAL, "there are attributes for INIT, RTR and RTS only");
  attr.qp_attr_mask |= IBV_QP_SQ_PSN;
  attr.sq_psn = connection_->remote().first_psn;
  if (qp_type_ != IBV_QPT_UC) {
    attr.qp_attr_mask |= IBV_QP_TIMEOUT;
    attr.timeout = ack_timeout_.value_or(connection_->ack_timeout());
  }
  if (qp_type_ == IBV_QPT_RC || qp_type_ == IBV_QPT_XRC_SEND) {
    attr.qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    attr.retry_cnt =
        (connection_->is_active() ? connection_->local() : connection_->remote()).retry_count;
    attr.rnr_retry = connection_->remote().rnr_retry;
    attr.max_rd_atomic = connection_->initiator_depth();
  }
  TRY(add_rearming(attr));
  return attr;
}

}  // namespace uhca::daemon
