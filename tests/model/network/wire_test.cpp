#include <random>
#include <set>

#include "ib/codec.h"
#include "ib/crc.h"
#include "tests/model/network/every_opcode.h"
#include "tests/model/network/rig.h"

namespace uhca::model {
namespace {

using namespace std::chrono_literals;

auto fields_of(const Packet& p) {
  const Grh grh = p.grh.value_or(Grh{});
  return std::tuple(p.vl, p.sl, p.dlid, p.slid, p.grh.has_value(), grh.source, grh.destination,
                    grh.flow_label, grh.traffic_class, grh.hop_limit, p.transport, p.kind,
                    p.solicited, p.migrated, p.ack_request, p.pkey, p.dest_qp, p.psn, p.qkey,
                    p.source_qp, p.xrc_srq, p.address, p.rkey, p.dma_length, p.swap_or_add,
                    p.compare, p.syndrome, p.msn, p.original, p.immediate, p.access_key,
                    p.connection, p.head_psn, p.payload);
}

TEST(Codec, EveryOpcodeComesBackAsItWent) {
  const std::vector<Packet> packets = every_opcode();
  EXPECT_EQ(packets.size(), 23U + 12 + 2 + 23 + 23);
  for (const Packet& packet : packets) {
    const std::vector<u8> frame = encode(packet);
    EXPECT_EQ(frame.size(), wire_bytes(packet) + kVcrcBytes);
    EXPECT_TRUE(fields_of(decode(frame).value()) == fields_of(packet)) << packet.psn;
  }
}

TEST(Codec, MigReqIsSetUnlessTheSenderIsReadyToMigrate) {
  Packet packet = every_opcode()[0];
  EXPECT_EQ(encode(packet)[kLrhBytes + 1] & 0x40, 0x40);
  packet.migrated = false;
  EXPECT_EQ(encode(packet)[kLrhBytes + 1] & 0x40, 0);
  EXPECT_FALSE(decode(encode(packet)).value().migrated);
}

template <class Crc>
Crc crc_bit_by_bit(ConstBytes bytes, Crc polynomial) {
  auto crc = static_cast<Crc>(~0U);
  for (const u8 byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 != 0 ? polynomial : 0);
  }
  return ~crc;
}

TEST(Codec, BothCrcsAreRightAtEveryLength) {
  std::vector<u8> noise(4300);
  std::ranges::generate(noise, std::mt19937(1));
  for (size_t size = 0; size < 4200; size += size < 300 ? 1 : 97) {
    const ConstBytes bytes = ConstBytes(noise).subspan(size % 17, size);
    ib::Crcs crcs(bytes.first(size % 61), bytes.first(size % 61));
    crcs.add(bytes.subspan(size % 61));
    ASSERT_EQ(crcs.crc16(), crc_bit_by_bit<u16>(bytes, 0xd008)) << size;
    ASSERT_EQ(crcs.crc32(), crc_bit_by_bit<u32>(bytes, 0xedb88320)) << size;
    ASSERT_EQ(ib::crc32_of(bytes.first(size % 61), bytes.subspan(size % 61)), crcs.crc32()) << size;
  }
}

TEST(Codec, TakesAKnownPacketWithItsCrcs) {
  const std::vector<u8> frame{
      0x70, 0x12, 0x37, 0x5c, 0x00, 0x0e, 0x17, 0xd2, 0x0a, 0x20, 0x24, 0x87, 0x00, 0x87, 0xb1,
      0xb3, 0x00, 0x0d, 0xec, 0x2a, 0x01, 0x71, 0x0a, 0x1c, 0x01, 0x5d, 0x40, 0x02, 0x38, 0xf2,
      0x7a, 0x05, 0x00, 0x00, 0x00, 0x0e, 0xbb, 0x88, 0x4d, 0x85, 0xfd, 0x5c, 0xfb, 0xa4, 0x72,
      0x8b, 0xc0, 0x69, 0x0e, 0xd4, 0x00, 0x00, 0x96, 0x25, 0xb7, 0x5a, 0x45, 0xfa};
  std::vector<u8> sealed = frame;
  seal(sealed);
  EXPECT_EQ(sealed, frame);
  const Packet packet = decode(frame).value();
  EXPECT_EQ(packet.kind, PacketKind::kWriteOnly);
  EXPECT_EQ(packet.payload.size(), 14U);
  EXPECT_EQ(packet.rkey, 0x38f27a05U);
}

TEST(Codec, TheIcrcLeavesOutWhatSwitchesAndRoutersChange) {
  const auto icrc = [](const Packet& packet) {
    const std::vector<u8> frame = encode(packet);
    return std::vector(frame.end() - 6, frame.end() - 2);
  };
  for (const bool global : {false, true}) {
    Packet packet = every_opcode()[global ? 1 : 0];
    const auto before = icrc(packet);
    packet.vl = 6;
    if (global) packet.grh->hop_limit = packet.grh->traffic_class = packet.grh->flow_label = 1;
    EXPECT_EQ(icrc(packet), before);
    packet.dlid = Lid{9};
    EXPECT_EQ(icrc(packet) == before, global);
  }
}

TEST(Codec, RefusesEveryFlippedBitAndEveryTruncation) {
  std::vector<u8> frame = encode(every_opcode()[11]);
  for (size_t bit = 0; bit < frame.size() * 8; ++bit) {
    frame[bit / 8] ^= 1 << bit % 8;
    EXPECT_FALSE(decode(frame)) << bit;
    frame[bit / 8] ^= 1 << bit % 8;
    EXPECT_FALSE(decode(ConstBytes(frame).first(bit / 8)));
  }
}

TEST(Codec, ChecksHeadersThatHaveGoodCrcs) {
  std::mt19937 random(3);
  const std::vector<Packet> packets = every_opcode();
  size_t refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::vector<u8> frame = encode(packets[random() % packets.size()]);
    frame[random() % 20] = random();
    if (frame.size() >= 66 || (frame[1] & 3) != 3) seal(frame);
    const auto packet = decode(frame);
    refused += packet ? 0 : 1;
    EXPECT_TRUE(!packet || encode(*packet).size() == frame.size());
  }
  EXPECT_GT(refused, 500U);
}

