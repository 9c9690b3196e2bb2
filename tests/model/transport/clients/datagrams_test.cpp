// Datagrams and multicast on the fast path, against the same messages as packets.
#include <fstream>
#include <random>
#include <thread>

#include "tests/model/transport/clients/counters.h"

namespace uhca::test {
namespace {

constexpr ibv_gid kGroup{.raw = {0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7}};
constexpr u16 kGroupLid = 0xc007;
constexpr u32 kGroupQp = 0xffffff;
constexpr u32 kDatagrams = 600;
constexpr u64 kDatagramSlot = 2048;
constexpr Shape kDatagramShape{kDatagrams * kDatagramSlot, kDatagrams, kDatagrams, IBV_QPT_UD};

Owned<ibv_ah> handle_for(const Device& device, u16 lid, const ibv_gid* gid) {
  ibv_ah_attr attr = address_for(device.context(), lid);
  if (gid != nullptr) std::tie(attr.is_global, attr.grh.dgid) = std::pair(1, *gid);
  Owned<ibv_ah> handle(ibv_create_ah(device.pd(), &attr), ibv_destroy_ah);
  require(handle != nullptr, "ibv_create_ah");
  return handle;
}

using Counts = std::array<u64, 4>;

Counts port_counts(const Device& device, const std::string& way) {
  const std::string folder =
      std::string(device.context()->device->ibdev_path) + "/ports/1/counters/";
  const auto count = [&](const std::string& name) {
    u64 value = 0;
    require(static_cast<bool>(std::ifstream(folder + name) >> value), "reading a counter");
    return value;
  };
  return {count("port_" + way + "_data"), count("port_" + way + "_packets"),
          count("unicast_" + way + "_packets"), count("multicast_" + way + "_packets")};
}

Counts operator-(Counts later, const Counts& earlier) {
  std::ranges::transform(later, earlier, later.begin(), std::minus());
  return later;
}

enum Addressing : u8 { kByLid, kByGid, kToGroup };

struct Datagram {
  Addressing addressing;
  u32 size;
  bool has_immediate;
  unsigned flags;
};

// The addressing comes in runs, most of which are long enough for the connection to follow.
std::vector<Datagram> plan_datagrams(u32 seed) {
  std::mt19937 random(seed);
  std::vector<Datagram> plan;
  while (plan.size() < kDatagrams) {
    const auto addressing = static_cast<Addressing>(random() % 3);
    for (u32 left = random() % 150; left != 0 && plan.size() < kDatagrams; --left) {
      const u32 size = random() % (random() % 2 == 0 ? 100 : kDatagramSlot - kGrhBytes);
      const unsigned flags = (size <= 128 && random() % 2 == 0 ? raw(IBV_SEND_INLINE) : 0U) |
                             (random() % 2 == 0 ? raw(IBV_SEND_SIGNALED) : 0U);
      plan.push_back({addressing, size, random() % 4 == 0, flags});
    }
  }
  plan.back().flags |= IBV_SEND_SIGNALED;
  return plan;
}

struct Recipient {
  QpAddress address;
  ibv_gid gid;
};

void send_plans(Channel& channel) {
  const Device device;
  while (const auto seed = channel.receive<u32>()) {
    const Endpoint end(device, kDatagramShape);
    connect(end.qp.get(), {});
    const auto [to, gid] = channel.receive<Recipient>();
    channel.send(device.address_of(*end.qp));
    const std::array handles{handle_for(device, to.lid, nullptr), handle_for(device, to.lid, &gid),
                             handle_for(device, kGroupLid, &kGroup)};
    const Counts before = port_counts(device, "xmit");
    const u64 fast_before = fast_messages(*end.qp);
    u64 index = 0;
    for (const Datagram& each : plan_datagrams(seed)) {
      fill(end.bytes(index * kDatagramSlot, each.size), index);
      post(end.qp.get(), {.opcode = each.has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
                          .local = end.part(index * kDatagramSlot, each.size),
                          .remote = {.rkey = each.addressing == kToGroup ? kGroupQp : to.qp},
                          .id = index,
                          .operand = index,
                          .flags = each.flags,
                          .ah = handles[each.addressing].get()});
      if ((each.flags & IBV_SEND_SIGNALED) != 0) {
        ASSERT_EQ(await_success(end.cq.get()).wr_id, index);
      }
      ++index;
    }
    channel.meet();
    channel.send(port_counts(device, "xmit") - before);
    channel.send(fast_messages(*end.qp) - fast_before);
  }
}

void expect_datagram(const Datagram& sent, u64 index, QpAddress from, const ibv_gid& own_gid,
                     const ibv_wc& got, ConstBytes slot) {
  EXPECT_EQ(std::tuple(got.wr_id, got.byte_len, got.src_qp, got.slid),
            std::tuple(index, kGrhBytes + sent.size, from.qp, from.lid));
  EXPECT_EQ(got.wc_flags, (sent.addressing != kByLid ? raw(IBV_WC_GRH) : 0U) |
                              (sent.has_immediate ? raw(IBV_WC_WITH_IMM) : 0U));
  EXPECT_TRUE(!sent.has_immediate || got.imm_data == index);
  EXPECT_TRUE(holds(slot.subspan(kGrhBytes, sent.size), index));
  const auto is_untouched = [](ConstBytes bytes) {
    return std::ranges::all_of(bytes, [](u8 byte) { return byte == 0xee; });
  };
  EXPECT_TRUE(is_untouched(slot.subspan(got.byte_len)));
  if (sent.addressing == kByLid) {
    EXPECT_TRUE(is_untouched(slot.first(kGrhBytes)));
    return;
  }
  // A BTH, a DETH and an ICRC follow the GRH too.
  const auto grh = from_bytes<ibv_grh>(slot);
  EXPECT_EQ(be16toh(grh.paylen), 24 + (sent.has_immediate ? 4 : 0) + align_up(sent.size, 4));
  EXPECT_EQ(std::tuple(be32toh(grh.version_tclass_flow), grh.hop_limit),
            std::tuple(0x60000000U, 1));
  EXPECT_TRUE(
      std::ranges::equal(std::span(grh.sgid.raw).first(8), std::span(own_gid.raw).first(8)));
  EXPECT_NE(grh.sgid.global.interface_id, own_gid.global.interface_id);
  EXPECT_TRUE(std::ranges::equal(grh.dgid.raw, (sent.addressing == kByGid ? own_gid : kGroup).raw));
}

struct Tally {
  std::vector<Counts> counts;
  u64 fast = 0;
};

// Odd seeds receive through an SRQ.
Tally receive_plans(u32 seeds) {
  Peer peer(send_plans);
  const Device device;
  Tally tally;
  for (u32 seed = 1; seed <= seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    peer.send(seed);
    const auto srq = device.create_srq(kDatagrams);
    Endpoint end(device, kDatagramShape);
    if (seed % 2 != 0) end.qp = device.create_qp(end.cq.get(), 1, IBV_QPT_UD, srq.get());
    connect(end.qp.get(), {});
    must(ibv_attach_mcast(end.qp.get(), &kGroup, kGroupLid));
    std::ranges::fill(end.pages.bytes(), 0xee);
    for (u64 index = 0; index < kDatagrams; ++index)
      post_receive(end.qp.get(), end.part(index * kDatagramSlot, kDatagramSlot), index);
    Recipient us{device.address_of(*end.qp)};
    must(ibv_query_gid(device.context(), 1, 0, &us.gid));
    const Counts before = port_counts(device, "rcv");
    peer.send(us);
    const auto from = peer.receive<QpAddress>();
    u64 index = 0;
    for (const Datagram& each : plan_datagrams(seed)) {
      const ibv_wc got = await_success(end.cq.get());
      expect_datagram(each, index, from, us.gid, got,
                      end.bytes(index * kDatagramSlot, kDatagramSlot));
      ++index;
    }
    peer.meet();
    tally.counts.push_back(peer.receive<Counts>());
    EXPECT_EQ(tally.counts.back()[1], kDatagrams);
    EXPECT_EQ(port_counts(device, "rcv") - before, tally.counts.back());
    tally.fast += peer.receive<u64>();
    must(ibv_detach_mcast(end.qp.get(), &kGroup, kGroupLid));
  }
  peer.send(u32{0});
  EXPECT_TRUE(peer.finish());
  return tally;
}

class Datagrams : public testing::Test {
 protected:
  void TearDown() override { uhca({"link", "fault", "host1:1", "--clear"}); }

