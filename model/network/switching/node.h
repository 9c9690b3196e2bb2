// The state of a host or a switch. Tables stay empty until they are written, so that a node that
// nobody uses costs little.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/event_loop.h"
#include "ib/subnet.h"
#include "model/network/links/impairment.h"
#include "model/network/links/link_modes.h"
#include "model/network/links/remote_cable.h"
#include "model/network/switching/baseboard.h"
#include "model/network/switching/network.h"
#include "model/network/topology/topology.h"

namespace uhca::model {

inline constexpr u8 kNoRoute = 255;
inline constexpr u8 kLargestMtu = 5;
inline constexpr u8 kEightVls = 4;  // VLCap encodes eight VLs as 4.
inline constexpr u32 kMulticastLids = 1024;
inline constexpr size_t kSwitchPkeys = 32;
// An Ethernet port's limit counts a frame with its tag and its FCS. A switch takes the longest.
inline constexpr u16 kUsualFrameLimit = kUsualEthernetMtu + kFrameOverheadBytes;
inline constexpr u16 kLongestFrame = 10'000;

// Only a port with a LID has these: each of a host's ports, and a switch's port 0.
struct EndPort {
  Lid lid{};
  Lid sm_lid{};
  u8 lmc = 0;
  u8 sm_sl = 0;
  u8 subnet_timeout = 0;
  u8 mkey_protection = 0;
  u16 mkey_lease_seconds = 0;
  u16 mkey_violations = 0;
  u16 pkey_violations = 0;
  u16 qkey_violations = 0;
  u32 capabilities = 0;
  u64 mkey = 0;
  u64 gid_prefix = ib::kDefaultGidPrefix;
  std::optional<Clock::time_point> mkey_lease_end;
  std::array<Guid, kHostGids> guids{};

  bool owns(Lid dlid) const { return lid != Lid{} && raw(dlid) >> lmc == raw(lid) >> lmc; }
};

// This is what a port still has after its node has lost power.
struct Socket {
  std::optional<PortId> peer;
  bool plugged = true;
  LinkModes supported;
  std::optional<LinkRate> cable_limit;     // A bad cable carries no more than this.
  std::unique_ptr<Impairment> impairment;  // It acts on what leaves by this port.
  RemoteCable* remote = nullptr;
  RemoteCable* foreign_adapter = nullptr;  // It takes what arrives, in place of the host's card.
  u32 trainings = 0;
  u16 frame_limit = kLongestFrame;
};

struct Port : Socket {
  bool disabled = false;
  bool floods = false;  // The port is on the static manager's multicast tree.
  ib::PortState state = ib::PortState::kDown;
  LinkModes enabled;
  LinkRate rate;

  u8 neighbor_mtu = kLargestMtu;
  u8 operational_vls = kEightVls;
  bool enforce_inbound = false;
  bool enforce_outbound = false;
  // The subnet manager may set these and read them back. They do nothing, as no packet queues here.
  u8 link_down_default = 2;
  u8 vl_high_limit = 0;
  u8 vl_stall_count = 0;
  u8 hoq_life = 0;
  u8 physical_error_threshold = 0;
  u8 overrun_threshold = 0;
  std::vector<u8> vl_arbitration;

  std::vector<u16> pkeys{ib::kDefaultPkey};
  // Each input port has a word, with SL 0's VL in the top four bits. A missing word means VL 0.
  std::vector<u64> sl_to_vl;
  std::unique_ptr<EndPort> end;
  PortCounters counters;

  bool link_up() const { return state != ib::PortState::kDown; }
  u8 path_mtu() const { return path_mtu_within(frame_limit - kFrameOverheadBytes); }
  ib::PhysicalState physical_state() const {
    if (link_up()) return ib::PhysicalState::kLinkUp;
    return disabled ? ib::PhysicalState::kDisabled : ib::PhysicalState::kPolling;
  }
};

struct Node {
  bool is_switch = false;
  bool powered = true;
  bool discovered = false;
  std::vector<Port> ports;                           // The index is the port's number.
  std::array<Endpoint*, kMaxHostPorts> endpoints{};  // The index is the function's.
  std::string description;
  std::unique_ptr<Baseboard> own_baseboard;

  // Only a switch uses the rest.
  bool has_enhanced_port0 = false;  // Port 0 then has states, lanes and counters, as a host's has.
  bool port_state_change = false;
  u8 life_time = 0;
  u16 linear_top = 0;
  u64 last_flood = 0;
  std::vector<u8> linear;      // It gives the exit for each LID.
  std::vector<u16> multicast;  // Each multicast LID has a mask for every sixteen ports.

  const Baseboard& baseboard() const {
    return own_baseboard ? *own_baseboard : kUntouchedBaseboard;
  }
  Baseboard& edit_baseboard() {
    if (!own_baseboard) own_baseboard = std::make_unique<Baseboard>();
    return *own_baseboard;
  }

  u8 port_count() const { return static_cast<u8>(ports.size() - 1); }
  size_t masks_per_group() const { return (ports.size() + 15) / 16; }

  // Returns the port whose LID and keys apply to what arrives by `port`.
  u8 end_number(u8 port) const { return is_switch ? 0 : port; }
  EndPort& end(u8 port) const { return *ports[end_number(port)].end; }
};

}  // namespace uhca::model
