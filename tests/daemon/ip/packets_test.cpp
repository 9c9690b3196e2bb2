// An IP interface's packets, made and read with no device.
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <random>

#include "daemon/netdev/discovery.h"
#include "daemon/netdev/icmp.h"
#include "daemon/netdev/offload.h"

namespace uhca::daemon::netdev {
namespace {

using Packet = std::vector<u8>;

SocketAddress ip(const char* text) { return SocketAddress::parse_ip(text).value(); }

Packet from_hex(std::string_view digits) {
  Packet bytes;
  for (; !digits.empty(); digits.remove_prefix(digits[0] == ' ' ? 1 : 2)) {
    if (digits[0] != ' ') bytes.push_back(std::stoi(std::string(digits.substr(0, 2)), nullptr, 16));
  }
  return bytes;
}

Packet random_bytes(std::mt19937& random, size_t size) {
  Packet bytes(size);
  std::ranges::generate(bytes, std::ref(random));
  return bytes;
}

TEST(Checksum, AgreesWithAddingWordByWord) {
  EXPECT_EQ(Checksum().add(from_hex("0001 f203 f4f5 f6f7")).sum(), 0xddf2);  // RFC 1071's example
  std::mt19937 random(1);
  for (size_t size = 0; size < 70'000; size += 1 + size / 8) {
    for (const Packet& bytes : {random_bytes(random, size), Packet(size, 0xff)}) {
      u32 sum = 0;
      for (size_t i = 0; i < size; ++i) {
        sum += bytes[i] << (i % 2 == 0 ? 8 : 0);
        sum = (sum & 0xffff) + (sum >> 16);
      }
      ASSERT_EQ(Checksum().add(bytes).sum(), sum) << size;
    }
  }
}

TEST(Groups, HaveTheNamesOfRfc4391) {
  const auto mgid = [](const char* group) {
    return SocketAddress::of_ip_bytes(ib::ipoib_mgid(ip(group).ether_type(), ip(group).bytes, 0))
        .to_string();
  };
  EXPECT_EQ(mgid("224.0.0.2"), "ff12:401b:8000::2");
  EXPECT_EQ(mgid("ff02::2"), "ff12:601b:8000::2");
  EXPECT_EQ(ib::broadcast_mgid(0x7fff), ip("ff12:401b:ffff::ffff:ffff").bytes);
}

TEST(Prefix, TakesInItsNeighboursAlone) {
  const InterfaceAddress own{ip("10.1.130.7"), 17};
  EXPECT_TRUE(own.is_neighbour(ip("10.1.255.1")));
  EXPECT_FALSE(own.is_neighbour(ip("10.1.127.1")));
  EXPECT_FALSE(own.is_neighbour(ip("::10.1.130.7")));
  EXPECT_EQ(own.broadcast(), ip("10.1.255.255"));
  EXPECT_FALSE((InterfaceAddress{ip("10.0.0.0"), 31}.broadcast()));
}

using enum ib::LinkLayer;
const HardwareAddress kLink = ib::LinkAddress{QpNumber{0x48}, ip("fe80::2:c903:1:2345").bytes};

TEST(Arp, ReadsAQuestionThatOffersTheConnectedMode) {
  const Packet question = from_hex(
      "0020 0800 14 04 0001 80000048 fe800000000000000002c90300012345 0a000001"
      "00000000 00000000000000000000000000000000 0a000002");
  const Discovery read = Discovery::from_arp(question, kInfiniBand).value();
  EXPECT_TRUE(read.is_question);
  EXPECT_EQ(read.sender, ip("10.0.0.1"));
  EXPECT_EQ(read.sender_link, kLink);
  EXPECT_EQ(read.target, ip("10.0.0.2"));
  Packet without_flags = question;
  without_flags[8] = 0;
  EXPECT_EQ(read.encode(kInfiniBand), without_flags);

  EXPECT_FALSE(Discovery::from_arp(std::span(question).first(question.size() - 1), kInfiniBand));
  without_flags[1] = 1;  // Ethernet
  EXPECT_FALSE(Discovery::from_arp(without_flags, kInfiniBand));
}

TEST(Arp, ReadsAndWritesEthernetsAnswer) {
  const Packet answer =
      from_hex("0001 0800 06 04 0002 020000000001 0a000001 020000000002 0a000002");
  Packet padded = answer;
  padded.resize(46);
  const Discovery read = Discovery::from_arp(padded, kEthernet).value();
  EXPECT_FALSE(read.is_question);
  EXPECT_EQ(read.sender, ip("10.0.0.1"));
  EXPECT_EQ(read.sender_link, HardwareAddress(ib::Mac{2, 0, 0, 0, 0, 1}));
  EXPECT_EQ(read.encode(kEthernet), answer);
  EXPECT_FALSE(Discovery::from_arp(padded, kInfiniBand));
  EXPECT_FALSE(Discovery::from_arp(std::span(answer).first(answer.size() - 1), kEthernet));
}

TEST(NeighbourDiscovery, RefusesWhatIsDamagedOrForwarded) {
  const Packet question =
      Discovery{true, ip("fd00::1"), kLink, ip("fd00::ab:cdef")}.encode(kInfiniBand);
  const auto read = [](const Packet& bytes) {
    return Discovery::from_ipv6(IpPacket::parse(bytes).value(), kInfiniBand);
  };
  EXPECT_EQ(IpPacket::parse(question)->destination(), ip("ff02::1:ffab:cdef"));
  EXPECT_EQ(read(question).value().sender_link, kLink);
  for (size_t index = 6; index < question.size(); ++index) {
    Packet damaged = question;
    damaged[index] ^= 1;
    EXPECT_FALSE(read(damaged)) << index;
  }
  Packet endless = copy_of(IpPacket::parse(question)->payload());
  endless[25] = 0;  // the option's length
  EXPECT_FALSE(read(icmp_packet(ip("fd00::1"), ip("fd00::2"), endless)));
}

TEST(Icmp, ReportsNoErrorAboutAnError) {
  const Packet datagram = IpPacket::make(ip("10.0.0.1"), ip("10.0.0.2"), IPPROTO_UDP, Packet(8));
  const Packet report = host_unreachable(*IpPacket::parse(datagram), ip("10.0.0.3")).value();
  EXPECT_FALSE(host_unreachable(*IpPacket::parse(report), ip("10.0.0.3")));
  EXPECT_FALSE(echo_reply(*IpPacket::parse(report)));
}

// A stretch of a TCP stream as the kernel hands it over, with its segments and what they join into.
class Stream : public testing::TestWithParam<const char*> {
 protected:
  static constexpr size_t kTcpBytes = 32;

