// ARP and IPv6's neighbour discovery ask and answer the same question. A Discovery is a message of
// either, and its addresses' family says which.
#pragma once

#include "daemon/ip/link.h"
#include "daemon/netdev/ip_packet.h"

namespace uhca::daemon::netdev {

struct Discovery {
  // These give nothing for another kind of packet, or for a malformed one.
  static std::optional<Discovery> from_arp(ConstBytes packet, ib::LinkLayer layer);
  static std::optional<Discovery> from_ipv6(const IpPacket& packet, ib::LinkLayer layer);

  ib::EtherType ether_type() const {
    return sender.family == AF_INET ? ib::EtherType::kArp : ib::EtherType::kIpv6;
  }
  std::vector<u8> encode(ib::LinkLayer layer) const;

  bool is_question = false;
  // A host that checks whether an address is free asks from the unspecified address.
  SocketAddress sender;
  std::optional<HardwareAddress> sender_link;
  // A question asks for this address. An answer goes to it, or to all if it is unspecified.
  SocketAddress target;
  std::optional<HardwareAddress> target_link;  // Only ARP's answer has this.
};

// IPv6 asks for an address in a group that only its owner and few others have joined.
SocketAddress solicited_node_group(const SocketAddress& address);
SocketAddress all_nodes_group();

}  // namespace uhca::daemon::netdev
