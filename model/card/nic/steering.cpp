#include "model/card/nic/steering.h"

#include <netinet/in.h>

#include <set>

#include "model/card/nic/parsed_frame.h"

namespace uhca::model {
namespace {

using Match = hw::FteMatchSetLyr24;
using MatchedSource = Field<Match::Smac4716::kBit, 48>;
using MatchedDestination = Field<Match::Dmac4716::kBit, 48>;
using MatchedTag = Field<Match::FirstPrio::kBit, 16>;

void describe_ip(Bytes headers, const ParsedFrame& frame) {
  const ConstBytes ip = frame.ip_header;
  const u32 traffic_class = frame.is_ipv4() ? ib::Ipv4Header::TypeOfService::get(ip)
                                            : ib::Ipv6Header::ClassAndFlow::get(ip) >> 20;
  Match::IpVersion::set(headers, ib::IpVersion::get(ip));
  Match::IpProtocol::set(headers, frame.protocol);
  Match::IpDscp::set(headers, traffic_class >> 2);
  Match::IpEcn::set(headers, traffic_class);
  Match::Frag::set(headers, frame.is_fragment);
  Match::TtlHoplimit::set(headers, frame.is_ipv4() ? ib::Ipv4Header::TimeToLive::get(ip)
                                                   : ib::Ipv6Header::HopLimit::get(ip));
  // An IPv4 address takes the last four bytes of its field.
  std::ranges::copy_backward(frame.source_ip(), Match::SrcIpv4SrcIpv6::of(headers).end());
  std::ranges::copy_backward(frame.destination_ip(), Match::DstIpv4DstIpv6::of(headers).end());
  if (!frame.has_ports()) return;
  const u32 source = ib::UdpHeader::SourcePort::get(frame.ip_payload);
  const u32 destination = ib::UdpHeader::DestinationPort::get(frame.ip_payload);
  if (frame.protocol == IPPROTO_TCP) {
    Match::TcpSport::set(headers, source);
    Match::TcpDport::set(headers, destination);
  } else {
    Match::UdpSport::set(headers, source);
    Match::UdpDport::set(headers, destination);
  }
}

// A card steers by the headers even of a packet that claims to be longer than its frame. Returns a
// copy of such a frame that claims no more than it has, and nothing for any other frame.
Frame with_fitting_ip_length(ConstBytes bytes) {
  const size_t start = std::min(link_header_bytes(bytes), bytes.size());
  const ConstBytes ip = bytes.subspan(start);
  const u32 version = ib::IpVersion::get(ip);
  Frame fitted;
  if (version == 4 && ib::Ipv4Header::TotalLength::get(ip) > ip.size()) {
    fitted.assign(bytes.begin(), bytes.end());
    ib::Ipv4Header::TotalLength::set(Bytes(fitted).subspan(start), ip.size());
  } else if (version == 6 && ip.size() >= ib::Ipv6Header::kBytes) {
    fitted.assign(bytes.begin(), bytes.end());
    ib::Ipv6Header::PayloadLength::set(Bytes(fitted).subspan(start),
                                       ip.size() - ib::Ipv6Header::kBytes);
  }
  return fitted;
}

const FlowEntry* first_match(const FlowTable& table, const FlowHeaders& headers) {
  for (const auto& [index, entry] : table.entries) {
    size_t byte = 0;
    while (byte < headers.size() && (headers[byte] & entry.mask[byte]) == entry.value[byte]) ++byte;
    if (byte == headers.size()) return &entry;
  }
  return nullptr;
}

template <class... Fields>
void fill_with_ones(Bytes headers) {
  (Fields::set(headers, Fields::kMax), ...);
}

}  // namespace

FlowHeaders flow_headers_of(ConstBytes bytes) {
  FlowHeaders headers{};
  const ParsedFrame frame(bytes);
  MatchedDestination::set(headers, FrameStart::Destination::get(bytes));
  MatchedSource::set(headers, FrameStart::Source::get(bytes));
  Match::Ethertype::set(headers, frame.ethernet.type);
  if (const u32 outermost = FrameStart::Type::get(bytes); is_vlan_type(outermost)) {
    Match::CvlanTag::set(headers, outermost != kServiceVlanType);
    Match::SvlanTag::set(headers, outermost == kServiceVlanType);
    MatchedTag::set(headers, FrameStart::Tag::get(bytes));
  }
  if (!frame.ip_header.empty()) {
    describe_ip(headers, frame);
  } else if (const Frame fitted = with_fitting_ip_length(bytes); !fitted.empty()) {
    if (const ParsedFrame parsed(fitted); !parsed.ip_header.empty()) describe_ip(headers, parsed);
  }
  return headers;
}

FlowHeaders matchable_headers() {
  FlowHeaders mask{};
  fill_with_ones<MatchedSource, MatchedDestination, MatchedTag, Match::Ethertype, Match::CvlanTag,
                 Match::SvlanTag, Match::IpVersion, Match::IpProtocol, Match::IpDscp, Match::IpEcn,
                 Match::Frag, Match::TtlHoplimit, Match::TcpSport, Match::TcpDport, Match::UdpSport,
                 Match::UdpDport>(mask);
  std::ranges::fill(Match::SrcIpv4SrcIpv6::of(mask), 0xff);
  std::ranges::fill(Match::DstIpv4DstIpv6::of(mask), 0xff);
  return mask;
}

std::vector<Steering::Delivery> Steering::steer(ConstBytes frame) const {
  struct Visit {
    u32 table;
    u32 tag;
  };
  std::vector<Delivery> deliveries;
  if (!root) return deliveries;
  const FlowHeaders headers = flow_headers_of(frame);
  // A table sees a frame once, however many ways lead to it. So none goes round in a circle.
  std::set<u32> seen;
  for (std::vector<Visit> due{{*root, 0}}; !due.empty();) {
    const Visit visit = due.back();
    due.pop_back();
    if (!seen.insert(visit.table).second) continue;
    const FlowTable& table = tables.at(visit.table);
    const FlowEntry* entry = first_match(table, headers);
    if (entry == nullptr) {
      if (table.miss) due.push_back({*table.miss, visit.tag});
      continue;
    }
    const u32 tag = entry->tag != 0 ? entry->tag : visit.tag;
    for (const FlowTarget& target : entry->targets) {
      if (target.kind == hw::FlowDestination::kTir) {
        deliveries.push_back({target.number, tag});
      } else {
        due.push_back({target.number, tag});
      }
    }
  }
  return deliveries;
}

bool Steering::leads_to(FlowTarget target) const {
  for (const auto& [number, table] : tables) {
    if (target.kind == hw::FlowDestination::kTable && table.miss == target.number) return true;
    for (const auto& [index, entry] : table.entries) {
      if (std::ranges::count(entry.targets, target) != 0) return true;
    }
  }
  return false;
}

}  // namespace uhca::model