  static void expect_alike_in_both_forms() {
    const u32 seeds = setting("UHCA_TEST_PROGRAMS", 50) / 8 + 1;
    const Tally whole = receive_plans(seeds);
    EXPECT_GT(whole.fast, seeds * kDatagrams / 4);
    uhca({"link", "fault", "host1:1", "--delay", "1us"});
    const Tally packets = receive_plans(seeds);
    EXPECT_EQ(packets.fast, 0U);
    EXPECT_EQ(whole.counts, packets.counts);
  }
};

TEST_F(Datagrams, ArriveAndCountAlikeInBothForms) { expect_alike_in_both_forms(); }

TEST_F(Datagrams, ArriveAndCountAlikeWhenStaged) {
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) usleep(1000);
  });
  expect_alike_in_both_forms();
}

// Each service level is a route of its own, and there are more of them than a QP has tallies.
TEST_F(Datagrams, EveryRouteKeepsItsServiceLevelAndFollowsTheQkey) {
  constexpr u32 kRun = 50;
  const Device device;
  const Endpoint from(device, {.type = IBV_QPT_UD});
  const Endpoint to(device, {.type = IBV_QPT_UD});
  for (const Endpoint* end : {&from, &to}) connect(end->qp.get(), {});
  const auto send = [&](ibv_ah* handle) {
    post_receive(to.qp.get(), to.part(0, 64));
    perform(from.qp.get(),
            {.local = from.part(0, 8), .remote = {.rkey = to.qp->qp_num}, .ah = handle});
  };
  const u64 fast_before = fast_messages(*from.qp);
  ibv_ah_attr attr = address_for(device.context(), device.address_of(*to.qp).lid);
  Owned<ibv_ah> handle(nullptr, ibv_destroy_ah);
  for (u8 level = 0; level <= 16; ++level) {
    attr.sl = level % 16;
    handle.reset(ibv_create_ah(device.pd(), &attr));
    for (u32 sent = 0; sent < kRun; ++sent) {
      send(handle.get());
      ASSERT_EQ(await_success(to.cq.get()).sl, attr.sl);
    }
  }
  EXPECT_GT(fast_messages(*from.qp) - fast_before, kRun);

  ibv_qp_attr change{.qp_state = IBV_QPS_RTS, .qkey = kQkey + 1};
  must(ibv_modify_qp(to.qp.get(), &change, IBV_QP_STATE | IBV_QP_QKEY));
  send(handle.get());
  EXPECT_FALSE(eventually([&] { return poll(to.cq.get()).has_value(); }, kQuiet));
}

