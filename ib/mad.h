// Management datagrams as they are on the wire. The numbers of classes, methods and attributes are
// libibumad's.
#pragma once

#include <infiniband/umad_sm.h>
#include <infiniband/umad_types.h>

#include <array>

#include "base/field.h"

namespace uhca::ib {

inline constexpr size_t kMadBytes = 256;
using MadBuffer = std::array<u8, kMadBytes>;

inline constexpr QpNumber kSmiQp{0};
inline constexpr QpNumber kGsiQp{1};
inline constexpr u32 kGsiQkey = UMAD_QKEY;

struct MadHeader {
  static constexpr size_t kBytes = 24;
  using BaseVersion = Field<0, 8>;
  using Class = Field<8, 8>;
  using ClassVersion = Field<16, 8>;
  using Method = Field<24, 8>;
  using Status = Field<32, 16>;
  using TransactionId = Field<64, 64>;
  using AgentId = Field<64, 32>;  // by Linux's convention, the high half of the transaction id
  using Attribute = Field<128, 16>;
  using Modifier = Field<160, 32>;
};

struct Smp {
  using Returning = Field<32, 1>;  // directed route only, as are the hop fields and the paths
  using HopPointer = Field<48, 8>;
  using HopCount = Field<56, 8>;
  using Mkey = Field<192, 64>;
  using DrSlid = Field<256, 16>;
  using DrDlid = Field<272, 16>;
  using Data = Section<512, 512>;
  using InitialPath = Section<1024, 512>;
  using ReturnPath = Section<1536, 512>;
};

// The classes from 0x30 to 0x4f.
struct VendorMad {
  using Oui = Field<296, 24>;
};

struct ClassPortInfo {
  using BaseVersion = Field<0, 8>;
  using ClassVersion = Field<8, 8>;
  using CapabilityMask = Field<16, 16>;
  using ResponseTime = Field<59, 5>;
};

constexpr bool is_smp_class(u32 management_class) {
  return management_class == UMAD_CLASS_SUBN_LID_ROUTED ||
         management_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
}

constexpr bool class_has_oui(u32 management_class) {
  return management_class >= UMAD_CLASS_VENDOR_RANGE2_START &&
         management_class <= UMAD_CLASS_VENDOR_RANGE2_END;
}

constexpr bool is_directed(ConstBytes mad) {
  return MadHeader::Class::get(mad) == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
}

constexpr bool is_get_or_set(ConstBytes mad) {
  const u32 method = MadHeader::Method::get(mad);
  return method == UMAD_METHOD_GET || method == UMAD_METHOD_SET;
}

constexpr bool is_response(ConstBytes mad) {
  const u32 method = MadHeader::Method::get(mad);
  // Baseboard management marks its responses in the modifier.
  return (method & UMAD_METHOD_RESP_MASK) != 0 || method == UMAD_METHOD_TRAP_REPRESS ||
         (MadHeader::Class::get(mad) == UMAD_CLASS_BM && (MadHeader::Modifier::get(mad) & 1) != 0);
}

// Whether a MAD is for a node's own agents, which firmware runs, rather than for software.
constexpr bool is_for_firmware(ConstBytes mad) {
  const u32 management_class = MadHeader::Class::get(mad);
  if (!is_smp_class(management_class)) {
    return management_class == UMAD_CLASS_PERF_MGMT && is_get_or_set(mad);
  }
  return MadHeader::Attribute::get(mad) != UMAD_SM_ATTR_SM_INFO &&
         (is_get_or_set(mad) || MadHeader::Method::get(mad) == UMAD_METHOD_TRAP_REPRESS);
}

// Fills in the header of a zeroed MAD.
constexpr void start_mad(Bytes mad, u8 management_class, u8 class_version, u8 method, u16 attribute,
                         u64 transaction_id) {
  MadHeader::BaseVersion::set(mad, UMAD_BASE_VERSION);
  MadHeader::Class::set(mad, management_class);
  MadHeader::ClassVersion::set(mad, class_version);
  MadHeader::Method::set(mad, method);
  MadHeader::Attribute::set(mad, attribute);
  MadHeader::TransactionId::set(mad, transaction_id);
}

// Fills in a zeroed MAD as a LID-routed Get of one attribute.
constexpr void make_smp_get(Bytes mad, u16 attribute, u32 modifier = 0) {
  start_mad(mad, UMAD_CLASS_SUBN_LID_ROUTED, 1, UMAD_METHOD_GET, attribute, 0);
  MadHeader::Modifier::set(mad, modifier);
}

// Turns a Get or a Set into its response.
constexpr void make_response(Bytes mad, u16 status) {
  MadHeader::Method::set(mad, UMAD_METHOD_GET_RESP);
  MadHeader::Status::set(mad, status);
  if (is_directed(mad)) Smp::Returning::set(mad, true);
}

}  // namespace uhca::ib
