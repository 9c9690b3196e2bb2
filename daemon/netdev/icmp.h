// The ICMP messages that the daemon makes in a kernel's place, for IPv4 and IPv6.
#pragma once

#include "daemon/netdev/ip_packet.h"

namespace uhca::daemon::netdev {

struct IcmpHeader {
  static constexpr size_t kBytes = 8;
  using Type = Field<0, 8>;
  using Code = Field<8, 8>;
  using Sum = Field<16, 16>;
};

// Puts `message` into an IP packet, and fills its checksum in.
std::vector<u8> icmp_packet(const SocketAddress& source, const SocketAddress& destination,
                            ConstBytes message);
// Gives the type of an intact ICMP message, and nothing for any other packet.
std::optional<u8> icmp_type(const IpPacket& packet);

// Gives nothing unless `packet` asks for an echo.
std::optional<std::vector<u8>> echo_reply(const IpPacket& packet);
// Tells the sender of `packet` that no host answers at its destination. It gives nothing if the
// packet itself reports an error.
std::optional<std::vector<u8>> host_unreachable(const IpPacket& packet,
                                                const SocketAddress& reporter);

}  // namespace uhca::daemon::netdev
