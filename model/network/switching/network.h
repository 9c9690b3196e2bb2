// The fabric as a channel adapter sees it. It lives in the daemon, on the event loop's thread.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/result.h"
#include "model/network/switching/counters.h"
#include "model/network/topology/ids.h"
#include "model/shared/infiniband.h"

namespace uhca::model {

inline constexpr size_t kHostPkeys = 128;
inline constexpr size_t kHostGids = 8;

// What the subnet manager has made of an adapter's port.
struct HostPort {
  u8 state = 1;  // PortInfo's PortState: 1 Down, 2 Init, 3 Armed, 4 Active
  u8 lmc = 0;
  u8 mtu = 5;  // NeighborMTU: 1 is 256 bytes, 5 is 4096
  Lid lid{};
  std::array<u16, kHostPkeys> pkeys{};
  std::array<Gid, kHostGids> gids{};
};

// The values are the subtypes of mlx5's port change event.
enum class PortEvent : u8 {
  kDown = 1,
  kActive = 4,
  kInitialized = 5,
  kLidChanged = 6,
  kPkeysChanged = 7,
  kGuidsChanged = 8,
  kReregister = 9,
};

// The adapter behind a host's ports. A host without one still answers SMPs and performance queries.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // A packet that the port's own agents did not consume. Never called from inside transmit().
  virtual void receive(u8 port, const Packet& packet) = 0;
  // Anything in host_port() may have changed.
  virtual void port_updated(u8 port) = 0;
  virtual void port_event(u8 port, PortEvent event) = 0;
};

// Traffic on a clean path bypasses the fabric, so whoever carries it must hear of these moments.
class PathObserver {
 public:
  virtual ~PathObserver() = default;

  // Counters are about to be read or reset: account() for what has been carried.
  virtual void collect_traffic() = 0;
  // A table, port, cable, fault or capture has changed: forget every Path. Cheap when repeated.
  virtual void paths_changed() = 0;
};

// What decides the fate of a unicast data packet.
struct Flow {
  PortId source;
  Lid slid{};
  Lid dlid{};
  u8 sl = 0;
  u16 pkey = 0xffff;
};

struct Path {
  // The packets arrive and nothing needs to see them: no fault, capture, remote cable or delayed
  // packet is on the way. Whole messages may then be handed over directly.
  bool clean = false;
  PortId destination;
  u8 mtu = 5;                 // the smallest on the way
  std::vector<PortId> exits;  // the port by which the packets leave each node; none in loopback
  std::string obstacle;       // where and why they die, if they do
};

struct Traffic {
  u64 packets = 0;
  u64 bytes = 0;  // from the LRH to the ICRC
};

enum class Violation : u8 { kPkey, kQkey };

struct LocalMadOptions {
  bool ignore_mkey = false;
  Lid slid{};  // of the requester, if the MAD came from the wire
};

struct HostIdentity {
  Guid node_guid{};
  Guid system_image_guid{};
  u8 port_count = 1;
};

class Network {
 public:
  virtual ~Network() = default;

  virtual void attach(NodeId host, Endpoint* endpoint) = 0;  // nullptr detaches
  virtual void observe(PathObserver* observer) = 0;
  virtual HostIdentity identity(NodeId host) const = 0;
  virtual std::string name(NodeId node) const = 0;
  virtual HostPort host_port(PortId port) const = 0;

  // Carries a packet hop by hop, by the tables, and counts it. One for the port's own LID loops
  // back, and so does a copy of a multicast packet.
  virtual void transmit(PortId from, Packet packet) = 0;

  // Follows the tables and changes nothing.
  virtual Path trace(const Flow& flow) const = 0;
  // Counts traffic at both ends of each cable of a Path.
  virtual void account(std::span<const PortId> exits, Traffic traffic) = 0;
  // Counts a packet that the adapter refused, and raises the trap.
  virtual void report(PortId port, Violation violation, const Packet& packet) = 0;

  // MAD_IFC: has the port's own agents answer a 256-byte MAD in place. False if there is no reply.
  virtual bool local_mad(PortId port, Bytes mad, const LocalMadOptions& options) = 0;
  // The PCAP register. Only the bits that belong to software change, such as IsSM.
  virtual void set_capability_mask(PortId port, u32 mask) = 0;
  // The NodeDescription that SMPs read. The node keeps its name.
  virtual void set_description(NodeId host, std::string_view description) = 0;
  // The PPCNT register and the vport counters.
  virtual PortCounters counters(PortId port) = 0;
};

}  // namespace uhca::model