class Cables : public FabricRig {
 protected:
  void SetUp() override { build_managed(default_topology()); }

  void send(u32 first, u32 count) {
    adapter("host1");
    for (u32 psn = first; psn < first + count; ++psn) {
      fabric->transmit(port("host0"), datagram("host0", "host1", psn));
    }
  }

  // Clears the fault, waits for the path to be clean, and returns the PSNs that arrived.
  std::vector<u32> drain() {
    EXPECT_TRUE(fabric->set_fault(port("host0"), std::nullopt));
    const auto deadline = Clock::now() + 30s;
    while (!trace("host0", "host1").clean && Clock::now() < deadline) loop->run_once(10ms);
    std::vector<u32> psns;
    for (const Packet& packet : std::exchange(adapter("host1").packets, {}))
      psns.push_back(packet.psn);
    return psns;
  }

  std::vector<u32> through(const CableFault& fault, u32 count) {
    EXPECT_TRUE(fabric->set_fault(port("switch0:1"), fault));
    EXPECT_FALSE(trace("host0", "host1").clean);
    EXPECT_FALSE(trace("host1", "host0").clean);
    send(0, count);
    return drain();
  }
};

TEST_F(Cables, LossFollowsItsSeedAndIsCounted) {
  const auto arrived = through({.drop = 0.1, .seed = 7}, 1000);
  EXPECT_NEAR(arrived.size(), 900, 40);
  EXPECT_EQ(count("switch0:1", Counter::kSymbolErrors), 1000 - arrived.size());
  EXPECT_EQ(count("host0", Counter::kXmitPackets), 1000U);
  EXPECT_EQ(through({.drop = 0.1, .seed = 7}, 1000), arrived);
  EXPECT_NE(through({.drop = 0.1, .seed = 8}, 1000), arrived);
}

TEST_F(Cables, TheReceiverRefusesAndCountsCorruptPackets) {
  const auto arrived = through({.corrupt = 0.5}, 400);
  EXPECT_NEAR(arrived.size(), 200, 40);
  EXPECT_EQ(count("switch0:1", Counter::kRcvErrors), 400 - arrived.size());
}

TEST_F(Cables, DuplicateAndReorderLoseNothing) {
  const auto doubled = through({.duplicate = 1}, 50);
  EXPECT_EQ(doubled.size(), 100U);
  EXPECT_EQ(std::set(doubled.begin(), doubled.end()).size(), 50U);
  const auto shuffled = through({.reorder = 0.3}, 200);
  EXPECT_EQ(std::set(shuffled.begin(), shuffled.end()).size(), 200U);
  EXPECT_FALSE(std::ranges::is_sorted(shuffled));
}

TEST_F(Cables, APathStaysUncleanAndInOrderUntilDelayedPacketsHaveArrived) {
  const auto start = Clock::now();
  ASSERT_TRUE(fabric->set_fault(port("host0"), CableFault{.delay = 30ms}));
  send(0, 3);
  ASSERT_TRUE(fabric->set_fault(port("host0"), std::nullopt));
  EXPECT_FALSE(trace("host0", "host1").clean);
  send(3, 2);
  EXPECT_EQ(drain(), (std::vector<u32>{0, 1, 2, 3, 4}));
  EXPECT_GE(Clock::now() - start, 30ms);
}

TEST_F(Cables, RefuseWhatMakesNoSense) {
  EXPECT_EQ(fabric->set_fault(port("host0"), CableFault{.drop = 1.5}).error().code, EINVAL);
  EXPECT_EQ(fabric->set_fault(port("host0"), CableFault{.delay = 61s}).error().code, EINVAL);
  EXPECT_EQ(fabric->plug(port("switch0:3"), false).error().message, "switch0:3 has no cable");
  EXPECT_EQ(fabric->start_capture("/dev/full").error().code, ENOSPC);
  EXPECT_TRUE(trace("host0", "host1").clean);
}

TEST_F(Cables, LeadOutOfTheProcessAsBytes) {
  struct : RemoteCable {
    void send(ConstBytes frame) override { last.assign(frame.begin(), frame.end()); }
    void offer_changed() override {}
    std::vector<u8> last;
  } cable;
  fabric->lead_out(port("switch0:2"), &cable);
  EXPECT_FALSE(trace("host0", "host1").clean);
  send(5, 1);
  settle();
  EXPECT_TRUE(adapter("host1").packets.empty());

  fabric->lead_in(port("host1"), cable.last);
  fabric->lead_in(port("host1"), ConstBytes(cable.last).first(9));
  settle();
  EXPECT_EQ(adapter("host1").packets.at(0).psn, 5U);
  EXPECT_EQ(count("host1", Counter::kRcvErrors), 1U);
}

}  // namespace
}  // namespace uhca::model
