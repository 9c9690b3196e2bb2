// A connection's alternate path: the one that its REQ names, those that LAPs bring, and migration.
#include <infiniband/umad_cm.h>

#include "mad/cm/manager.h"
#include "mad/cm/paths.h"

namespace uhca::mad::cm {

// A QP has one MTU, and a REQ has one P_Key for both of its paths.
Result<Alternate> Connection::check_alternate(const sa::Path& path) const {
  if (path.pkey != path_.pkey || path.mtu != path_.mtu)
    return fail(EINVAL, "the alternate path must have the primary path's P_Key and MTU");
  if (manager_.messenger_for(path) == nullptr) {
    return fail(EINVAL, "no port of the adapter has the GID {} and the P_Key {:#06x}",
                sa::to_string(path.sgid), path.pkey);
  }
  return Alternate{path, round_trip(path.packet_life, messenger_->view.ack_delay)};
}

// Returns false if the REQ names an alternate path that ends at no port of this adapter.
bool Connection::take_alternate(const Message& req) {
  if (Req::Alternate::LocalLid::get(req.bytes) == 0) return true;
  const sa::Path path = path_back<Req::Alternate>(req, messenger_->view, path_);
  alternate_ = {path, static_cast<u8>(Req::Alternate::AckTimeout::get(req.bytes))};
  return manager_.messenger_for(path) != nullptr;
}

bool Connection::can_change_paths() const {
  return state_ == State::kEstablished && (lap_ == LapState::kNever || lap_ == LapState::kIdle);
}

Result<> Connection::propose_alternate(const sa::Path& path) {
  if (!can_change_paths())
    return fail(EINVAL, "a LAP needs an established connection with no other LAP under way");
  proposed_ = TRY(check_alternate(path));
  transaction_ = messenger_->agent->new_transaction_id();
  Message lap = compose(UMAD_CM_ATTR_LAP);
  Lap::RemoteQpn::set(lap.bytes, remote_.qp);
  Lap::RemoteResponseTimeout::set(lap.bytes, timing_.response_timeout);
  put_path<Lap>(lap.bytes, path, proposed_.ack_timeout);
  lap_ = LapState::kSent;
  repeater_.start(std::move(lap), answer_time(), timing_.retries, [this] {
    lap_ = LapState::kIdle;
    tell({.kind = Event::Kind::kAlternateAnswered, .timed_out = true});
  });
  return {};
}

// As under Linux, the path counts from now on, and a LAP that cannot be served gets no answer.
// None can be served on RoCE.
void Connection::receive_lap(const Message& lap, const Messenger& arrival) {
  if (arrival.view.is_ethernet()) return;
  if (!can_change_paths() || QpNumber{Lap::RemoteQpn::get(lap.bytes)} != local_.qp) return;
  const sa::Path path = path_back<Lap>(lap, arrival.view, path_);
  if (manager_.messenger_for(path) == nullptr) return;
  talk_through(arrival, lap.address);
  transaction_ = ib::MadHeader::TransactionId::get(lap.bytes);
  replaced_ =
      std::exchange(alternate_, Alternate{path, static_cast<u8>(Lap::AckTimeout::get(lap.bytes))});
  lap_ = LapState::kReceived;
  tell({Event::Kind::kAlternateProposed});
}

Result<> Connection::answer_alternate(AlternateStatus status) {
  if (state_ != State::kEstablished || lap_ != LapState::kReceived)
    return fail(EINVAL, "there is no LAP to answer");
  if (status != AlternateStatus::kLoaded) alternate_ = replaced_;
  Message apr = compose(UMAD_CM_ATTR_APR);
  Apr::Status::set(apr.bytes, status);
  messenger_->send(std::move(apr));
  lap_ = LapState::kIdle;
  return {};
}

void Connection::receive_apr(const Message& apr) {
  if (state_ != State::kEstablished || lap_ != LapState::kSent ||
      ib::MadHeader::TransactionId::get(apr.bytes) != transaction_) {
    return;
  }
  repeater_.stop();
  lap_ = LapState::kIdle;
  const auto status = static_cast<AlternateStatus>(Apr::Status::get(apr.bytes));
  if (status == AlternateStatus::kLoaded) alternate_ = proposed_;
  tell({.kind = Event::Kind::kAlternateAnswered, .status = status});
}

// The user may have given its QP an alternate path that we do not know. Messages then keep theirs.
Result<> Connection::migrate() {
  if (!can_change_paths())
    return fail(EINVAL, "a migration needs an established connection with no LAP under way");
  lap_ = LapState::kIdle;
  const Messenger* messenger = alternate_ ? manager_.messenger_for(alternate_->path) : nullptr;
  if (messenger == nullptr) return {};
  talk_through(*messenger, TRY(messenger->address_of(alternate_->path)));
  path_ = alternate_->path;
  ack_timeout_ = alternate_->ack_timeout;
  return {};
}

void Connection::talk_through(const Messenger& messenger, const Address& peer) {
  messenger_ = &messenger;
  repeater_.use(messenger);
  peer_ = peer;
}

}  // namespace uhca::mad::cm
