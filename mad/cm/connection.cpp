#include "mad/cm/connection.h"

#include <infiniband/umad_cm.h>

#include "mad/cm/manager.h"
#include "mad/cm/paths.h"

namespace uhca::mad::cm {
namespace {

using enum Connection::State;
using Kind = Event::Kind;

constexpr u32 kExtendedService = 3;  // Req::ServiceType; Req::ExtendedServiceType 1 is then XRC
constexpr u8 kLongestTime = 31;      // No field of a message can state a longer time.
constexpr u8 kLongestTimeWait = 24;  // a peer may ask for hours

// Pairs a path with the fields that a REQ has once for both of its paths.
void copy_shared(auto& path, auto copy) {
  copy(Req::ServiceId{}, path.service_id);
  copy(Req::Pkey{}, path.pkey);
  copy(Req::Mtu{}, path.mtu);
}

sa::Path primary_path_in(const Message& req, const PortView& view) {
  sa::Path path = path_back<Req>(req, view, {});
  copy_shared(path, ib::FromFields{req.bytes});
  // The way back has a GRH if the REQ came with one, whatever hop limit the REQ names.
  path.hop_limit = req.address.global ? req.address.global->hop_limit : 0;
  if (view.is_ethernet() && req.address.global)
    path.roce_version = view.roce_versions.at(req.address.global->gid_index);
  return path;
}

// Pairs an offer with the fields that a REQ and a REP have in common.
template <class Layout>
void copy_offer(auto& offer, auto copy) {
  copy(ib::MadHeader::Modifier{}, offer.vendor_options);
  copy(typename Layout::Qpn{}, offer.qp);
  copy(typename Layout::StartingPsn{}, offer.first_psn);
  copy(typename Layout::ResponderResources{}, offer.responder_resources);
  copy(typename Layout::InitiatorDepth{}, offer.initiator_depth);
  copy(typename Layout::RnrRetry{}, offer.rnr_retry);
  copy(typename Layout::FlowControl{}, offer.flow_control);
  copy(typename Layout::Srq{}, offer.srq);
}

template <class Layout>
Result<> put_offer(Message& message, const Offer& offer, Guid guid) {
  copy_offer<Layout>(offer, ib::ToFields{message.bytes});
  Layout::CaGuid::set(message.bytes, guid);
  return put_private_data<typename Layout::PrivateData>(message, offer.private_data);
}

template <class Layout>
Offer offer_in(const Message& message) {
  Offer offer;
  copy_offer<Layout>(offer, ib::FromFields{message.bytes});
  offer.private_data = private_data_of<typename Layout::PrivateData>(message);
  return offer;
}

Failure out_of_turn(std::string_view action) {
  return fail(EINVAL, "cannot {}: the connection has ended, or has not come that far", action);
}

}  // namespace

Connection::Connection(Manager& manager, u32 id)
    : manager_(manager),
      messenger_(&manager.messenger_),
      id_(id),
      timing_(messenger_->timing),
      repeater_(*messenger_) {}

// The passive end has the last word, in its REP.
u8 Connection::initiator_depth() const {
  return active_ || state_ == kReqReceived ? remote_.responder_resources : local_.initiator_depth;
}

u8 Connection::responder_resources() const {
  return active_ || state_ == kReqReceived ? remote_.initiator_depth : local_.responder_resources;
}

Result<> Connection::request(const sa::Path& path, Service service, Offer offer,
                             const std::optional<sa::Path>& alternate) {
  peer_ = TRY(messenger_->address_of(path));
  active_ = true;
  service_ = service;
  path_ = path;
  if (alternate) alternate_ = TRY(check_alternate(*alternate));
  local_ = std::move(offer);
  transaction_ = messenger_->agent->new_transaction_id();
  ack_timeout_ = round_trip(path.packet_life, messenger_->view.ack_delay);

  Message req = compose(UMAD_CM_ATTR_REQ);
  TRY(put_offer<Req>(req, local_, messenger_->view.node_guid));
  copy_shared(path, ib::ToFields{req.bytes});
  put_path<Req>(req.bytes, path, ack_timeout_);
  if (alternate_) put_path<Req::Alternate>(req.bytes, alternate_->path, alternate_->ack_timeout);
  Req::VendorId::set(req.bytes, local_.vendor_id);
  Req::ServiceType::set(req.bytes, service == Service::kXrc ? kExtendedService : raw(service));
  Req::ExtendedServiceType::set(req.bytes, service == Service::kXrc);
  Req::RetryCount::set(req.bytes, local_.retry_count);
  Req::RemoteResponseTimeout::set(req.bytes, timing_.response_timeout);
  Req::LocalResponseTimeout::set(req.bytes, timing_.response_timeout);
  Req::MaxCmRetries::set(req.bytes, timing_.retries);
  repeat_until_answered(std::move(req), kReqSent, {Kind::kUnreachable});
  return {};
}

// Returns why the request cannot be served, if it cannot.
std::optional<Reason> Connection::take_request(const Message& req) {
  peer_ = req.address;
  transaction_ = ib::MadHeader::TransactionId::get(req.bytes);
  remote_id_ = LocalId::get(req.bytes);
  remote_guid_ = Guid{Req::CaGuid::get(req.bytes)};
  remote_ = offer_in<Req>(req);
  remote_.vendor_id = Req::VendorId::get(req.bytes);
  remote_.retry_count = Req::RetryCount::get(req.bytes);
  path_ = primary_path_in(req, messenger_->view);
  ack_timeout_ = Req::AckTimeout::get(req.bytes);
  timing_.response_timeout = Req::LocalResponseTimeout::get(req.bytes);
  timing_.retries = Req::MaxCmRetries::get(req.bytes);
  enter(kReqReceived);

  const u32 type = Req::ServiceType::get(req.bytes);
  const bool xrc = type == kExtendedService && Req::ExtendedServiceType::get(req.bytes) == 1;
  if (!xrc && type > raw(Service::kUc)) return Reason::kInvalidServiceType;
  service_ = xrc ? Service::kXrc : static_cast<Service>(type);
  if (path_.mtu < 1 || path_.mtu > 5) return Reason::kInvalidMtu;
  if (!messenger_->address_of(path_)) return Reason::kInvalidGid;
  if (!take_alternate(req)) return Reason::kInvalidAlternateGid;
  if (!manager_.claim_remote_qp(*this)) return Reason::kStaleConnection;
  return std::nullopt;
}

void Connection::repeated_request() {
  if (state_ == kReqReceived) send_mra(Subject::kReq);
  if (state_ == kRepSent) repeater_.repeat_now();
}

Result<> Connection::accept(Offer offer) {
  if (state_ != kReqReceived) return out_of_turn("accept");
  Message rep = compose(UMAD_CM_ATTR_REP);
  TRY(put_offer<Rep>(rep, offer, messenger_->view.node_guid));
  if (service_ == Service::kXrc) {
    Rep::Qpn::set(rep.bytes, 0);
    Rep::XrcQpn::set(rep.bytes, offer.qp);
    Rep::Srq::set(rep.bytes, true);
  }
  Rep::VendorIdHigh::set(rep.bytes, offer.vendor_id >> 16);
  Rep::VendorIdMiddle::set(rep.bytes, offer.vendor_id >> 8);
  Rep::VendorIdLow::set(rep.bytes, offer.vendor_id);
  Rep::TargetAckDelay::set(rep.bytes, messenger_->view.ack_delay);
  Rep::Failover::set(rep.bytes, alternate_ ? 0 : 1);
  local_ = std::move(offer);
  repeat_until_answered(std::move(rep), kRepSent, {Kind::kUnreachable});
  return {};
}

Result<> Connection::confirm() {
  if (state_ != kRepReceived) return out_of_turn("confirm the reply");
  messenger_->send(compose(UMAD_CM_ATTR_RTU));
  enter(kEstablished);
  return {};
}

Result<> Connection::establish() {
  if (state_ == kEstablished) return fail(EISCONN, "the connection is established already");
  if (state_ != kRepSent) return out_of_turn("establish");
  enter(kEstablished);
  tell({Kind::kEstablished});
  return {};
}

Result<> Connection::reject(Reason reason, ConstBytes private_data) {
  if (state_ != kReqSent && state_ != kReqReceived && state_ != kRepSent &&
      state_ != kRepReceived) {
    return out_of_turn("reject");
  }
  Message rej = compose(UMAD_CM_ATTR_REJ);
  TRY(put_private_data<Rej::PrivateData>(rej, private_data));
  Rej::Subject::set(rej.bytes, state_ == kReqReceived   ? Subject::kReq
                               : state_ == kRepReceived ? Subject::kRep
                                                        : Subject::kOther);
  Rej::Reason::set(rej.bytes, reason);
  if (reason == Reason::kTimeout) {
    // We may not know the peer's identifier. It finds the connection by ours and our GUID.
    Rej::InfoLength::set(rej.bytes, sizeof(Guid));
    Rej::CaGuid::set(rej.bytes, messenger_->view.node_guid);
  }
  messenger_->send(std::move(rej));
  enter(state_ == kRepSent ? kTimeWait : kClosed);
  return {};
}

void Connection::ignore() {
  if (state_ == kReqReceived) enter(kClosed);
}

void Connection::disconnect() {
  if (state_ == kEstablished) {
    transaction_ = messenger_->agent->new_transaction_id();
    Message dreq = compose(UMAD_CM_ATTR_DREQ);
    Dreq::RemoteQpn::set(dreq.bytes, remote_.qp);
    repeat_until_answered(std::move(dreq), kDreqSent,
                          {.kind = Kind::kDisconnected, .timed_out = true});
  } else if (state_ == kDreqReceived) {
    messenger_->send(compose(UMAD_CM_ATTR_DREP));
    enter(kTimeWait);
  }
}

void Connection::receive(const Message& message, const Messenger& arrival) {
  switch (ib::MadHeader::Attribute::get(message.bytes)) {
    case UMAD_CM_ATTR_REP:
      return receive_rep(message);
    case UMAD_CM_ATTR_RTU:
      if (state_ == kRepSent) (void)establish();
      return;
    case UMAD_CM_ATTR_MRA:
      return receive_mra(message);
    case UMAD_CM_ATTR_REJ:
      return receive_rej(message);
    case UMAD_CM_ATTR_DREQ:
      return receive_dreq(message, arrival);
    case UMAD_CM_ATTR_LAP:
      return receive_lap(message, arrival);
    case UMAD_CM_ATTR_APR:
      return receive_apr(message);
    case UMAD_CM_ATTR_DREP:
      if (state_ != kDreqSent) return;
      enter(kTimeWait);
      return tell({Kind::kDisconnected});
    default:
      return;
  }
}

void Connection::receive_rep(const Message& rep) {
  if (!active_) return;
  if (state_ == kRepReceived) return send_mra(Subject::kRep);
  if (state_ == kEstablished) return messenger_->send(compose(UMAD_CM_ATTR_RTU));
  if (state_ != kReqSent) return;

  remote_id_ = LocalId::get(rep.bytes);
  remote_guid_ = Guid{Rep::CaGuid::get(rep.bytes)};
  remote_ = offer_in<Rep>(rep);
  if (service_ == Service::kXrc) remote_.qp = QpNumber{Rep::XrcQpn::get(rep.bytes)};
  remote_.vendor_id = Rep::VendorIdHigh::get(rep.bytes) << 16 |
                      Rep::VendorIdMiddle::get(rep.bytes) << 8 | Rep::VendorIdLow::get(rep.bytes);
  const u8 ack_delay = Rep::TargetAckDelay::get(rep.bytes);
  ack_timeout_ = round_trip(path_.packet_life, ack_delay);
  if (Rep::Failover::get(rep.bytes) != 0) alternate_.reset();
  if (alternate_) alternate_->ack_timeout = round_trip(alternate_->path.packet_life, ack_delay);
  enter(kRepReceived);
  if (manager_.claim_remote_qp(*this)) return tell({Kind::kReply});
  (void)reject(Reason::kStaleConnection);
  tell({.kind = Kind::kRejected, .reason = Reason::kStaleConnection});
}

void Connection::receive_mra(const Message& mra) {
  const auto subject = static_cast<Subject>(Mra::Subject::get(mra.bytes));
  if ((state_ == kReqSent && subject == Subject::kReq) ||
      (state_ == kRepSent && subject == Subject::kRep) ||
      (state_ == kEstablished && lap_ == LapState::kSent && subject == Subject::kOther)) {
    repeater_.postpone(time_of(Mra::ServiceTimeout::get(mra.bytes)) + time_of(ack_timeout_));
  }
}

void Connection::receive_rej(const Message& rej) {
  if (state_ == kClosed || state_ == kTimeWait || state_ == kDreqReceived) return;
  enter(state_ == kReqSent || state_ == kReqReceived ? kClosed : kTimeWait);
  tell({.kind = Kind::kRejected,
        .reason = static_cast<Reason>(Rej::Reason::get(rej.bytes)),
        .private_data = private_data_of<Rej::PrivateData>(rej)});
}

void Connection::receive_dreq(const Message& dreq, const Messenger& arrival) {
  if (QpNumber{Dreq::RemoteQpn::get(dreq.bytes)} != local_.qp) return;
  const State before = state_;
  if (before == kReqSent || before == kReqReceived) return;
  transaction_ = ib::MadHeader::TransactionId::get(dreq.bytes);
  // The peer may know of a migration that our user has not told us of.
  if (alternate_) talk_through(arrival, dreq.address);
  if (before == kClosed || before == kTimeWait) return messenger_->send(compose(UMAD_CM_ATTR_DREP));
  if (before == kDreqReceived) return;
  // The DREP says that the QP has stopped, so it waits for the user, unless both ends are leaving.
  enter(kDreqReceived);
  if (before == kDreqSent) disconnect();
  tell({Kind::kDisconnected});
}

Message Connection::compose(u16 attribute) const {
  return Messenger::compose(attribute, transaction_, peer_, id_, remote_id_);
}

void Connection::send_mra(Subject subject) const {
  Message mra = compose(UMAD_CM_ATTR_MRA);
  Mra::Subject::set(mra.bytes, subject);
  Mra::ServiceTimeout::set(mra.bytes, timing_.service_timeout);
  messenger_->send(std::move(mra));
}

// The time-out that a REQ gives the passive end already allows for the way there and back.
Duration Connection::answer_time() const {
  const Duration travel =
      active_ ? 2 * time_of(std::min(path_.packet_life, kLongestTime)) : Duration{};
  return time_of(timing_.response_timeout) + travel;
}

void Connection::repeat_until_answered(Message message, State state, Event if_unanswered) {
  enter(state);
  repeater_.start(std::move(message), answer_time(), timing_.retries,
                  [this, event = std::move(if_unanswered)] {
                    if (state_ == kDreqSent) {
                      enter(kTimeWait);
                    } else {
                      (void)reject(Reason::kTimeout);
                    }
                    tell(event);
                  });
}

void Connection::enter(State state) {
  state_ = state;
  repeater_.stop();
  if (state == kTimeWait || state == kClosed || state == kDreqSent || state == kDreqReceived) {
    manager_.release_remote_qp(*this);
  }
  if (state == kTimeWait) {
    // Until the old connection's packets have left the fabric, its QP should not be used again.
    timer_ = messenger_->loop.after(time_of(std::min(ack_timeout_, kLongestTimeWait)), [this] {
      enter(kClosed);
      tell({Kind::kTimeWaitOver});
    });
  } else if (state == kClosed) {
    manager_.forget_request(*this);
    if (abandoned_) timer_ = messenger_->loop.after({}, [this] { manager_.remove(id_); });
  }
}

void Connection::abandon() {
  abandoned_ = true;
  listener_ = nullptr;
  // An XRC target QP belongs to its domain, and serves other processes after this one has left.
  const bool outlives_user = state_ == kEstablished && service_ == Service::kXrc && !active_;
  if (state_ == kClosed || outlives_user) {
    enter(kClosed);
  } else if (!reject(state_ == kReqSent ? Reason::kTimeout : Reason::kConsumer)) {
    disconnect();
  }
}

}  // namespace uhca::mad::cm