  void make(size_t data_bytes, u16 segment_bytes) {
    Packet tcp = random_bytes(random, kTcpBytes + data_bytes);
    tcp[12] = kTcpBytes / 4 << 4;
    tcp[13] = TH_ACK | TH_PUSH;
    whole = IpPacket::make(ip(GetParam()), ip(GetParam()), IPPROTO_TCP, tcp);
    const u16 start = whole.size() - tcp.size();
    store_be<u16>(&whole[start + 16], IpPacket::parse(whole)->pseudo_header(tcp.size()).sum());
    const u8 kind = start == Ipv4Header::kBytes ? Offload::kTcpOverIpv4 : Offload::kTcpOverIpv6;
    offload = {Offload::kNeedsChecksum, kind, u16(start + kTcpBytes), segment_bytes, start, 16};
    segments.clear();
    for (Segmenter segmenter(offload, whole); segmenter.next_size() != 0;)
      segmenter.write_next(segments.emplace_back(segmenter.next_size()));
  }

  std::vector<std::pair<Offload, Packet>> join() const {
    std::vector<std::pair<Offload, Packet>> joined;
    Coalescer coalescer([&](const Offload& left, std::span<const ConstBytes> parts) {
      Packet& packet = joined.emplace_back(left, Packet()).second;
      for (const ConstBytes part : parts) append(packet, part);
    });
    for (const Packet& segment : segments) coalescer.add(IpPacket::parse(segment).value());
    coalescer.flush();
    return joined;
  }

  std::mt19937 random{7};
  Packet whole;
  Offload offload;
  std::vector<Packet> segments;
};

TEST_P(Stream, IsCutIntoIntactSegmentsThatJoinUpAgain) {
  for (int round = 0; round < 200; ++round) {
    const u16 segment_bytes = 200 + random() % 3800;
    const size_t data_bytes = segment_bytes + 1 + random() % 60'000;
    make(data_bytes, segment_bytes);
    ASSERT_EQ(segments.size(), (data_bytes + segment_bytes - 1) / segment_bytes);
    for (const Packet& segment : segments) ASSERT_TRUE(IpPacket::parse(segment)->is_intact());
    const auto joined = join();
    ASSERT_EQ(joined.size(), 1);
    ASSERT_EQ(joined[0].second, whole);
    ASSERT_TRUE(std::ranges::equal(bytes_of(joined[0].first), bytes_of(offload)));
  }
}

TEST_P(Stream, LeavesADamagedSegmentForTheKernelToRefuse) {
  make(5000, 1000);
  segments[2].back() ^= 1;
  const auto joined = join();
  ASSERT_EQ(joined.size(), 3);
  EXPECT_EQ(joined[1].second, segments[2]);
  EXPECT_EQ(joined[1].first.flags, 0);
}

TEST_P(Stream, IsNotJoinedAcrossAGap) {
  make(5000, 1000);
  segments.erase(segments.begin() + 2);
  EXPECT_EQ(join().size(), 2);
}

INSTANTIATE_TEST_SUITE_P(Families, Stream, testing::Values("10.0.0.1", "fd00::1"));

}  // namespace
}  // namespace uhca::daemon::netdev
