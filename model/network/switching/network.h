// What the fabric and a channel adapter tell each other.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/result.h"
#include "hw/layout/eq.h"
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
  u8 mtu = 5;  // NeighborMTU, or the largest path MTU on Ethernet: 1 is 256 bytes, 5 is 4096
  Lid lid{};
  std::array<u16, kHostPkeys> pkeys{};
  std::array<Gid, kHostGids> gids{};
};

using PortEvent = hw::PortChange;

// The adapter behind a host's ports. A host without one still answers SMPs and performance queries.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // A port goes by its number in the function.
  // Takes a packet that the port's agents did not consume. transmit() never calls this directly.
  virtual void receive(u8 port, const Packet& packet) = 0;
  // Anything in host_port() may have changed.
  virtual void port_updated(u8 port) = 0;
  virtual void port_event(u8 port, PortEvent event) = 0;
  // The driver of a virtual function answers performance queries itself.
  virtual bool is_virtual_function() const { return false; }
  // Says whether a driver has made the port's QP1.
  virtual bool has_gsi(u8 /*port*/) const { return true; }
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
  // A multicast table has changed, so the observer must forget every Tree.
  virtual void groups_changed() = 0;
};

// What decides the fate of a unicast data packet.
struct Flow {
  PortId source;
  Lid slid{};
  Lid dlid{};
  u8 sl = 0;
  u16 pkey = 0xffff;
  std::optional<Grh> grh;                 // Without it, the flow's path ends at the first router.
  std::optional<Encapsulation> ethernet;  // With it, only the source counts besides.
};

struct Path {
  // A path is *clean* if its packets arrive and nothing needs to see them: no fault, capture,
  // router, remote cable or delayed packet is on the way. The transport may then hand whole
  // messages over.
  bool clean = false;
  PortId destination;
  u8 sl = 0;
  bool is_multicast = false;
  u8 mtu = 5;                 // It is the smallest on the way.
  std::vector<PortId> exits;  // The packets leave each node by these; loopback has none.
  std::string obstacle;       // It says where and why the packets die, if they do.
};

// The way of a multicast packet, whose copies leave by all of the exits. Tracing one leaves its
// `destination` unset.
struct Tree : Path {
  std::vector<PortId> hosts;  // A copy reaches each of these ports, the sender's own among them.
};

struct Traffic {
  u64 packets = 0;
  u64 bytes = 0;  // They count from the LRH or the Ethernet header to the ICRC.
};

enum class Violation : u8 { kPkey, kQkey };

struct LocalMadOptions {
  bool ignore_mkey = false;
  bool ignore_bkey = false;
  Lid slid{};  // These three are the requester's, if the MAD came from the wire.
  QpNumber source_qp{1};
  Gid source_gid{};
};

}  // namespace uhca::model
