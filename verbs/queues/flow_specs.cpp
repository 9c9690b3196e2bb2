#include "verbs/queues/flow_specs.h"

#include <netinet/in.h>

#include <cstring>

#include "ib/ethernet.h"

namespace uhca::verbs {
namespace {

using Headers = hw::FteMatchSetLyr24;
using SourceMac = Field<Headers::Smac4716::kBit, 48>;
using VlanTag = Field<Headers::FirstPrio::kBit, 16>;
using TrafficClass = Field<Headers::IpDscp::kBit, 8>;
// An IPv4 address takes the last word of its field.
using SourceIpv4 = Field<Headers::SrcIpv4SrcIpv6::kBit + 96, 32>;
using DestinationIpv4 = Field<Headers::DstIpv4DstIpv6::kBit + 96, 32>;

constexpr u32 kMostSpecs = 10;

template <class F>
void match(FlowRule& rule, u64 mask, u64 value) {
  F::set(rule.mask, mask);
  F::set(rule.value, value);
}

// Two specifications may name such a field, if they agree on it.
template <class F>
Result<> match_once(FlowRule& rule, std::string_view name, u64 mask, u64 value) {
  if (mask == 0) return {};
  if (F::get(rule.mask) != 0 && (F::get(rule.mask) != mask || F::get(rule.value) != value)) {
    return fail(EINVAL, "the specifications disagree on the {}", name);
  }
  match<F>(rule, mask, value);
  return {};
}

Result<> match_ether_type(FlowRule& rule, u16 mask, u16 value) {
  return match_once<Headers::Ethertype>(rule, "EtherType", mask, value);
}

Result<> match_protocol(FlowRule& rule, u8 mask, u8 value) {
  return match_once<Headers::IpProtocol>(rule, "IP protocol", mask, value);
}

Result<> add_spec(FlowRule& rule, const ibv_flow_spec_eth& spec) {
  const auto number = [](const auto& mac) { return ib::number_of(std::to_array(mac)); };
  match<DestinationMac>(rule, number(spec.mask.dst_mac), number(spec.val.dst_mac));
  match<SourceMac>(rule, number(spec.mask.src_mac), number(spec.val.src_mac));
  if (spec.mask.vlan_tag != 0) {
    match<Headers::CvlanTag>(rule, 1, 1);
    match<VlanTag>(rule, big_endian(spec.mask.vlan_tag), big_endian(spec.val.vlan_tag));
  }
  return match_ether_type(rule, big_endian(spec.mask.ether_type), big_endian(spec.val.ether_type));
}

Result<> match_ipv4(FlowRule& rule, const auto& spec) {
  match<SourceIpv4>(rule, big_endian(spec.mask.src_ip), big_endian(spec.val.src_ip));
  match<DestinationIpv4>(rule, big_endian(spec.mask.dst_ip), big_endian(spec.val.dst_ip));
  return match_ether_type(rule, 0xffff, raw(ib::EtherType::kIpv4));
}

Result<> add_spec(FlowRule& rule, const ibv_flow_spec_ipv4& spec) { return match_ipv4(rule, spec); }

Result<> add_spec(FlowRule& rule, const ibv_flow_spec_ipv4_ext& spec) {
  if (spec.mask.ttl != 0 || spec.mask.flags != 0) {
    return fail(EOPNOTSUPP, "a rule cannot match IPv4's ttl or flags");
  }
  match<TrafficClass>(rule, spec.mask.tos, spec.val.tos);
  TRY(match_protocol(rule, spec.mask.proto, spec.val.proto));
  return match_ipv4(rule, spec);
}

Result<> add_spec(FlowRule& rule, const ibv_flow_spec_ipv6& spec) {
  if (spec.mask.hop_limit != 0 || spec.mask.flow_label != 0) {
    return fail(EOPNOTSUPP, "a rule cannot match IPv6's hop_limit or flow_label");
  }
  Headers::SrcIpv4SrcIpv6::set(rule.mask, spec.mask.src_ip);
  Headers::SrcIpv4SrcIpv6::set(rule.value, spec.val.src_ip);
  Headers::DstIpv4DstIpv6::set(rule.mask, spec.mask.dst_ip);
  Headers::DstIpv4DstIpv6::set(rule.value, spec.val.dst_ip);
  match<TrafficClass>(rule, spec.mask.traffic_class, spec.val.traffic_class);
  TRY(match_protocol(rule, spec.mask.next_hdr, spec.val.next_hdr));
  return match_ether_type(rule, 0xffff, raw(ib::EtherType::kIpv6));
}

template <class Source, class Destination>
Result<> match_ports(FlowRule& rule, u8 protocol, const ibv_flow_spec_tcp_udp& spec) {
  match<Source>(rule, big_endian(spec.mask.src_port), big_endian(spec.val.src_port));
  match<Destination>(rule, big_endian(spec.mask.dst_port), big_endian(spec.val.dst_port));
  return match_protocol(rule, 0xff, protocol);
}

Result<> add_spec(FlowRule& rule, const ibv_flow_spec_tcp_udp& spec) {
  return spec.type == IBV_FLOW_SPEC_TCP
             ? match_ports<Headers::TcpSport, Headers::TcpDport>(rule, IPPROTO_TCP, spec)
             : match_ports<Headers::UdpSport, Headers::UdpDport>(rule, IPPROTO_UDP, spec);
}

Result<> add_spec(FlowRule& rule, const ibv_flow_spec_action_drop& /*spec*/) {
  rule.drops = true;
  return {};
}

// A program packs its specifications, so they need not be aligned.
template <class Spec>
Result<> read_spec(FlowRule& rule, ConstBytes bytes) {
  Spec spec;
  if (bytes.size() < sizeof spec) {
    return fail(EINVAL, "a specification's size is {}, but its type has {} bytes", bytes.size(),
                sizeof spec);
  }
  std::memcpy(&spec, bytes.data(), sizeof spec);
  return add_spec(rule, spec);
}

Result<> read_any_spec(FlowRule& rule, u32 type, ConstBytes bytes) {
  switch (type) {
    case IBV_FLOW_SPEC_ETH:
      return read_spec<ibv_flow_spec_eth>(rule, bytes);
    case IBV_FLOW_SPEC_IPV4:
      return read_spec<ibv_flow_spec_ipv4>(rule, bytes);
    case IBV_FLOW_SPEC_IPV4_EXT:
      return read_spec<ibv_flow_spec_ipv4_ext>(rule, bytes);
    case IBV_FLOW_SPEC_IPV6:
      return read_spec<ibv_flow_spec_ipv6>(rule, bytes);
    case IBV_FLOW_SPEC_TCP:
    case IBV_FLOW_SPEC_UDP:
      return read_spec<ibv_flow_spec_tcp_udp>(rule, bytes);
    case IBV_FLOW_SPEC_ACTION_DROP:
      return read_spec<ibv_flow_spec_action_drop>(rule, bytes);
    default:
      break;
  }
  static constexpr std::array<u32, 13> kKnown{
      IBV_FLOW_SPEC_ETH,         IBV_FLOW_SPEC_IPV4,         IBV_FLOW_SPEC_IPV4_EXT,
      IBV_FLOW_SPEC_IPV6,        IBV_FLOW_SPEC_TCP,          IBV_FLOW_SPEC_UDP,
      IBV_FLOW_SPEC_ESP,         IBV_FLOW_SPEC_VXLAN_TUNNEL, IBV_FLOW_SPEC_GRE,
      IBV_FLOW_SPEC_MPLS,        IBV_FLOW_SPEC_ACTION_TAG,   IBV_FLOW_SPEC_ACTION_HANDLE,
      IBV_FLOW_SPEC_ACTION_COUNT};
  if (std::ranges::count(kKnown, type & ~u32{IBV_FLOW_SPEC_INNER}) == 0) {
    return fail(EINVAL, "specification type {:#x} is unknown", type);
  }
  return fail(EOPNOTSUPP,
              "specification type {:#x} is not supported; use Ethernet, IPv4, IPv6, TCP, UDP or "
              "the drop action",
              type);
}

// Linux judges by the first specification alone.
bool is_for_multicast(const FlowRule& rule, u32 first_type) {
  if (first_type == IBV_FLOW_SPEC_ETH) return (DestinationMac::get(rule.value) & kGroupBit) != 0;
  return (first_type == IBV_FLOW_SPEC_IPV4 || first_type == IBV_FLOW_SPEC_IPV4_EXT) &&
         IN_MULTICAST(DestinationIpv4::get(rule.value));
}

}  // namespace

Result<FlowRule> rule_of(const ibv_flow_attr& attr) {
  if (attr.num_of_specs > kMostSpecs) {
    return fail(EINVAL, "num_of_specs is at most {}, not {}", kMostSpecs, attr.num_of_specs);
  }
  FlowRule rule;
  u32 first_type = 0;
  const u8* next = reinterpret_cast<const u8*>(&attr + 1);
  for (u32 index = 0; index < attr.num_of_specs; ++index) {
    u32 type;
    u16 size;
    std::memcpy(&type, next, sizeof type);
    std::memcpy(&size, next + sizeof type, sizeof size);
    TRY(read_any_spec(rule, type, {next, size}));
    if (index == 0) first_type = type;
    next += size;
  }
  for (size_t byte = 0; byte < rule.mask.size(); ++byte) {
    if ((rule.value[byte] & ~rule.mask[byte]) != 0) {
      return fail(EINVAL, "a specification's val has bits that its mask lacks");
    }
  }
  const bool copies = (attr.flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0;
  rule.rank = 2 * attr.priority + (copies ? 0 : 1);
  if (!copies && is_for_multicast(rule, first_type)) rule.rank = kMulticastRank;
  return rule;
}

}  // namespace uhca::verbs
