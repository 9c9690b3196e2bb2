// What rdma_cm asks of the subnet administrator. The class Policies in rdma_cm_stock_test.py runs
// each suite on host0: Policy under an OpenSM with settings of its own, StaticPolicy under none.
#include <infiniband/ib.h>

#include <cstring>

#include "tests/daemon/rdma_cm_fixture.h"

namespace uhca::test {
namespace {

constexpr uint8_t kUrgentQosClass = 40;
constexpr uint8_t kUrgentSl = 5;
constexpr uint8_t kPartitionSl = 3;
constexpr uint32_t kBroadcastQkey = 0x5151;

class Policy : public RdmaCm {
 protected:
  ibv_sa_path_rec path_with(uint8_t tos, sockaddr* from, Address to) {
    rdma_cm_id* id = create(client);
    EXPECT_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos), 0);
    EXPECT_EQ(rdma_resolve_addr(id, from, to, kPatienceMs), 0);
    expect(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, kPatienceMs), 0);
    expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id->route.num_paths > 0 ? *id->route.path_rec : throw std::runtime_error("no path");
  }

  rdma_cm_id* bound(rdma_port_space space, sockaddr* address) {
    rdma_cm_id* id = create(client, space);
    EXPECT_EQ(rdma_bind_addr(id, address), 0);
    add_qp(id);
    return id;
  }

  rdma_ud_param join(rdma_cm_id* id, sockaddr* group) {
    EXPECT_EQ(rdma_join_multicast(id, group, nullptr), 0);
    return expect(client, RDMA_CM_EVENT_MULTICAST_JOIN).datagram;
  }

  static uint32_t qkey_of(const rdma_cm_id* id) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    EXPECT_EQ(ibv_query_qp(id->qp, &attr, IBV_QP_QKEY, &init), 0);
    return attr.qkey;
  }
};

TEST_F(Policy, AnIpv4TypeOfServiceIsTheQosClass) {
  EXPECT_EQ(path_with(0, nullptr, Address(kHost1)).sl, kPartitionSl);
  EXPECT_EQ(path_with(kUrgentQosClass, nullptr, Address(kHost1)).sl, kUrgentSl);
  EXPECT_EQ(path_with(kUrgentQosClass, nullptr, Address("fd75:6863:6100::2")).sl, kPartitionSl);
}

TEST_F(Policy, AGroupTakesAfterTheBroadcastGroupButForItsQkey) {
  const rdma_ud_param group = join(bound(RDMA_PS_UDP, Address(kHost0)), Address("239.1.2.3"));
  EXPECT_EQ(group.ah_attr.sl, kPartitionSl);
  EXPECT_EQ(group.ah_attr.grh.traffic_class, 32);
  EXPECT_EQ(group.ah_attr.grh.flow_label, 9U);
  EXPECT_EQ(group.qkey, uint32_t{RDMA_UDP_QKEY});
}

TEST_F(Policy, AnIpoibGroupHasTheBroadcastGroupsQkeyAndRateToo) {
  rdma_cm_id* id = bound(RDMA_PS_IPOIB, Address(kHost0));
  EXPECT_EQ(qkey_of(id), kBroadcastQkey);
  const rdma_ud_param group = join(id, Address("239.1.2.4"));
  EXPECT_EQ(group.qkey, kBroadcastQkey);
  EXPECT_EQ(group.ah_attr.sl, kPartitionSl);
  EXPECT_EQ(group.ah_attr.static_rate, IBV_RATE_40_GBPS);
}

TEST_F(Policy, AnIpoibServerAnswersWithTheBroadcastGroupsQkey) {
  rdma_cm_id* listener = create(server, RDMA_PS_IPOIB);
  ASSERT_EQ(rdma_bind_addr(listener, Address(kHost0)), 0);
  ASSERT_EQ(rdma_listen(listener, 0), 0);
  request(Address(kHost0, ntohs(rdma_get_src_port(listener))), RDMA_PS_IPOIB);
  rdma_conn_param parameters{.qp_num = 0x77};
  ASSERT_EQ(rdma_accept(requested(), &parameters), 0);
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_ESTABLISHED).datagram.qkey, kBroadcastQkey);
}

TEST_F(Policy, APartitionWithNoBroadcastGroupStillHasGroups) {
  ibv_gid gid{};
  ASSERT_EQ(ibv_query_gid(bound(RDMA_PS_UDP, Address(kHost0))->verbs, 1, 0, &gid), 0);
  sockaddr_ib own{.sib_family = AF_IB, .sib_pkey = htons(0x8011)};
  std::memcpy(&own.sib_addr, &gid, sizeof gid);
  sockaddr_ib any{.sib_family = AF_IB};
  rdma_cm_id* id = bound(RDMA_PS_UDP, reinterpret_cast<sockaddr*>(&own));
  const rdma_ud_param group = join(id, reinterpret_cast<sockaddr*>(&any));
  EXPECT_EQ(group.ah_attr.sl, 0);
  EXPECT_EQ(group.qkey, uint32_t{RDMA_UDP_QKEY});
}

TEST_F(Policy, ANativeAddressIsReachedFromAPortInItsPartition) {
  ibv_gid gid{};
  ASSERT_EQ(ibv_query_gid(bound(RDMA_PS_UDP, Address(kHost0))->verbs, 1, 0, &gid), 0);
  ++gid.raw[15];
  ++gid.raw[14];  // No port of host0 has this GID.
  sockaddr_ib to{.sib_family = AF_IB, .sib_pkey = htons(0x8022)};
  std::memcpy(&to.sib_addr, &gid, sizeof gid);
  rdma_cm_id* id = create(client);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&to), kPatienceMs), 0);
  expect(client, RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_EQ(id->port_num, 2);
}

// With `--sm static`, a path has the traffic class that its query asked for.
using StaticPolicy = Policy;

TEST_F(StaticPolicy, TheTrafficClassComesFromTheSourcesFlowInformation) {
  EXPECT_EQ(path_with(kUrgentQosClass, nullptr, Address(kHost1)).traffic_class, 0);
  Address from("fd75:6863:6100::1");
  from.storage.sin6_flowinfo = htonl(96 << 20 | 5);
  EXPECT_EQ(path_with(kUrgentQosClass, from, Address("fd75:6863:6100::2")).traffic_class, 96);
}

}  // namespace
}  // namespace uhca::test
