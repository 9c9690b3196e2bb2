// What the tests on two rails share. Each host's port N is on rail N.
#pragma once

#include "tests/support/fixture.h"
#include "tests/support/peer.h"

namespace uhca::test {

inline ibv_port_attr port_of(ibv_context* context, u8 rail) {
  ibv_port_attr port{};
  must(ibv_query_port(context, rail, &port));
  return port;
}

inline void await_rail(ibv_context* context, u8 rail) {
  require(eventually([&] { return port_of(context, rail).state == IBV_PORT_ACTIVE; }),
          "awaiting an active port");
}

// Both ends call this. A packet in each direction then arms them.
inline void rearm(Channel& channel, ibv_qp* qp, u8 rail, u8 timeout) {
  await_rail(qp->context, rail);
  ibv_qp_attr attr{
      .path_mig_state = IBV_MIG_REARM,
      .alt_ah_attr = {.dlid = channel.trade(port_of(qp->context, rail).lid), .port_num = rail},
      .alt_port_num = rail,
      .alt_timeout = timeout};
  must(ibv_modify_qp(qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
  channel.meet();
}

inline void expect_migration(ibv_qp* qp, u8 rail) {
  ibv_async_event event{};
  do {
    event = next_event(qp->context);
    EXPECT_NE(event.event_type, IBV_EVENT_PATH_MIG_ERR);
  } while (event.event_type != IBV_EVENT_PATH_MIG);
  EXPECT_EQ(event.element.qp, qp);
  const ibv_qp_attr attr = query(qp);
  EXPECT_EQ(attr.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(attr.path_mig_state, IBV_MIG_MIGRATED);
  EXPECT_EQ(attr.port_num, rail);
}

class Rails : public testing::Test {
 protected:
  void SetUp() override {
    for (const u8 rail : {1, 2}) await_rail(device_.context(), rail);
  }
  void TearDown() override {
    for (const char* cable : {"host0:1", "host0:2", "host1:1", "host1:2"})
      uhca({"link", "up", cable});
    for (const char* cable : {"host1:1", "host1:2"}) uhca({"link", "fault", cable, "--clear"});
  }

  const Device device_;
};

}  // namespace uhca::test