// Each run of this many datagrams has its own traffic class and hop limit, and uses the next of the
// six GIDs: RoCE v1 and v2, with IPv4 and IPv6.
constexpr u32 kRoceRun = 100;

void send_over_roce(Channel& channel) {
  const Device device;
  const Endpoint end(device, kDatagramShape);
  connect(end.qp.get(), {});
  const auto qp = channel.receive<u32>();
  for (int form = 0; form < 2; ++form) {
    const u64 fast_before = fast_messages(*end.qp);
    Owned<ibv_ah> handle(nullptr, ibv_destroy_ah);
    u32 index = 0;
    for (const Datagram& each : plan_datagrams(setting("UHCA_TEST_SEED", 1))) {
      if (index++ % kRoceRun == 0) {
        auto attr = channel.receive<ibv_ah_attr>();
        handle.reset(ibv_create_ah(device.pd(), &attr));
      }
      fill(end.bytes(0, each.size), index);
      perform(end.qp.get(), {.opcode = each.has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
                             .local = end.part(0, each.size),
                             .remote = {.rkey = qp},
                             .flags = each.flags | IBV_SEND_SIGNALED,
                             .ah = handle.get()});
    }
    channel.send(fast_messages(*end.qp) - fast_before);
  }
}

using RoceDatagrams = Datagrams;

