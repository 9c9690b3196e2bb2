// The connection manager's messages. Offsets count from the end of the MAD header.
#pragma once

#include "base/field.h"
#include "ib/mad.h"

namespace uhca::mad::cm {

inline constexpr u8 kClassVersion = 2;

template <unsigned Byte, unsigned Bit, unsigned Width>
using At = Field<(ib::MadHeader::kBytes + Byte) * 8 + Bit, Width>;
template <unsigned Byte, unsigned Length>
using BytesAt = Section<(ib::MadHeader::kBytes + Byte) * 8, Length * 8>;

// "Local" is the sender's throughout. A REQ has only the first, as has SIDR, for its request.
using LocalId = At<0, 0, 32>;
using RemoteId = At<4, 0, 32>;

struct Req {
  using VendorId = At<5, 0, 24>;
  using ServiceId = At<8, 0, 64>;
  using CaGuid = At<16, 0, 64>;
  using Qpn = At<32, 0, 24>;
  using ResponderResources = At<35, 0, 8>;
  using InitiatorDepth = At<39, 0, 8>;
  using RemoteResponseTimeout = At<43, 0, 5>;
  using ServiceType = At<43, 5, 2>;
  using FlowControl = At<43, 7, 1>;
  using StartingPsn = At<44, 0, 24>;
  using LocalResponseTimeout = At<47, 0, 5>;
  using RetryCount = At<47, 5, 3>;
  using Pkey = At<48, 0, 16>;
  using Mtu = At<50, 0, 4>;
  using RnrRetry = At<50, 5, 3>;
  using MaxCmRetries = At<51, 0, 4>;
  using Srq = At<51, 4, 1>;
  using ExtendedServiceType = At<51, 5, 3>;
  using LocalLid = At<52, 0, 16>;
  using RemoteLid = At<54, 0, 16>;
  using LocalGid = BytesAt<56, 16>;
  using RemoteGid = BytesAt<72, 16>;
  using FlowLabel = At<88, 0, 20>;
  using Rate = At<91, 2, 6>;
  using TrafficClass = At<92, 0, 8>;
  using HopLimit = At<93, 0, 8>;
  using Sl = At<94, 0, 4>;
  using SubnetLocal = At<94, 4, 1>;
  using AckTimeout = At<95, 0, 5>;
  using PrivateData = BytesAt<140, 92>;
};

// Which message an MRA or a REJ is about.
enum class Subject : u8 { kReq = 0, kRep = 1, kOther = 2 };

struct Mra {
  using Subject = At<8, 0, 2>;
  using ServiceTimeout = At<9, 0, 5>;
};

enum class Reason : u16 {
  kTimeout = 4,
  kInvalidCommId = 6,
  kInvalidServiceId = 8,
  kInvalidServiceType = 9,
  kStaleConnection = 10,
  kInvalidGid = 12,
  kInvalidMtu = 26,
  kConsumer = 28,
  kVendorOption = 35,
};

struct Rej {
  using Subject = At<8, 0, 2>;
  using InfoLength = At<9, 0, 7>;
  using Reason = At<10, 0, 16>;
  using CaGuid = At<12, 0, 64>;  // the additional information of Reason::kTimeout
  using PrivateData = BytesAt<84, 148>;
};

struct Rep {
  using Qpn = At<12, 0, 24>;
  using VendorIdHigh = At<15, 0, 8>;
  using XrcQpn = At<16, 0, 24>;
  using VendorIdMiddle = At<19, 0, 8>;
  using StartingPsn = At<20, 0, 24>;
  using VendorIdLow = At<23, 0, 8>;
  using ResponderResources = At<24, 0, 8>;
  using InitiatorDepth = At<25, 0, 8>;
  using TargetAckDelay = At<26, 0, 5>;
  using Failover = At<26, 5, 2>;  // 1: not supported
  using FlowControl = At<26, 7, 1>;
  using RnrRetry = At<27, 0, 3>;
  using Srq = At<27, 3, 1>;
  using CaGuid = At<28, 0, 64>;
  using PrivateData = BytesAt<36, 196>;
};

struct Dreq {
  using RemoteQpn = At<8, 0, 24>;
};

struct SidrReq {
  using Pkey = At<4, 0, 16>;
  using ServiceId = At<8, 0, 64>;
  using PrivateData = BytesAt<16, 216>;
};

enum class SidrStatus : u8 { kValid = 0, kNoService = 1, kRejected = 2 };

struct SidrRep {
  using Status = At<4, 0, 8>;
  using Qpn = At<8, 0, 24>;
  using ServiceId = At<12, 0, 64>;
  using Qkey = At<20, 0, 32>;
  using PrivateData = BytesAt<96, 136>;
};

}  // namespace uhca::mad::cm
