#pragma once

#include <numeric>

#include "model/card/nic/offloads.h"

namespace uhca::model {

// A frame of IPv4, from 66.9.149.187:2794 to 161.142.100.80, with no checksums.
struct SampleFrame {
  Frame bytes() const {
    constexpr size_t kTcpBytes = 20;
    const bool is_tcp = protocol == IPPROTO_TCP;
    const ib::EthernetHeader ethernet{destination, {2, 0, 0, 0, 0, 1}, {}, ib::EtherType::kIpv4};
    Frame frame(ethernet.size() + ib::Ipv4Header::kBytes +
                (is_tcp ? kTcpBytes : ib::UdpHeader::kBytes) + payload_bytes);
    ethernet.write(frame);
    const Bytes ip = Bytes(frame).subspan(ethernet.size());
    ib::IpVersion::set(ip, 4);
    ib::Ipv4Header::Words::set(ip, 5);
    ib::Ipv4Header::TotalLength::set(ip, ip.size());
    ib::Ipv4Header::Protocol::set(ip, protocol);
    ib::Ipv4Header::Addresses::set(ip, std::array<u8, 8>{66, 9, 149, 187, 161, 142, 100, 80});
    const Bytes transport = ip.subspan(ib::Ipv4Header::kBytes);
    ib::UdpHeader::SourcePort::set(transport, 2794);
    ib::UdpHeader::DestinationPort::set(transport, destination_port);
    is_tcp ? Field<96, 4>::set(transport, kTcpBytes / 4)
           : ib::UdpHeader::Length::set(transport, transport.size());
    std::iota(transport.last(payload_bytes).begin(), transport.last(payload_bytes).end(), u8{1});
    return frame;
  }

  ib::Mac destination = ib::kBroadcastMac;
  u8 protocol = IPPROTO_UDP;
  u16 destination_port = 1766;
  size_t payload_bytes = 40;
};

}  // namespace uhca::model
