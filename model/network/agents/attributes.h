// The attributes that a node's subnet management, performance and vendor agents serve.
#pragma once

#include "ib/mad.h"
#include "model/network/switching/subnet.h"

namespace uhca::model {

// A Get or a Set that has passed its key checks.
struct AttributeRequest {
  Subnet& subnet;
  PortId entry;  // The request came in by this port.
  u32 modifier = 0;
  bool set = false;
  ConstBytes in;
  Bytes out;  // It starts as zeros, and gets the attribute's value after any change.

  Node& node() const { return subnet[entry.node]; }
};

// The values are those of a MAD's status.
enum class MadStatus : u16 {
  kOk = UMAD_STATUS_SUCCESS,
  kBadVersion = UMAD_STATUS_BAD_VERSION,
  kBadMethod = UMAD_STATUS_METHOD_NOT_SUPPORTED,
  kUnsupported = UMAD_STATUS_ATTR_NOT_SUPPORTED,
  kInvalid = UMAD_STATUS_INVALID_ATTR_VALUE,
};

inline bool has_known_version(ConstBytes mad) {
  return ib::MadHeader::BaseVersion::get(mad) == 1 && ib::MadHeader::ClassVersion::get(mad) == 1;
}

inline void count_violation(u16& counter) {
  if (counter != 0xffff) ++counter;
}

// Fills in the start of a ClassPortInfo.
inline void describe_class(Bytes out, u16 capabilities) {
  ib::ClassPortInfo::BaseVersion::set(out, 1);
  ib::ClassPortInfo::ClassVersion::set(out, 1);
  ib::ClassPortInfo::CapabilityMask::set(out, capabilities);
  ib::ClassPortInfo::ResponseTime::set(out, 18);
}

MadStatus serve_subnet_attribute(u16 attribute, const AttributeRequest& request);
MadStatus serve_performance_attribute(u16 attribute, const AttributeRequest& request);
MadStatus serve_vendor_attribute(u16 attribute, const AttributeRequest& request);
// Serves ib::kRegisterAttribute or ib::kConfigSpaceSmpAttribute.
MadStatus serve_vendor_smp(u16 attribute, const AttributeRequest& request);

MadStatus serve_config_space(const AttributeRequest& request);
MadStatus serve_port_info(const AttributeRequest& request);
MadStatus serve_mellanox_port_info(const AttributeRequest& request);

}  // namespace uhca::model
