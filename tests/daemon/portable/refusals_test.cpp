// What follows when rdma_cm refuses a call.
#include "tests/daemon/rdma_cm_fixture.h"

namespace uhca::test {
namespace {

using Call = int(rdma_cm_id*, rdma_conn_param*);

int reject(rdma_cm_id* id, rdma_conn_param* parameters) {
  return rdma_reject(id, parameters->private_data, parameters->private_data_len);
}

// Makes the call with so many bytes of private data, and returns zero or its errno.
int error_of(Call call, rdma_cm_id* id, uint8_t bytes) {
  const std::string data = std::string("data").append(256, '\0');
  rdma_conn_param parameters{.private_data = data.data(), .private_data_len = bytes};
  errno = 0;
  return call(id, &parameters) == 0 ? 0 : errno != 0 ? errno : -1;
}

struct Space {
  const char* name;
  rdma_port_space space;
  uint8_t room_in_request;
  uint8_t room_in_reply;
  uint8_t room_in_rejection;
  rdma_cm_event_type rejection;
  int rejection_status;
};

class Refusals : public RdmaCm, public testing::WithParamInterface<Space> {
 protected:
  rdma_cm_id* pending_request() {
    request(Address(kHost0, port), GetParam().space);
    rdma_cm_id* id = requested();
    add_qp(id);
    return id;
  }

  Seen expect_rejection() {
    const Seen seen = expect(client, GetParam().rejection);
    EXPECT_EQ(seen.status, GetParam().rejection_status);
    return seen;
  }

  uint16_t port = listen("0.0.0.0", GetParam().space);
};

TEST_P(Refusals, ARefusedAcceptRejectsTheClient) {
  for (int round = 0; round < 10; ++round) {
    rdma_cm_id* id = pending_request();
    EXPECT_EQ(error_of(rdma_accept, id, GetParam().room_in_reply + 1), EINVAL);
    EXPECT_EQ(expect_rejection().private_data, "");
    EXPECT_EQ(error_of(rdma_accept, id, GetParam().room_in_reply + 1), EINVAL);
    EXPECT_EQ(error_of(rdma_accept, id, 5), EINVAL);
    EXPECT_EQ(error_of(reject, id, 5), EINVAL);
    EXPECT_FALSE(readable(server));
  }
  EXPECT_EQ(error_of(rdma_accept, pending_request(), GetParam().room_in_reply), 0);
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_ESTABLISHED).private_data, "data");
}

TEST_P(Refusals, ARefusedRejectLeavesTheRequestOpen) {
  rdma_cm_id* id = pending_request();
  EXPECT_EQ(error_of(reject, id, GetParam().room_in_rejection + 1), EINVAL);
  EXPECT_EQ(error_of(reject, id, GetParam().room_in_rejection), 0);
  EXPECT_EQ(expect_rejection().private_data, "data");
  EXPECT_EQ(error_of(rdma_accept, id, 5), EINVAL);
}

TEST_P(Refusals, ARefusedConnectCanBeRepeated) {
  rdma_cm_id* id = routed(Address(kHost0, port), GetParam().space);
  EXPECT_EQ(error_of(rdma_connect, id, GetParam().room_in_request + 1), EINVAL);
  EXPECT_EQ(error_of(rdma_connect, id, 255), EINVAL);
  EXPECT_EQ(error_of(rdma_connect, id, GetParam().room_in_request), 0);
  EXPECT_EQ(error_of(rdma_connect, id, 5), EINVAL);
  const Seen seen = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
  ids.push_back(seen.id);
  EXPECT_EQ(seen.private_data, "data");
}

INSTANTIATE_TEST_SUITE_P(
    , Refusals,
    testing::Values(Space{"Tcp", RDMA_PS_TCP, 56, 196, 148, RDMA_CM_EVENT_REJECTED, 28},
                    Space{"Udp", RDMA_PS_UDP, 180, 136, 136, RDMA_CM_EVENT_UNREACHABLE, 2}),
    [](const auto& each) { return each.param.name; });

TEST_F(RdmaCm, EstablishingARequestRejectsIt) {
  request(Address(kHost0, listen()));
  EXPECT_EQ(rdma_establish(requested()), -1);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(RdmaCm, ARejectedRequestTakesNoQp) {
  request(Address(kHost0, listen()));
  rdma_cm_id* id = requested();
  ASSERT_EQ(rdma_reject(id, nullptr, 0), 0);
  ibv_qp_init_attr attr{.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  EXPECT_EQ(rdma_create_qp(id, nullptr, &attr), -1);
  EXPECT_EQ(errno, EINVAL);
}

}  // namespace
}  // namespace uhca::test
