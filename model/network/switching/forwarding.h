// The rules by which ports pass or drop a packet. Moving packets and tracing paths both use them.
#pragma once

#include "model/network/switching/subnet.h"

namespace uhca::model {

// No real route is this long, so a packet that has made so many hops is in a loop.
inline constexpr u8 kMostHops = 64;

enum class Drop : u8 {
  kNone,
  kLinkDown,
  kNotActive,
  kUnrouted,
  kLoop,
  kNoVl,
  kTooLong,
  kInboundPartition,
  kOutboundPartition,
  kWrongLid,
};

Counter counter_of(Drop drop);

Drop check_arrival(const Node& node, u8 entry, const Packet& packet);

// `entry` is 0 for a packet that the node itself sends.
Drop check_departure(const Node& node, u8 entry, u8 exit, const Packet& packet);
u8 vl_for(const Port& exit, u8 entry, const Packet& packet);

// The exit for a unicast packet: 0 if it is for the switch itself, or kNoRoute.
u8 unicast_exit(const Node& a_switch, u8 entry, Lid dlid);
bool is_multicast_exit(const Node& a_switch, u8 exit, Lid dlid);

// Whether a port's table has a key that may exchange packets with `pkey`.
bool in_partition(const Port& port, u16 pkey);

// As Network::trace, but it knows nothing of captures.
Path trace_path(const Subnet& subnet, const Flow& flow);

// Counts traffic out of one port, or into one.
void count_sent(Port& port, Traffic traffic, bool multicast);
void count_received(Port& port, Traffic traffic, bool multicast);

}  // namespace uhca::model
