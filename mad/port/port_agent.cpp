#include "mad/port/port_agent.h"

#include "mad/port/dispatcher.h"

namespace uhca::mad {
namespace {

using ib::MadHeader;

constexpr Duration kAckTimeout = 2s;
constexpr Duration kTransferTimeout = 40s;  // without a new segment
constexpr Duration kLinger = 10s;           // a finished transfer still acknowledges duplicates
constexpr size_t kMostTransfers = 65'536;
constexpr size_t kMostSends = 65'536;

u64 transaction_of(const Message& message) { return MadHeader::TransactionId::get(message.bytes); }

// The virtual ports of one adapter share a LID.
bool same_port(const Address& a, const Address& b) {
  return a.global && b.global ? a.global->gid == b.global->gid : a.lid == b.lid;
}

}  // namespace

PortAgent::~PortAgent() { dispatcher_.unregister(id_); }

Result<SendId> PortAgent::send(Message message, Patience patience, Completion done) {
  const size_t size = message.bytes.size();
  const bool segmented = registration_.rmpp == Rmpp::kManaged && rmpp_is_active(message.bytes);
  const size_t least = segmented ? rmpp_header_bytes(message.bytes) : MadHeader::kBytes;
  const size_t most = segmented ? kMaxMessageBytes : ib::kMadBytes;
  if (size < least || size > most) {
    return fail(EINVAL, "this MAD has from {} to {} bytes, not {}", least, most, size);
  }
  if (ib::is_smp_class(MadHeader::Class::get(message.bytes)) != (registration_.qp == ib::kSmiQp)) {
    return fail(EINVAL, "QP0 carries subnet management packets, and QP1 all other MADs");
  }
  if (sends_.size() >= kMostSends)
    return fail(ENOMEM, "the agent has {} MADs under way", kMostSends);

  const SendId id{++last_send_};
  Send fresh{id, std::move(message), patience, patience.retries, std::move(done)};
  if (segmented) fresh.rmpp.emplace(fresh.message.bytes);
  TRY(transmit(fresh));
  if (!segmented && !fresh.awaits_response() && !fresh.done) return id;

  Send& send = sends_.emplace(id, std::move(fresh)).first->second;
  by_transaction_.emplace(transaction_of(send.message), &send);
  start_timer(send);
  return id;
}

Result<> PortAgent::transmit(Send& send) {
  if (!send.rmpp)
    return dispatcher_.transmit(registration_.qp, send.message.address, send.message.bytes);
  while (const auto segment = send.rmpp->next()) {
    TRY(dispatcher_.transmit(registration_.qp, send.message.address, *segment));
  }
  return {};
}

// The peer's time-out mends the loss of one of these.
void PortAgent::transmit_control(const Address& to, const ib::MadBuffer& mad) {
  static_cast<void>(dispatcher_.transmit(registration_.qp, to, mad));
}

void PortAgent::start_timer(Send& send) {
  Duration wait = send.patience.timeout;
  if (send.transferring() && (!send.awaits_response() || wait > kAckTimeout)) wait = kAckTimeout;
  send.timer = loop_.after(wait, [this, &send] { time_out(send); });
}

void PortAgent::time_out(Send& send) {
  if (!send.transferring() && !send.awaits_response()) return finish(send, Message{});
  if (send.retries_left == 0) {
    if (send.transferring()) {
      transmit_control(send.message.address,
                       rmpp_mad(send.message.bytes, RmppType::kAbort, RmppStatus::kTooManyRetries));
    }
    return finish(send,
                  fail(ETIMEDOUT, "LID {} did not answer a MAD of class {:#x}",
                       raw(send.message.address.lid), MadHeader::Class::get(send.message.bytes)));
  }
  --send.retries_left;
  if (send.rmpp) send.rmpp->rewind();
  if (auto sent = transmit(send); !sent) return finish(send, Failure(std::move(sent).error()));
  start_timer(send);
}

void PortAgent::finish(Send& send, Result<Message> outcome) {
  const Completion done = std::move(send.done);
  cancel(send.id);
  if (done) done(std::move(outcome));
}

void PortAgent::cancel(SendId id) {
  const auto found = sends_.find(id);
  if (found == sends_.end()) return;
  auto entry = by_transaction_.lower_bound(transaction_of(found->second.message));
  while (entry->second != &found->second) ++entry;
  by_transaction_.erase(entry);
  sends_.erase(found);
}

void PortAgent::set_timeout(SendId id, Duration timeout) {
  const auto found = sends_.find(id);
  if (found == sends_.end()) return;
  found->second.patience.timeout = timeout;
  start_timer(found->second);
}

// Requesters choose transaction ids, so those of our responses are unique only for each port.
PortAgent::Send* PortAgent::find_send(const Message& reply) {
  const auto [first, last] = by_transaction_.equal_range(transaction_of(reply));
  for (auto entry = first; entry != last; ++entry) {
    const Message& sent = entry->second->message;
    const bool we_asked = !ib::is_response(sent.bytes);
    if (MadHeader::Class::get(sent.bytes) == MadHeader::Class::get(reply.bytes) &&
        we_asked == ib::is_response(reply.bytes) &&
        (we_asked || same_port(sent.address, reply.address))) {
      return entry->second;
    }
  }
  return nullptr;
}

void PortAgent::receive(Message message) {
  if (registration_.rmpp == Rmpp::kManaged && rmpp_is_active(message.bytes)) {
    return receive_rmpp(std::move(message));
  }
  deliver(std::move(message));
}

void PortAgent::deliver(Message message) {
  if (ib::is_response(message.bytes)) {
    Send* request = find_send(message);
    if (request != nullptr && request->awaits_response())
      return finish(*request, std::move(message));
    // A response that nobody awaits is late, unless it is a further segment for the agent to join.
    if (!rmpp_is_active(message.bytes) || registration_.rmpp == Rmpp::kManaged) return;
  }
  if (const Receiver receiver = receiver_) receiver(std::move(message));
}

PortAgent::TransferKey PortAgent::key_of(const Message& message) {
  return {transaction_of(message), MadHeader::Class::get(message.bytes),
          MadHeader::Method::get(message.bytes), message.address.lid, message.address.qp};
}

void PortAgent::receive_rmpp(Message message) {
  const auto type = static_cast<RmppType>(RmppHeader::Type::get(message.bytes));
  const bool known_version = RmppHeader::Version::get(message.bytes) == UMAD_RMPP_VERSION;
  if (known_version && type == RmppType::kData) return receive_segment(std::move(message));

  Send* send = find_send(message);
  if (known_version && type == RmppType::kAck) {
    if (send == nullptr || !send->rmpp) return;
    // The receiver repeats its last acknowledgement until it hears that the direction has turned.
    return send->transferring() ? receive_ack(*send, message) : turn_direction(message);
  }
  if (send != nullptr && !send->transferring()) send = nullptr;
  if (type != RmppType::kStop && type != RmppType::kAbort) {
    const RmppStatus status = known_version ? RmppStatus::kBadType : RmppStatus::kBadVersion;
    transmit_control(message.address, rmpp_reply(message.bytes, RmppType::kAbort, status));
  }
  transfers_.erase(key_of(message));
  if (send == nullptr) return;
  finish(*send, fail(ECONNABORTED, "LID {} ended an RMPP transfer with status {}",
                     raw(message.address.lid), RmppHeader::Status::get(message.bytes)));
}

void PortAgent::receive_ack(Send& send, const Message& ack) {
  const u32 before = send.rmpp->acknowledged();
  if (const RmppStatus status = send.rmpp->acknowledge(ack.bytes); status != RmppStatus::kNormal) {
    transmit_control(ack.address, rmpp_reply(ack.bytes, RmppType::kAbort, status));
    return finish(send,
                  fail(EPROTO, "LID {} sent a bad RMPP acknowledgement", raw(ack.address.lid)));
  }
  if (auto sent = transmit(send); !sent) return finish(send, Failure(std::move(sent).error()));
  if (send.rmpp->acknowledged() == before) return;

  send.retries_left = send.patience.retries;
  if (send.rmpp->done()) {
    if (!send.awaits_response() || ib::is_response(send.message.bytes)) {
      return finish(send, Message{});
    }
    turn_direction(ack);
  }
  start_timer(send);
}

// In a two-sided transfer, acknowledging the last acknowledgement turns the direction round.
void PortAgent::turn_direction(const Message& last_ack) {
  ib::MadBuffer turn = rmpp_reply(last_ack.bytes, RmppType::kAck, RmppStatus::kNormal);
  RmppHeader::WindowLast::set(turn, 1);
  transmit_control(last_ack.address, turn);
}

void PortAgent::receive_segment(Message message) {
  const TransferKey key = key_of(message);
  if (transfers_.size() >= kMostTransfers && !transfers_.contains(key)) {
    return transmit_control(message.address,
                            rmpp_reply(message.bytes, RmppType::kStop, RmppStatus::kNoResources));
  }
  const auto [entry, added] = transfers_.try_emplace(key);
  Transfer& transfer = entry->second;
  const auto [progress, reply] = transfer.receiver.take(message.bytes);
  if (reply) transmit_control(message.address, *reply);

  using enum RmppReceiver::Progress;
  if (progress == kFailed || (progress == kNone && added)) transfers_.erase(entry);
  if (progress == kFailed || progress == kNone) return;
  transfer.expiry = loop_.after(progress == kComplete ? kLinger : kTransferTimeout,
                                [this, key] { transfers_.erase(key); });
  if (progress == kComplete) {
    message.bytes = transfer.receiver.release();
    return deliver(std::move(message));
  }
  // A long response must not time its own request out.
  if (Send* request = ib::is_response(message.bytes) ? find_send(message) : nullptr) {
    if (!request->transferring()) start_timer(*request);
  }
}

}  // namespace uhca::mad
