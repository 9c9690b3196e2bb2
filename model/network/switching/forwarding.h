// The rules by which ports pass or drop a packet. Moving packets and tracing paths both use them.
#pragma once

#include "model/network/switching/subnet.h"

namespace uhca::model {

// No real route is this long, so a packet that has made so many hops is in a loop.
inline constexpr u8 kMostHops = 255;

// A reason for which a port drops a packet, and the counters that the port then raises.
struct Drop {
  Counter counter;
  std::optional<Counter> detail;
  const char* cause;
};

namespace drops {
using enum Counter;
inline constexpr Drop kLinkDown{kXmitDiscards, kInactiveDiscards, "the link is down"};
inline constexpr Drop kNotActive{kXmitDiscards, kInactiveDiscards,
                                 "no subnet manager has made the port active"};
inline constexpr Drop kUnrouted{kRcvSwitchRelayErrors, kDlidMappingErrors,
                                "the switch has no route to that LID"};
inline constexpr Drop kLoop{kRcvSwitchRelayErrors, kLoopingErrors,
                            "the routes to that LID form a loop"};
inline constexpr Drop kNoVl{kXmitDiscards, kVlMappingErrors, "the SL maps to no operational VL"};
inline constexpr Drop kTooLong{kXmitDiscards, kNeighborMtuDiscards,
                               "the packet is longer than the link's MTU"};
inline constexpr Drop kInboundPartition{
    kRcvConstraintErrors, {}, "the sender is not in the packet's partition"};
inline constexpr Drop kOutboundPartition{
    kXmitConstraintErrors, {}, "the receiver is not in the packet's partition"};
inline constexpr Drop kWrongLid{kRcvErrors, kMalformedPackets, "the port does not have that LID"};
inline constexpr Drop kDamaged{kRcvErrors, kLocalPhysicalErrors, "the packet's CRC is wrong"};
inline constexpr Drop kOversized{kRcvErrors, kMalformedPackets,
                                 "the frame is longer than the port's MTU"};
inline constexpr Drop kCongested{kXmitDiscards, kHoqLifetimeDiscards,
                                 "the cables hold too many packets"};
inline constexpr Drop kOutOfHops{kRcvSwitchRelayErrors, kLoopingErrors,
                                 "the hop limit has run out"};
inline constexpr Drop kLinkLocal{kRcvSwitchRelayErrors, kDlidMappingErrors,
                                 "a router forwards nothing to or from a link-local GID"};
inline constexpr Drop kUnknownPrefix{kRcvSwitchRelayErrors, kDlidMappingErrors,
                                     "no active port of a router leads to that prefix"};
inline constexpr Drop kUnknownGid{kRcvSwitchRelayErrors, kDlidMappingErrors,
                                  "the router knows no port with that GID"};
}  // namespace drops

// These two return null if the packet may pass. `entry` is 0 if the node itself sends the packet.
const Drop* check_arrival(const Node& node, u8 entry, const Packet& packet);
const Drop* check_departure(const Node& node, u8 entry, u8 exit, const Packet& packet);
u8 vl_for(const Port& exit, u8 entry, const Packet& packet);

// Returns the exit for a unicast packet, 0 if it is for the switch itself, or kNoRoute.
u8 unicast_exit(const Node& a_switch, u8 entry, Lid dlid);
// Says why unicast_exit() has found no route.
const Drop& routing_failure(const Node& a_switch, u8 entry, Lid dlid);
bool is_multicast_exit(const Node& a_switch, u8 exit, Lid dlid);

// Says whether a port's table has a key that may exchange packets with `pkey`.
bool in_partition(const Port& port, u16 pkey);

// Follows a flow by its LID, and so no further than a router.
Path trace_path(const Subnet& subnet, const Flow& flow);
// Follows a flow to a multicast LID. The tree is clean only if no copy is dropped or routed.
Tree trace_tree(const Subnet& subnet, const Flow& flow);

// What a port's counters tell apart.
struct TrafficKind {
  bool multicast = false;
  std::optional<u8> sl;  // An SMP has none, as it travels on a lane of its own.
};

// Counts traffic out of one port, or into one.
void count_sent(Port& port, Traffic traffic, TrafficKind kind);
void count_received(Port& port, Traffic traffic, TrafficKind kind);
void count_drop(Port& port, const Drop& reason);

}  // namespace uhca::model
