#include "ib/frame.h"

#include <netinet/in.h>

namespace uhca::ib {

std::optional<FrameLayers> FrameLayers::of(ConstBytes frame) {
  const auto ethernet = EthernetHeader::read(frame);
  if (!ethernet) return std::nullopt;
  FrameLayers layers{*ethernet};
  const ConstBytes ip = frame.subspan(ethernet->size());
  const bool is_ipv4 = ethernet->type == EtherType::kIpv4 && IpVersion::get(ip) == 4;
  if (!is_ipv4 && (ethernet->type != EtherType::kIpv6 || IpVersion::get(ip) != 6)) return layers;

  const size_t header = is_ipv4 ? size_t{Ipv4Header::Words::get(ip)} * 4 : Ipv6Header::kBytes;
  const size_t total =
      is_ipv4 ? Ipv4Header::TotalLength::get(ip) : header + Ipv6Header::PayloadLength::get(ip);
  if (header < Ipv4Header::kBytes || total < header || total > ip.size()) return layers;
  layers.ip_header = ip.first(header);
  layers.ip_payload = ip.first(total).subspan(header);
  layers.protocol = is_ipv4 ? Ipv4Header::Protocol::get(ip) : Ipv6Header::NextHeader::get(ip);
  layers.is_fragment =
      is_ipv4 ? Ipv4Header::Fragment::get(ip) != 0 : layers.protocol == IPPROTO_FRAGMENT;
  return layers;
}

bool FrameLayers::has_ports() const {
  return (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) && !is_fragment &&
         ip_payload.size() >= UdpHeader::kBytes;
}

}  // namespace uhca::ib
