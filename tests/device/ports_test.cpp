// A port is read in the way that its card allows, and its demands on addresses are met.
#include <fstream>

#include "device/port_query.h"
#include "tests/device/rig.h"
#include "verbs/address.h"

namespace uhca::device {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;

class PortsOf : public HcaRig, public testing::WithParamInterface<const char*> {};

TEST_P(PortsOf, AreReadWithNoRefusal) {
  open(GetParam());
  const model::HostPort truth = fabric->host_port({host(), 1});
  const ibv_port_attr port = must(query_port(hca->device(), 1));
  EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
  EXPECT_EQ(port.phys_state, 5);
  EXPECT_EQ(port.lid, raw(truth.lid));
  EXPECT_EQ(port.max_mtu, IBV_MTU_4096);
  EXPECT_EQ(port.active_mtu, IBV_MTU_4096);
  EXPECT_EQ(port.max_vl_num, 4);
  EXPECT_EQ(port.max_msg_sz, 1U << 30);
  EXPECT_EQ(port.gid_tbl_len, 8);
  EXPECT_EQ(port.pkey_tbl_len, 128);
  EXPECT_EQ(port.flags, 0);
  EXPECT_EQ(describe_link_rate(hca->device(), 1, port), "100 Gb/sec (4X EDR)");

  const std::vector<ibv_gid> gids = must(query_gids(hca->device(), 1));
  ASSERT_EQ(gids.size(), truth.gids.size());
  for (size_t i = 0; i < gids.size(); ++i) EXPECT_EQ(std::to_array(gids[i].raw), truth.gids[i]);
  EXPECT_THAT(must(query_pkeys(hca->device(), 1)), testing::ElementsAreArray(truth.pkeys));
  EXPECT_EQ(must(query_node_description(hca->device())), fabric->name(host()));
  EXPECT_TRUE(fails_with(query_port(hca->device(), 2), EINVAL, "no port 2"));
  EXPECT_THAT(trace, Each(Not(HasSubstr("failed"))));
}

INSTANTIATE_TEST_SUITE_P(Cards, PortsOf,
                         testing::Values("no_ib_virt", "ib_virt", "vf", "vf,no_ib_virt"));

class RateOf : public HcaRig,
               public testing::WithParamInterface<std::tuple<const char*, const char*>> {};

TEST_P(RateOf, IsTheCable) {
  const auto [quirks, rate] = GetParam();
  const std::string path = testing::TempDir() + fmt::format("uhca-rate-{}.net", getpid());
  std::ofstream(path) << fmt::format("Hca 1 \"a\"\n[1] \"b\"[1] {}\n\nHca 1 \"b\"\n", rate);
  open(quirks, path);
  std::remove(path.c_str());
  const std::string described =
      describe_link_rate(hca->device(), 1, must(query_port(hca->device(), 1)));
  EXPECT_THAT(described, testing::EndsWith(fmt::format("({}X {})", rate[0], rate + 2)));
}

INSTANTIATE_TEST_SUITE_P(Cards, RateOf,
                         testing::Combine(testing::Values("no_ib_virt", "ib_virt"),
                                          testing::Values("1xSDR", "4xQDR", "4xFDR10", "4xFDR",
                                                          "2xHDR", "4xNDR", "4xXDR")));

using Addresses = HcaRig;

TEST_F(Addresses, NeedAGrhWhereThePortRequiresOne) {
  open("grh");
  EXPECT_EQ(must(query_port(hca->device(), 1)).flags, IBV_QPF_GRH_REQUIRED);
  ibv_ah_attr path{.dlid = 2, .port_num = 1};
  EXPECT_TRUE(fails_with(verbs::make_address_handle(*context, path), EINVAL, "set is_global"));
  EXPECT_TRUE(fails_with(connect(path), EINVAL, "set is_global"));
  path.is_global = 1;
  EXPECT_TRUE(verbs::make_address_handle(*context, path));
  EXPECT_TRUE(connect(path));
}

TEST_F(Addresses, CarryEachStaticRateInTheCardsCode) {
  open("cx7");
  for (const auto& [rate, code] :
       std::initializer_list<std::pair<u8, u32>>{{IBV_RATE_2_5_GBPS, 7},
                                                 {IBV_RATE_40_GBPS, 12},
                                                 {IBV_RATE_120_GBPS, 15},
                                                 {IBV_RATE_56_GBPS, 1},
                                                 {IBV_RATE_25_GBPS, 2},
                                                 {IBV_RATE_100_GBPS, 3},
                                                 {IBV_RATE_200_GBPS, 4},
                                                 {IBV_RATE_50_GBPS, 5},
                                                 {IBV_RATE_400_GBPS, 6},
                                                 {IBV_RATE_300_GBPS, 4},
                                                 {IBV_RATE_600_GBPS, 6}}) {
    const ibv_ah_attr path{.dlid = 2, .static_rate = rate, .port_num = 1};
    must(connect(path));
    EXPECT_THAT(last("INIT2RTR_QP"), HasSubstr(fmt::format("stat_rate={:#x} ", code)));
    EXPECT_EQ(must(verbs::make_address_handle(*context, path)).vector.stat_rate_sl, code << 4);
  }
}

TEST_F(Addresses, FallBackToARateThatTheCardHas) {
  open("cx5");
  must(connect({.dlid = 2, .static_rate = IBV_RATE_200_GBPS, .port_num = 1}));
  EXPECT_THAT(last("INIT2RTR_QP"), HasSubstr("stat_rate=0x3 "));
  must(connect({.dlid = 2, .port_num = 1}));
  EXPECT_THAT(last("INIT2RTR_QP"), Not(HasSubstr("stat_rate")));
}

TEST_F(Addresses, WithNoSuchRateFailOnlyForAConnection) {
  open();
  const ibv_ah_attr path{.dlid = 2, .static_rate = 99, .port_num = 1};
  EXPECT_TRUE(fails_with(connect(path), EINVAL, "static_rate 99"));
  EXPECT_EQ(must(verbs::make_address_handle(*context, path)).vector.stat_rate_sl, 0);
}

}  // namespace
}  // namespace uhca::device
