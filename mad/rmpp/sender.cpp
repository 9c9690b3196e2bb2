#include "mad/rmpp/sender.h"

namespace uhca::mad {
namespace {

// However wide a window the receiver opens, the send queue gets no more than this at a time.
constexpr u32 kMostSegmentsInFlight = 1024;

}  // namespace

RmppSender::RmppSender(ConstBytes message)
    : message_(message),
      data_(message.subspan(rmpp_header_bytes(message))),
      segment_bytes_(ib::kMadBytes - rmpp_header_bytes(message)),
      segments_(std::max<size_t>(1, (data_.size() + segment_bytes_ - 1) / segment_bytes_)) {}

std::optional<ib::MadBuffer> RmppSender::next() {
  if (sent_ >= std::min({segments_, window_last_, acknowledged_ + kMostSegmentsInFlight})) {
    return std::nullopt;
  }
  ib::MadBuffer mad = rmpp_mad(message_, RmppType::kData, RmppStatus::kNormal);
  const ConstBytes rest = data_.subspan(sent_ * segment_bytes_);
  std::ranges::copy(rest.first(std::min(rest.size(), segment_bytes_)), mad.end() - segment_bytes_);
  highest_sent_ = std::max(highest_sent_, ++sent_);

  // The lengths count the class's header once for each segment.
  const size_t padding = segments_ * segment_bytes_ - data_.size();
  RmppHeader::Segment::set(mad, sent_);
  if (sent_ == 1) {
    RmppHeader::First::set(mad, true);
    RmppHeader::PayloadLength::set(mad, segments_ * RmppHeader::kPayloadBytes - padding);
  }
  if (sent_ == segments_) {
    RmppHeader::Last::set(mad, true);
    RmppHeader::PayloadLength::set(mad, RmppHeader::kPayloadBytes - padding);
  }
  return mad;
}

RmppStatus RmppSender::acknowledge(ConstBytes ack) {
  const u32 segment = RmppHeader::Segment::get(ack);
  const u32 window_last = RmppHeader::WindowLast::get(ack);
  if (RmppHeader::Status::get(ack) != 0) return RmppStatus::kBadStatus;
  if (window_last < segment) return RmppStatus::kWindowTooSmall;
  if (segment > highest_sent_) return RmppStatus::kSegmentTooBig;
  // An old acknowledgement takes nothing back.
  acknowledged_ = std::max(acknowledged_, segment);
  window_last_ = std::max(window_last_, window_last);
  sent_ = std::max(sent_, acknowledged_);
  return RmppStatus::kNormal;
}

}  // namespace uhca::mad
