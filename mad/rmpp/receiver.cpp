#include "mad/rmpp/receiver.h"

namespace uhca::mad {
namespace {

// An eighth of QP1's receive queue, so that several transfers fit at once.
constexpr u32 kWindowSegments = 64;

}  // namespace

ib::MadBuffer RmppReceiver::acknowledgement(ConstBytes segment) const {
  ib::MadBuffer ack = rmpp_reply(segment, RmppType::kAck, RmppStatus::kNormal);
  RmppHeader::Segment::set(ack, received_);
  RmppHeader::WindowLast::set(ack, window_last_);
  return ack;
}

RmppReceiver::Step RmppReceiver::take(ConstBytes segment) {
  const auto give_up = [segment](RmppType type, RmppStatus status) {
    return Step{Progress::kFailed, rmpp_reply(segment, type, status)};
  };
  const u32 number = RmppHeader::Segment::get(segment);
  if (RmppHeader::Status::get(segment) != 0)
    return give_up(RmppType::kAbort, RmppStatus::kBadStatus);
  if (number == 0 || (number == 1) != (RmppHeader::First::get(segment) != 0)) {
    return give_up(RmppType::kAbort, RmppStatus::kBadFirstSegment);
  }
  // The sender has gone back, so an acknowledgement was lost. After a gap it will go back too.
  if (number <= received_) return {.reply = acknowledgement(segment)};
  if (complete_ || number != received_ + 1) return {};

  const size_t header = rmpp_header_bytes(segment);
  complete_ = RmppHeader::Last::get(segment) != 0;
  // As under Linux, a last segment that claims more than it can hold counts as full.
  const size_t claimed = RmppHeader::kEnd + RmppHeader::PayloadLength::get(segment);
  const size_t end = complete_ ? std::min(claimed, ib::kMadBytes) : ib::kMadBytes;
  if (end < header) return give_up(RmppType::kAbort, RmppStatus::kBadLength);
  if (message_.size() + end > kMaxMessageBytes) {
    return give_up(RmppType::kStop, RmppStatus::kNoResources);
  }
  message_.insert(message_.end(), segment.begin() + (number == 1 ? 0 : header),
                  segment.begin() + end);
  received_ = number;

  if (complete_) return {Progress::kComplete, acknowledgement(segment)};
  if (received_ < window_last_) return {Progress::kAdvanced};
  window_last_ += kWindowSegments;
  return {Progress::kAdvanced, acknowledgement(segment)};
}

}  // namespace uhca::mad
