// The sending side of one RMPP transfer. It has no clock and does no I/O.
#pragma once

#include <optional>

#include "mad/rmpp/segment.h"

namespace uhca::mad {

class RmppSender {
 public:
  // `message` has at least its class's headers, and outlives the sender.
  explicit RmppSender(ConstBytes message);

  // The next segment that the window allows.
  std::optional<ib::MadBuffer> next();
  void rewind() { sent_ = acknowledged_; }

  // Anything but kNormal is the reason to abort.
  RmppStatus acknowledge(ConstBytes ack);

  u32 acknowledged() const { return acknowledged_; }
  bool done() const { return acknowledged_ == segments_; }

 private:
  ConstBytes message_;
  ConstBytes data_;
  size_t segment_bytes_;  // of data
  u32 segments_;
  u32 sent_ = 0;
  u32 highest_sent_ = 0;
  u32 acknowledged_ = 0;
  u32 window_last_ = 1;
};

}  // namespace uhca::mad
