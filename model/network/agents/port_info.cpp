// PortInfo: a port's addresses and keys, its link's modes, and its state machine.
#include <algorithm>

#include "ib/field_copy.h"
#include "model/network/agents/attributes.h"

namespace uhca::model {
namespace {

using ib::PhysicalState;
using ib::PortInfo;
using ib::PortState;

constexpr u32 kResponseTime = 16;  // That is 4.096 us << 16, about a quarter of a second.
constexpr u32 kArbitrationEntries = 8;
constexpr u16 kTwoLanesHdrNdr = 0x0430;  // These are bits of CapabilityMask2.
constexpr u32 kNoExtendedSpeeds = 30;

std::optional<PortId> addressed_port(const AttributeRequest& request) {
  // The modifier's top bit only says that the manager knows of extended speeds.
  const u32 number = request.modifier & 0x7fff'ffff;
  if (number > request.node().port_count()) return std::nullopt;
  if (number == 0 && !request.node().is_switch) return request.entry;
  return PortId{request.entry.node, static_cast<u8>(number)};
}

// Returns the modes to enable. A manager writes zero for no change, and all ones for all it has.
template <class Mask>
std::optional<u8> enabled_mask(ConstBytes in, u8 current, u8 supported) {
  const u32 wanted = Mask::get(in);
  if (wanted == 0) return current;
  if (wanted == Mask::kMax) return supported;
  if ((wanted & ~supported) != 0) return std::nullopt;
  return wanted;
}

std::optional<LinkModes> wanted_modes(ConstBytes in, const Port& port) {
  const LinkModes& now = port.enabled;
  const LinkModes& most = port.supported;
  const auto widths = enabled_mask<PortInfo::WidthEnabled>(in, now.widths, most.widths);
  const auto speeds = enabled_mask<PortInfo::SpeedEnabled>(in, now.speeds, most.speeds);
  const auto extended =
      PortInfo::ExtendedSpeedEnabled::get(in) == kNoExtendedSpeeds
          ? std::optional<u8>{0}
          : enabled_mask<PortInfo::ExtendedSpeedEnabled>(in, now.extended, most.extended);
  const auto extended2 =
      enabled_mask<PortInfo::ExtendedSpeed2Enabled>(in, now.extended2, most.extended2);
  if (!widths || !speeds || !extended || !extended2) return std::nullopt;
  return LinkModes{*widths, *speeds, *extended, now.fdr10, *extended2};
}

bool may_move(PortState from, u32 to) {
  if (to == 0 || to == raw(PortState::kDown)) return true;
  if (to == raw(PortState::kArmed)) return from == PortState::kInit || from == PortState::kArmed;
  return to == raw(PortState::kActive) && from >= PortState::kArmed;
}

bool valid_link_settings(ConstBytes in, const Port& port) {
  return wanted_modes(in, port) && may_move(port.state, PortInfo::State::get(in)) &&
         PortInfo::PhysicalState::get(in) <= raw(PhysicalState::kDisabled) &&
         PortInfo::LinkDownDefaultState::get(in) <= raw(PhysicalState::kPolling) &&
         PortInfo::NeighborMtu::get(in) <= kLargestMtu &&
         PortInfo::OperationalVls::get(in) <= kEightVls;
}

bool valid_addresses(ConstBytes in) {
  return PortInfo::Lid::get(in) < ib::kUnicastLids && PortInfo::SmLid::get(in) < ib::kUnicastLids;
}

template <class Setting>
void take_unless_zero(ConstBytes in, u8& value) {
  if (Setting::get(in) != 0) value = Setting::get(in);
}

// Pairs the settings of a link that a manager reads back just as it wrote them.
void copy_link_settings(auto& port, bool is_switch, auto copy) {
  copy(PortInfo::VlHighLimit{}, port.vl_high_limit);
  copy(PortInfo::LocalPhysicalErrors{}, port.physical_error_threshold);
  copy(PortInfo::OverrunErrors{}, port.overrun_threshold);
  if (!is_switch) return;
  copy(PortInfo::VlStallCount{}, port.vl_stall_count);
  copy(PortInfo::HoqLife{}, port.hoq_life);
  copy(PortInfo::EnforceInbound{}, port.enforce_inbound);
  copy(PortInfo::EnforceOutbound{}, port.enforce_outbound);
}

void write_link(Subnet& subnet, PortId id, ConstBytes in) {
  Port& port = subnet[id];
  port.enabled = *wanted_modes(in, port);
  take_unless_zero<PortInfo::LinkDownDefaultState>(in, port.link_down_default);
  take_unless_zero<PortInfo::NeighborMtu>(in, port.neighbor_mtu);
  take_unless_zero<PortInfo::OperationalVls>(in, port.operational_vls);
  copy_link_settings(port, subnet[id.node].is_switch && id.number != 0, FromFields{in});

  const u32 physical = PortInfo::PhysicalState::get(in);
  const u32 state = PortInfo::State::get(in);
  // An enhanced port 0 has no cable to train or to disable, so it is never down.
  if (id.number == 0) {
    if (state != 0) subnet.set_state(id, std::max(static_cast<PortState>(state), PortState::kInit));
    return;
  }
  if (physical != 0) port.disabled = physical == raw(PhysicalState::kDisabled);
  if (physical != 0 || state == raw(PortState::kDown)) {
    subnet.retrain(id);
  } else if (state != 0) {
    subnet.set_state(id, static_cast<PortState>(state));
  }
}

// Pairs the settings that a manager reads back just as it wrote them.
void copy_end_settings(auto& end, auto copy) {
  copy(PortInfo::Mkey{}, end.mkey);
  copy(PortInfo::MkeyLeasePeriod{}, end.mkey_lease_seconds);
  copy(PortInfo::MkeyProtection{}, end.mkey_protection);
  copy(PortInfo::GidPrefix{}, end.gid_prefix);
  copy(PortInfo::Lid{}, end.lid);
  copy(PortInfo::SmLid{}, end.sm_lid);
  copy(PortInfo::SmSl{}, end.sm_sl);
  copy(PortInfo::SubnetTimeout{}, end.subnet_timeout);
}

void write_end(Subnet& subnet, PortId id, ConstBytes in) {
  EndPort& end = subnet.end(id);
  const EndPort before = end;
  copy_end_settings(end, FromFields{in});
  if (!subnet[id.node].is_switch || subnet[id.node].has_enhanced_port0)
    end.lmc = PortInfo::Lmc::get(in);
  // A counter can only be cleared, so that writing back an old value loses no count.
  if (PortInfo::MkeyViolations::get(in) == 0) end.mkey_violations = 0;
  if (PortInfo::PkeyViolations::get(in) == 0) end.pkey_violations = 0;
  if (PortInfo::QkeyViolations::get(in) == 0) end.qkey_violations = 0;

  subnet.port_updated(id);
  // mlx5 has no event for a new subnet manager, so the port raises that for a new LID instead.
  if (end.lid != before.lid || end.lmc != before.lmc || end.sm_lid != before.sm_lid) {
    subnet.port_event(id, PortEvent::kLidChanged);
  }
  if (end.gid_prefix != before.gid_prefix) subnet.port_event(id, PortEvent::kGuidsChanged);
  if (PortInfo::ClientReregister::get(in) != 0) subnet.port_event(id, PortEvent::kReregister);
}

void read_link(const Port& port, const TopologyPort& plan, bool is_switch, Bytes out) {
  LinkModes active = active_modes(port.rate);
  if (active.extended != 0 && plan.older_speed != 0) active.speeds = plan.older_speed;
  const u8 vl_cap = plan.vl_cap != 0 ? std::min(plan.vl_cap, kEightVls) : kEightVls;
  PortInfo::WidthEnabled::set(out, port.enabled.widths);
  PortInfo::WidthSupported::set(out, port.supported.widths);
  PortInfo::WidthActive::set(out, active.widths);
  PortInfo::SpeedEnabled::set(out, port.enabled.speeds);
  PortInfo::SpeedSupported::set(out, port.supported.speeds);
  PortInfo::SpeedActive::set(out, active.speeds);
  PortInfo::ExtendedSpeedEnabled::set(out, port.enabled.extended);
  PortInfo::ExtendedSpeedSupported::set(out, port.supported.extended);
  PortInfo::ExtendedSpeedActive::set(out, active.extended);
  PortInfo::ExtendedSpeed2Enabled::set(out, port.enabled.extended2);
  PortInfo::ExtendedSpeed2Supported::set(out, port.supported.extended2);
  PortInfo::ExtendedSpeed2Active::set(out, active.extended2);
  PortInfo::State::set(out, port.state);
  PortInfo::PhysicalState::set(out, port.physical_state());
  PortInfo::LinkDownDefaultState::set(out, port.link_down_default);
  PortInfo::NeighborMtu::set(out, port.neighbor_mtu);
  PortInfo::MtuCap::set(out, kLargestMtu);
  PortInfo::VlCap::set(out, vl_cap);
  PortInfo::OperationalVls::set(out, std::min(port.operational_vls, vl_cap));
  PortInfo::VlArbitrationHighCap::set(out, kArbitrationEntries);
  PortInfo::VlArbitrationLowCap::set(out, kArbitrationEntries);
  copy_link_settings(port, is_switch, ToFields{out});
}

void read_end(const EndPort& end, const Node& node, Bytes out) {
  const bool has_xdr = std::ranges::any_of(
      node.ports, [](const Port& port) { return port.supported.extended2 != 0; });
  copy_end_settings(end, ToFields{out});
  PortInfo::Lmc::set(out, end.lmc);
  PortInfo::CapabilityMask::set(out, end.capabilities);
  PortInfo::CapabilityMask2::set(out, kTwoLanesHdrNdr | (has_xdr ? ib::kHasXdr : 0));
  PortInfo::MkeyViolations::set(out, end.mkey_violations);
  PortInfo::PkeyViolations::set(out, end.pkey_violations);
  PortInfo::QkeyViolations::set(out, end.qkey_violations);
  PortInfo::GuidCap::set(out, node.is_switch ? 1 : kHostGids);
  PortInfo::ResponseTime::set(out, kResponseTime);
}

}  // namespace

MadStatus serve_port_info(const AttributeRequest& request) {
  const auto id = addressed_port(request);
  if (!id) return MadStatus::kInvalid;
  Subnet& subnet = request.subnet;
  const Port& port = subnet[*id];
  const bool has_link = id->number != 0 || request.node().has_enhanced_port0;
  const bool valid = !request.set || ((!has_link || valid_link_settings(request.in, port)) &&
                                      (port.end == nullptr || valid_addresses(request.in)));
  if (request.set && valid) {
    if (port.end != nullptr) write_end(subnet, *id, request.in);
    if (has_link) write_link(subnet, *id, request.in);
    subnet.port_updated(*id);
    subnet.paths_changed();
  }
  PortInfo::LocalPort::set(request.out, request.entry.number);
  read_link(port, subnet.topology()[id->node].ports[id->number], request.node().is_switch,
            request.out);
  if (port.end != nullptr) read_end(*port.end, request.node(), request.out);
  return valid ? MadStatus::kOk : MadStatus::kInvalid;
}

MadStatus serve_mellanox_port_info(const AttributeRequest& request) {
  using Info = ib::MellanoxPortInfo;
  const auto id = addressed_port(request);
  if (!id) return MadStatus::kInvalid;
  Port& port = request.subnet[*id];
  if (request.set) port.enabled.fdr10 = Info::SpeedEnabled::get(request.in) & port.supported.fdr10;
  Info::SpeedSupported::set(request.out, port.supported.fdr10);
  Info::SpeedEnabled::set(request.out, port.enabled.fdr10);
  Info::SpeedActive::set(request.out, active_modes(port.rate).fdr10);
  return MadStatus::kOk;
}

}  // namespace uhca::model
