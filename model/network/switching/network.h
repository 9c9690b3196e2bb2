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

  // Takes a packet that the port's agents did not consume. transmit() never calls this directly.
  virtual void receive(u8 port, const Packet& packet) = 0;
  // Anything in host_port() may have changed.
  virtual void port_updated(u8 port) = 0;
  virtual void port_event(u8 port, PortEvent event) = 0;
};

// On a clean path the transport bypasses the fabric, so the fabric must tell it of these moments.
class PathObserver {
 public:
  virtual ~PathObserver() = default;

  // Someone is about to read or reset counters, so the observer must account() for its traffic.
  virtual void collect_traffic() = 0;
  // A table, port, cable, fault or capture has changed, so the observer must forget every Path. The
  // fabric may call this many times in a row, which must be cheap.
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
  // A path is *clean* if its packets arrive and nothing needs to see them: no fault, capture,
  // remote cable or delayed packet is on the way. The transport may then hand whole messages over.
  bool clean = false;
  PortId destination;
  u8 mtu = 5;                 // It is the smallest on the way.
  std::vector<PortId> exits;  // The packets leave each node by these; loopback has none.
  std::string obstacle;       // It says where and why the packets die, if they do.
};

struct Traffic {
  u64 packets = 0;
  u64 bytes = 0;  // They count from the LRH to the ICRC.
};

enum class Violation : u8 { kPkey, kQkey };

struct LocalMadOptions {
  bool ignore_mkey = false;
  Lid slid{};  // It is the requester's, if the MAD came from the wire.
};

struct HostIdentity {
  Guid node_guid{};
  Guid system_image_guid{};
  u8 port_count = 1;
};

class Network {
 public:
  virtual ~Network() = default;

  virtual void attach(NodeId host, Endpoint* endpoint) = 0;  // A null endpoint detaches.
  virtual void observe(PathObserver* observer) = 0;
  virtual HostIdentity identity(NodeId host) const = 0;
  virtual std::string name(NodeId node) const = 0;
  virtual HostPort host_port(PortId port) const = 0;

  // Carries a packet hop by hop, by the tables, and counts it. One for the port's own LID loops
  // back, and so does a copy of a multicast packet.
  virtual void transmit(PortId from, Packet packet) = 0;

  // Whether so many packets are on their way that a sender whom no ACK paces should wait.
  virtual bool congested() const = 0;

  // Finds a flow's path by following the tables, and changes nothing.
  virtual Path trace(const Flow& flow) const = 0;
  // Counts traffic at both ends of each cable of a Path.
  virtual void account(std::span<const PortId> exits, Traffic traffic) = 0;
  // Counts a packet that the adapter refused, and raises the trap.
  virtual void report(PortId port, Violation violation, const Packet& packet) = 0;

  // Has the port's agents answer a MAD in place, for MAD_IFC. Returns false if they give no reply.
  virtual bool local_mad(PortId port, Bytes mad, const LocalMadOptions& options) = 0;
  // Writes the PCAP register. Only the bits that belong to software change, such as IsSM.
  virtual void set_capability_mask(PortId port, u32 mask) = 0;
  // Sets the NodeDescription that SMPs read. The node keeps its name.
  virtual void set_description(NodeId host, std::string_view description) = 0;
  // Reads the counters behind the PPCNT register and QUERY_VPORT_COUNTER.
  virtual PortCounters counters(PortId port) = 0;
};

}  // namespace uhca::model
