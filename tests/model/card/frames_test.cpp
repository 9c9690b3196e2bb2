// Steering, checksums, large sends and RSS, on frames that no card or fabric carries.
#include <gtest/gtest.h>

#include "model/card/nic/steering.h"
#include "tests/model/card/frames.h"

namespace uhca::model {
namespace {

using Match = hw::FteMatchSetLyr24;
using Deliveries = std::vector<Steering::Delivery>;

FlowTarget tir(u32 number) { return {hw::FlowDestination::kTir, number}; }
FlowTarget table(u32 number) { return {hw::FlowDestination::kTable, number}; }

template <class F>
FlowEntry matching(u64 value, std::vector<FlowTarget> targets, u32 tag = 0) {
  FlowEntry entry{.tag = tag, .targets = std::move(targets)};
  F::set(entry.mask, F::kMax);
  F::set(entry.value, value);
  return entry;
}

TEST(Steering, TheLowestIndexWinsAndAMissGoesOn) {
  const Frame frame = SampleFrame{.destination_port = 7}.bytes();
  Steering steering;
  steering.tables[1].entries[3] = matching<Match::UdpDport>(8, {tir(1)});
  steering.tables[2].entries[9] = matching<Match::IpVersion>(4, {tir(2)});
  EXPECT_EQ(steering.steer(frame), Deliveries());
  steering.root = 1;
  EXPECT_EQ(steering.steer(frame), Deliveries());
  steering.tables[1].miss = 2;
  EXPECT_EQ(steering.steer(frame), (Deliveries{{2, 0}}));
  steering.tables[2].entries[4] = matching<Match::UdpDport>(7, {tir(3), tir(4)}, 77);
  EXPECT_EQ(steering.steer(frame), (Deliveries{{3, 77}, {4, 77}}));
  steering.tables[1].entries[5] = matching<Match::IpProtocol>(IPPROTO_UDP, {});
  EXPECT_EQ(steering.steer(frame), Deliveries());
}

TEST(Steering, AnEntryCopiesAFrameToAFurtherTableButNeverInACircle) {
  Steering steering{.root = 1};
  steering.tables[1].entries[0] = {.tag = 5, .targets = {tir(1), table(2)}};
  steering.tables[2].entries[0] = {.targets = {tir(2), table(1)}};
  EXPECT_EQ(steering.steer(SampleFrame().bytes()), (Deliveries{{1, 5}, {2, 5}}));
  EXPECT_TRUE(steering.leads_to(tir(2)));
  EXPECT_FALSE(steering.leads_to(table(3)));
}

TEST(Steering, SeesTheOutermostTagAndWhatFollowsAllTags) {
  Frame frame = SampleFrame{.protocol = IPPROTO_TCP}.bytes();
  insert_vlan_tag(frame, raw(ib::EtherType::kVlan), ib::vlan_tag(5, 3));
  FlowHeaders headers = flow_headers_of(frame);
  EXPECT_EQ(Match::CvlanTag::get(headers), 1U);
  EXPECT_EQ(Match::FirstPrio::get(headers), 3U);
  insert_vlan_tag(frame, kServiceVlanType, 9);
  headers = flow_headers_of(frame);
  EXPECT_EQ(Match::CvlanTag::get(headers), 0U);
  EXPECT_EQ(Match::SvlanTag::get(headers), 1U);
  EXPECT_EQ(Match::FirstVid::get(headers), 9U);
  EXPECT_EQ(Match::Ethertype::get(headers), 0x800U);
  EXPECT_EQ(Match::TcpDport::get(headers), 1766U);
  EXPECT_EQ(Match::UdpDport::get(headers), 0U);
  EXPECT_EQ((Field<96, 32>::get(Match::SrcIpv4SrcIpv6::of(headers))), 0x420995bbU);
}

TEST(Steering, FindsNoPortsInAFragmentOrInHeadersThatAreCutShort) {
  Frame frame = SampleFrame{.payload_bytes = 0}.bytes();
  for (size_t size = ib::EthernetHeader::kUntaggedBytes; size < frame.size(); ++size)
    EXPECT_EQ(Match::UdpDport::get(flow_headers_of(Bytes(frame).first(size))), 0U);
  ib::Ipv4Header::Fragment::set(Bytes(frame).subspan(ib::EthernetHeader::kUntaggedBytes), 1);
  EXPECT_EQ(Match::Frag::get(flow_headers_of(frame)), 1U);
  EXPECT_EQ(Match::UdpDport::get(flow_headers_of(frame)), 0U);
}

// The key, the flow and the hashes are those of Microsoft's suite for verifying RSS.
TEST(Offloads, ToeplitzGivesThePublishedHashes) {
  HashRule rule{.function = hw::HashFunction::kToeplitz,
                .fields = hw::kHashSourceIp | hw::kHashDestinationIp,
                .key = {0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
                        0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb}};
  const Frame frame = SampleFrame{.protocol = IPPROTO_TCP}.bytes();
  EXPECT_EQ(hash_of(ParsedFrame(frame), rule).value, 0x323e8fc2U);
  rule.fields |= hw::kHashSourcePort | hw::kHashDestinationPort;
  EXPECT_EQ(hash_of(ParsedFrame(frame), rule).value, 0x51ccc178U);
  rule.for_ipv6 = true;
  EXPECT_EQ(hash_of(ParsedFrame(frame), rule).type, 0);
}

TEST(Offloads, AReceiverIsToldWhichChecksumsHold) {
  Frame frame = SampleFrame{.protocol = IPPROTO_TCP, .payload_bytes = 33}.bytes();
  const auto intact = [&] {
    const auto report = prepare_for_host(frame, false, {});
    return std::pair(FrameReport::IpIsIntact::get(report),
                     FrameReport::TransportIsIntact::get(report));
  };
  EXPECT_EQ(intact(), std::pair(0U, 0U));
  fill_ip_checksum(frame);
  EXPECT_EQ(intact(), std::pair(1U, 0U));
  fill_transport_checksum(frame);
  EXPECT_EQ(intact(), std::pair(1U, 1U));
  frame.back() ^= 1;
  EXPECT_EQ(intact(), std::pair(1U, 0U));
}

TEST(Offloads, ATagIsStrippedOnlyOnRequest) {
  const Frame plain = SampleFrame().bytes();
  Frame frame = plain;
  insert_vlan_tag(frame, raw(ib::EtherType::kVlan), 0x6005);
  EXPECT_EQ(FrameReport::TagWasStripped::get(prepare_for_host(frame, false, {})), 0U);
  EXPECT_EQ(FrameReport::Tag::get(prepare_for_host(frame, true, {})), 0x6005U);
  EXPECT_EQ(frame, plain);
}

TEST(Offloads, ALargeSendBecomesSegmentsOfOneStream) {
  constexpr size_t kHeaderBytes = 54;
  constexpr size_t kFlags = kHeaderBytes - 7;
  Frame send = SampleFrame{.protocol = IPPROTO_TCP, .payload_bytes = 2500}.bytes();
  send[kFlags] = 0x99;  // CWR, ACK, PSH and FIN
  const std::vector<Frame> frames = cut_large_send(send, kHeaderBytes, 1000);
  ASSERT_EQ(frames.size(), 3U);
  Frame joined = copy_of(Bytes(send).first(kHeaderBytes));
  for (size_t index = 0; index < frames.size(); ++index) {
    const ParsedFrame parsed(frames[index]);
    EXPECT_EQ(ib::Ipv4Header::Identification::get(parsed.ip_header), index);
    EXPECT_EQ((Field<32, 32>::get(parsed.ip_payload)), 1000 * index);
    EXPECT_EQ(frames[index][kFlags], (std::array{0x90, 0x10, 0x19}[index]));
    append(joined, parsed.ip_payload.subspan(20));
  }
  EXPECT_EQ(joined, send);
  EXPECT_TRUE(cut_large_send(send, kHeaderBytes, 0).empty());
  for (size_t header = 0; header < kHeaderBytes; ++header)
    EXPECT_TRUE(cut_large_send(send, header, 1000).empty()) << header;
}

}  // namespace
}  // namespace uhca::model
