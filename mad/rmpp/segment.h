// The reliable multi-packet protocol's header, and the MADs that only steer a transfer.
#pragma once

#include <algorithm>

#include "ib/mad.h"

namespace uhca::mad {

// The longest message, sent or received. An SA's table of 49,151 nodes has 6 MiB.
inline constexpr size_t kMaxMessageBytes = size_t{48} << 20;

struct RmppHeader {
  static constexpr size_t kEnd = 36;
  static constexpr size_t kPayloadBytes = ib::kMadBytes - kEnd;  // the class's header and the data

  using Version = Field<192, 8>;
  using Type = Field<200, 8>;
  using ResponseTime = Field<208, 5>;
  using Last = Field<213, 1>;
  using First = Field<214, 1>;
  using Active = Field<215, 1>;
  using Status = Field<216, 8>;
  using Segment = Field<224, 32>;
  using PayloadLength = Field<256, 32>;  // in data
  using WindowLast = Field<256, 32>;     // in an acknowledgement
};

enum class RmppType : u8 { kData = 1, kAck = 2, kStop = 3, kAbort = 4 };

enum class RmppStatus : u8 {
  kNormal = 0,
  kNoResources = 1,
  kBadLength = 119,
  kBadFirstSegment = 120,
  kBadType = 121,
  kWindowTooSmall = 122,
  kSegmentTooBig = 123,
  kBadStatus = 124,
  kBadVersion = 125,
  kTooManyRetries = 126,
};

// The bytes that every segment repeats, or zero if the class does not use RMPP.
constexpr size_t rmpp_header_bytes(u32 management_class) {
  switch (management_class) {
    case UMAD_CLASS_SUBN_ADM:
      return 56;
    case UMAD_CLASS_DEVICE_MGMT:
    case UMAD_CLASS_DEVICE_ADM:
    case UMAD_CLASS_BIS:
      return 64;
    default:
      return ib::class_has_oui(management_class) ? 40 : 0;
  }
}

constexpr size_t rmpp_header_bytes(ConstBytes mad) {
  return rmpp_header_bytes(ib::MadHeader::Class::get(mad));
}

constexpr bool rmpp_is_active(ConstBytes mad) {
  return rmpp_header_bytes(mad) != 0 && RmppHeader::Active::get(mad) != 0;
}

// A MAD with the headers of `model`, which must be whole, and a fresh RMPP header.
constexpr ib::MadBuffer rmpp_mad(ConstBytes model, RmppType type, RmppStatus status) {
  ib::MadBuffer mad{};
  std::ranges::copy(model.first(rmpp_header_bytes(model)), mad.begin());
  std::fill(&mad[ib::MadHeader::kBytes], &mad[RmppHeader::kEnd], 0);
  RmppHeader::Version::set(mad, UMAD_RMPP_VERSION);
  RmppHeader::Type::set(mad, type);
  RmppHeader::ResponseTime::set(mad, RmppHeader::ResponseTime::kMax);  // none is given
  RmppHeader::Active::set(mad, true);
  RmppHeader::Status::set(mad, status);
  return mad;
}

// The same, for the opposite direction, which the method's response bit marks.
constexpr ib::MadBuffer rmpp_reply(ConstBytes to, RmppType type, RmppStatus status) {
  ib::MadBuffer mad = rmpp_mad(to, type, status);
  ib::MadHeader::Method::set(mad, ib::MadHeader::Method::get(to) ^ UMAD_METHOD_RESP_MASK);
  return mad;
}

}  // namespace uhca::mad
