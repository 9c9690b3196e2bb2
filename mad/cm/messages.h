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

template <unsigned Byte>
struct ReqPath {
  using LocalLid = At<Byte, 0, 16>;
  using RemoteLid = At<Byte + 2, 0, 16>;
  using LocalGid = BytesAt<Byte + 4, 16>;
  using RemoteGid = BytesAt<Byte + 20, 16>;
  using FlowLabel = At<Byte + 36, 0, 20>;
  using Rate = At<Byte + 39, 2, 6>;
  using TrafficClass = At<Byte + 40, 0, 8>;
  using HopLimit = At<Byte + 41, 0, 8>;
  using Sl = At<Byte + 42, 0, 4>;
  using SubnetLocal = At<Byte + 42, 4, 1>;
  using AckTimeout = At<Byte + 43, 0, 5>;
};

// The base has the primary path.
struct Req : ReqPath<52> {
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
  using Alternate = ReqPath<96>;  // Its local LID is zero if there is none.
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
  kInvalidAlternateGid = 18,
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
  using Failover = At<26, 5, 2>;  // 0: the alternate path is accepted; 1: it is not
  using FlowControl = At<26, 7, 1>;
  using RnrRetry = At<27, 0, 3>;
  using Srq = At<27, 3, 1>;
  using CaGuid = At<28, 0, 64>;
  using PrivateData = BytesAt<36, 196>;
};

struct Dreq {
  using RemoteQpn = At<8, 0, 24>;
};

// "Load alternate path", and the response to it.
struct Lap {
  using RemoteQpn = At<12, 0, 24>;
  using RemoteResponseTimeout = At<15, 0, 5>;
  using LocalLid = At<20, 0, 16>;
  using RemoteLid = At<22, 0, 16>;
  using LocalGid = BytesAt<24, 16>;
  using RemoteGid = BytesAt<40, 16>;
  using FlowLabel = At<56, 0, 20>;
  using TrafficClass = At<59, 0, 8>;
  using HopLimit = At<60, 0, 8>;
  using Rate = At<61, 2, 6>;
  using Sl = At<62, 0, 4>;
  using SubnetLocal = At<62, 4, 1>;
  using AckTimeout = At<63, 0, 5>;
};

enum class AlternateStatus : u8 { kLoaded = 0, kRejected = 3 };

struct Apr {
  using Status = At<9, 0, 8>;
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
