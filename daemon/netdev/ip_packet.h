// An IpPacket reads an IPv4 or IPv6 header, so that its users need not tell the two apart.
#pragma once

#include "daemon/ip/socket_address.h"
#include "ib/checksum.h"
#include "ib/ip.h"

namespace uhca::daemon::netdev {

using ib::Checksum;
using ib::Ipv4Header;
using ib::Ipv6Header;
using ib::IpVersion;

class IpPacket {
 public:
  // Gives nothing unless `bytes` hold all that the header claims. It leaves out what follows that.
  static std::optional<IpPacket> parse(ConstBytes bytes);
  // The payload's checksum is the caller's business.
  static std::vector<u8> make(const SocketAddress& source, const SocketAddress& destination,
                              u8 protocol, ConstBytes payload);
  // Writes a length into the header that begins `bytes`, and mends IPv4's checksum.
  static void set_length(Bytes bytes, size_t length);

  bool is_ipv4() const { return IpVersion::get(bytes_) == 4; }
  ConstBytes bytes() const { return bytes_; }
  ConstBytes header() const { return bytes_.first(header_bytes_); }
  ConstBytes payload() const { return bytes_.subspan(header_bytes_); }

  ConstBytes addresses() const {
    return is_ipv4() ? Ipv4Header::Addresses::of(bytes_) : Ipv6Header::Addresses::of(bytes_);
  }
  SocketAddress source() const {
    return SocketAddress::of_ip_bytes(addresses().first(addresses().size() / 2));
  }
  SocketAddress destination() const {
    return SocketAddress::of_ip_bytes(addresses().last(addresses().size() / 2));
  }
  // A fragment gives IPPROTO_FRAGMENT, and IPv6 gives its first extension header if it has one.
  u8 protocol() const;
  u8 hop_limit() const {
    return is_ipv4() ? Ipv4Header::TimeToLive::get(bytes_) : Ipv6Header::HopLimit::get(bytes_);
  }

  // Begins the checksum of TCP, UDP or ICMPv6.
  Checksum pseudo_header(size_t payload_bytes) const {
    return Checksum().add(addresses()).add(u16{protocol()}).add(static_cast<u16>(payload_bytes));
  }
  Checksum payload_checksum() const;
  bool is_intact() const {
    return (!is_ipv4() || Checksum().add(header()).holds()) && payload_checksum().holds();
  }

 private:
  IpPacket(ConstBytes bytes, size_t header_bytes) : bytes_(bytes), header_bytes_(header_bytes) {}

  ConstBytes bytes_;
  size_t header_bytes_;
};

}  // namespace uhca::daemon::netdev
