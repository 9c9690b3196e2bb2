// The receiving side of one RMPP transfer. It has no clock and does no I/O.
#pragma once

#include <optional>
#include <vector>

#include "mad/rmpp/segment.h"

namespace uhca::mad {

class RmppReceiver {
 public:
  enum class Progress : u8 { kNone, kAdvanced, kComplete, kFailed };
  struct Step {
    Progress progress = Progress::kNone;
    std::optional<ib::MadBuffer> reply;
  };

  // Takes a whole data MAD. After kComplete it only acknowledges duplicates.
  Step take(ConstBytes segment);

  // The first segment's headers, then the data of all.
  std::vector<u8> release() { return std::move(message_); }

 private:
  ib::MadBuffer acknowledgement(ConstBytes segment) const;

  std::vector<u8> message_;
  u32 received_ = 0;
  u32 window_last_ = 1;
  bool complete_ = false;
};

}  // namespace uhca::mad
