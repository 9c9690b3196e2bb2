// The attributes that a node's subnet management and performance agents serve.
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
  kUnsupported = UMAD_STATUS_ATTR_NOT_SUPPORTED,
  kInvalid = UMAD_STATUS_INVALID_ATTR_VALUE,
};

MadStatus serve_subnet_attribute(u16 attribute, const AttributeRequest& request);
MadStatus serve_performance_attribute(u16 attribute, const AttributeRequest& request);

MadStatus serve_port_info(const AttributeRequest& request);
MadStatus serve_mellanox_port_info(const AttributeRequest& request);

}  // namespace uhca::model