TEST_F(RoceDatagrams, BringTheSameHeadersInBothForms) {
  Peer peer(send_over_roce);
  const Device device;
  const Endpoint end(device, kDatagramShape);
  connect(end.qp.get(), {});
  peer.send(end.qp->qp_num);
  const auto receive_all = [&] {
    std::ranges::fill(end.pages.bytes(), 0xee);
    for (u64 index = 0; index < kDatagrams; ++index)
      post_receive(end.qp.get(), end.part(index * kDatagramSlot, kDatagramSlot));
    std::vector<std::tuple<u32, unsigned, u32, u8, std::vector<u8>>> seen;
    for (u32 index = 0; index < kDatagrams; ++index) {
      if (const u8 run = index / kRoceRun; index % kRoceRun == 0) {
        ibv_ah_attr attr{.grh = {.sgid_index = run,
                                 .hop_limit = static_cast<u8>(60 + run),
                                 .traffic_class = static_cast<u8>(run << 2)},
                         .is_global = 1,
                         .port_num = 1};
        must(ibv_query_gid(device.context(), 1, attr.grh.sgid_index, &attr.grh.dgid));
        peer.send(attr);
      }
      const ibv_wc got = await_success(end.cq.get());
      const Bytes slot = end.bytes(index * kDatagramSlot, kDatagramSlot);
      seen.emplace_back(got.byte_len, got.wc_flags, got.src_qp, got.sl,
                        std::vector(slot.begin(), slot.end()));
    }
    return seen;
  };
  const auto whole = receive_all();
  EXPECT_GT(peer.receive<u64>(), kDatagrams / 4);
  uhca({"link", "fault", "host1:1", "--delay", "1us"});
  const auto packets = receive_all();
  EXPECT_EQ(peer.receive<u64>(), 0U);
  for (u32 index = 0; index < kDatagrams; ++index) ASSERT_EQ(whole[index], packets[index]) << index;
  EXPECT_TRUE(peer.finish());
}

// One sender on this host, and two QPs that may join its group.
class Multicast : public testing::Test {
 protected:
  static constexpr u32 kBurst = 100;

  Multicast() {
    for (const Endpoint* end : {&sender_, &first_, &second_}) connect(end->qp.get(), {});
  }

  // Sends a burst to the group, and returns how many of it each of the two has received.
  std::pair<u32, u32> burst(const ibv_gid& group = kGroup, u32 qp = kGroupQp) {
    const auto handle = handle_for(device_, kGroupLid, &group);
    for (; posted_[0] < kBurst; ++posted_[0]) post_receive(first_.qp.get(), first_.part(0, 64));
    for (; posted_[1] < kBurst; ++posted_[1]) post_receive(second_.qp.get(), second_.part(0, 64));
    fast_ = fast_messages(*sender_.qp);
    for (u32 sent = 0; sent < kBurst; ++sent) {
      perform(sender_.qp.get(),
              {.local = sender_.part(0, 8), .remote = {.rkey = qp}, .ah = handle.get()});
    }
    fast_ = fast_messages(*sender_.qp) - fast_;
    uhca({"status"});  // The daemon has delivered its packets by the time that it answers.
    while (poll(first_.cq.get())) --posted_[0];
    while (poll(second_.cq.get())) --posted_[1];
    return {kBurst - posted_[0], kBurst - posted_[1]};
  }

  static constexpr Shape kShape{kPageSize, kBurst, kBurst, IBV_QPT_UD};
  Device device_;
  Endpoint sender_{device_, kShape};
  Endpoint first_{device_, kShape};
  Endpoint second_{device_, kShape};
  std::array<u32, 2> posted_{};
  u64 fast_ = 0;
};

TEST_F(Multicast, FollowsEachChangeOfMembers) {
  EXPECT_EQ(burst(), std::pair(0U, 0U));
  must(ibv_attach_mcast(first_.qp.get(), &kGroup, kGroupLid));
  EXPECT_EQ(burst(), std::pair(kBurst, 0U));
  EXPECT_GT(fast_, kBurst / 2);
  must(ibv_attach_mcast(second_.qp.get(), &kGroup, kGroupLid));
  EXPECT_EQ(burst(), std::pair(kBurst, kBurst));
  must(ibv_detach_mcast(first_.qp.get(), &kGroup, kGroupLid));
  EXPECT_EQ(burst(), std::pair(0U, kBurst));
  EXPECT_GT(fast_, kBurst / 2);
  must(ibv_detach_mcast(second_.qp.get(), &kGroup, kGroupLid));
  EXPECT_EQ(burst(), std::pair(0U, 0U));
}

TEST_F(Multicast, TellsApartWhatSharesItsLid) {
  ibv_gid other = kGroup;
  ++other.raw[15];
  must(ibv_attach_mcast(first_.qp.get(), &kGroup, kGroupLid));
  must(ibv_attach_mcast(second_.qp.get(), &other, kGroupLid));
  EXPECT_EQ(burst(), std::pair(kBurst, 0U));
  EXPECT_EQ(burst(other), std::pair(0U, kBurst));
  EXPECT_EQ(burst(kGroup, first_.qp->qp_num), std::pair(0U, 0U));
  must(ibv_detach_mcast(first_.qp.get(), &kGroup, kGroupLid));
  must(ibv_detach_mcast(second_.qp.get(), &other, kGroupLid));
}

}  // namespace
}  // namespace uhca::test
