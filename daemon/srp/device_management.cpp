#include "daemon/srp/device_management.h"

#include <fmt/core.h>

#include "daemon/srp/task.h"
#include "ib/mad.h"

namespace uhca::daemon::srp {
namespace {

enum DeviceAttribute : u16 { kUnitInfo = 0x10, kControllerProfile = 0x11, kServiceEntries = 0x12 };

using AttributeData = Section<512>;

struct UnitInfo {
  using ChangeId = Field<0, 16>;
  using Slots = Field<16, 8>;
  using Controllers = Section<32, 1024>;  // Each slot has four bits.
};

struct ControllerProfile {
  using Guid = Field<0, 64>;
  using Vendor = Field<64, 24>;
  using Device = Field<96, 32>;
  using SubsystemVendor = Field<160, 24>;
  using IoClass = Field<224, 16>;
  using IoSubclass = Field<240, 16>;
  using Protocol = Field<256, 16>;
  using ProtocolVersion = Field<272, 16>;
  using SendDepth = Field<320, 16>;
  using ReadDepth = Field<344, 8>;
  using SendSize = Field<352, 32>;
  using RdmaSize = Field<384, 32>;
  using Operations = Field<416, 8>;
  using ServiceEntries = Field<432, 8>;
  using Name = Section<512, 504>;  // A zero byte follows.
};

struct ServiceEntry {
  using Name = Section<0, 320>;
  using Id = Field<320, 64>;
};

void describe_unit(const UnitDescription& unit, Bytes data) {
  constexpr u8 kPresent = 0x1;
  constexpr u8 kNoSlot = 0xf;
  const auto state = [&](size_t index) {
    return index < unit.controllers.size() ? kPresent : kNoSlot;
  };
  UnitInfo::ChangeId::set(data, 1);
  UnitInfo::Slots::set(data, unit.controllers.size());
  const Bytes list = UnitInfo::Controllers::of(data);
  for (size_t i = 0; i < list.size(); ++i) list[i] = state(2 * i) << 4 | state(2 * i + 1);
}

// Cuts a name that is too long between two of its UTF-8 characters.
std::string_view fitting(std::string_view name, size_t room) {
  while (room > 0 && room < name.size() && (name[room] & 0xc0) == 0x80) --room;
  return name.substr(0, room);
}

void describe_controller(const UnitDescription& unit, u32 slot, Bytes data) {
  using P = ControllerProfile;
  P::Guid::set(data, unit.controller_guid(slot));
  P::Vendor::set(data, unit.vendor);
  P::Device::set(data, unit.device);
  P::SubsystemVendor::set(data, unit.vendor);
  // These four numbers stand for SRP, in its revision 16a.
  P::IoClass::set(data, 0x0100);
  P::IoSubclass::set(data, 0x609e);
  P::Protocol::set(data, 0x0108);
  P::ProtocolVersion::set(data, 1);
  P::SendDepth::set(data, kCredits);
  P::ReadDepth::set(data, kReadDepth);
  P::SendSize::set(data, kLongestRequest);
  P::RdmaSize::set(data, kWorkspaceBytes);
  P::Operations::set(data, 0x2b);  // SENDs go both ways, and only the controller starts RDMA.
  P::ServiceEntries::set(data, 1);
  P::Name::set(data, fitting(unit.controllers[slot - 1], P::Name::kWidth / 8));
}

// Returns the response's status.
u16 get_attribute(const UnitDescription& unit, u32 attribute, u32 modifier, Bytes data) {
  const auto is_slot = [&](u32 slot) { return slot >= 1 && slot <= unit.controllers.size(); };
  switch (attribute) {
    case UMAD_ATTR_CLASS_PORT_INFO:
      ib::ClassPortInfo::BaseVersion::set(data, UMAD_BASE_VERSION);
      ib::ClassPortInfo::ClassVersion::set(data, kDeviceManagementVersion);
      ib::ClassPortInfo::ResponseTime::set(data, 20);  // This is 4.3 s.
      return UMAD_STATUS_SUCCESS;
    case kUnitInfo:
      describe_unit(unit, data);
      return UMAD_STATUS_SUCCESS;
    case kControllerProfile:
      if (!is_slot(modifier)) return UMAD_STATUS_INVALID_ATTR_VALUE;
      describe_controller(unit, modifier, data);
      return UMAD_STATUS_SUCCESS;
    case kServiceEntries:
      // The modifier has the slot, the last entry and the first. A controller has only entry 0.
      if (!is_slot(modifier >> 16) || (modifier & 0xffff) != 0)
        return UMAD_STATUS_INVALID_ATTR_VALUE;
      ServiceEntry::Name::set(data, fmt::format("SRP.T10:{:016x}", raw(unit.node_guid)));
      ServiceEntry::Id::set(data, unit.controller_guid(modifier >> 16));
      return UMAD_STATUS_SUCCESS;
    default:
      return UMAD_STATUS_ATTR_NOT_SUPPORTED;
  }
}

}  // namespace

// A first byte of 2 marks both a GUID and a service ID as locally assigned.
u64 UnitDescription::controller_guid(size_t slot) const {
  return u64{2} << 56 | u64{slot} << 48 | (raw(node_guid) << 16 >> 16);
}

// The first half is the extension that the service's name gives.
PortId UnitDescription::target_port(size_t slot) const {
  PortId id;
  store_be<u64>(id.data(), raw(node_guid));
  store_be<u64>(&id[8], controller_guid(slot));
  return id;
}

void answer_device_management(const UnitDescription& unit, Bytes mad) {
  using Header = ib::MadHeader;
  std::ranges::fill(mad.subspan(Header::kBytes), 0);
  u16 status = UMAD_STATUS_METHOD_NOT_SUPPORTED;
  if (Header::ClassVersion::get(mad) != kDeviceManagementVersion) {
    status = UMAD_STATUS_BAD_VERSION;
  } else if (Header::Method::get(mad) == UMAD_METHOD_SET) {
    status = UMAD_STATUS_ATTR_NOT_SUPPORTED;
  } else if (Header::Method::get(mad) == UMAD_METHOD_GET) {
    status = get_attribute(unit, Header::Attribute::get(mad), Header::Modifier::get(mad),
                           AttributeData::of(mad));
  }
  ib::make_response(mad, status);
}

}  // namespace uhca::daemon::srp
