// A librdmacm server on two rails. No program can put an alternate path into a REQ through
// librdmacm, so the client writes its own.
#include <infiniband/umad_cm.h>
#include <rdma/rdma_cma.h>

#include "mad/cm/messages.h"
#include "tests/model/transport/clients/rails.h"

namespace uhca::test {
namespace {

using mad::cm::Req;

constexpr u32 kManagementQkey = 0x80010000;
constexpr u32 kClientPsn = 0x1234;
constexpr u8 kCmTimeout = 10;

struct RailEnd {
  u16 lid;
  ibv_gid gid;
};

std::array<RailEnd, 2> ends_of(ibv_context* context) {
  std::array<RailEnd, 2> ends{};
  for (const u8 rail : {1, 2}) {
    await_rail(context, rail);
    ends[rail - 1].lid = port_of(context, rail).lid;
    must(ibv_query_gid(context, rail, 0, &ends[rail - 1].gid));
  }
  return ends;
}

template <class Fields>
void describe_rail(Bytes req, const RailEnd& from, const RailEnd& to) {
  Fields::LocalLid::set(req, from.lid);
  Fields::RemoteLid::set(req, to.lid);
  Fields::LocalGid::set(req, from.gid.raw);
  Fields::RemoteGid::set(req, to.gid.raw);
  Fields::AckTimeout::set(req, kCmTimeout);
}

void send_req(const Device& device, u32 qp, u16 port, const std::array<RailEnd, 2>& server) {
  const Endpoint sender(device, {.type = IBV_QPT_UD});
  const Bytes req = sender.bytes(0, ib::kMadBytes);
  ib::start_mad(req, UMAD_CLASS_CM, mad::cm::kClassVersion, UMAD_METHOD_SEND, UMAD_CM_ATTR_REQ, 1);
  mad::cm::LocalId::set(req, getpid());
  Req::ServiceId::set(req, u64{RDMA_PS_TCP} << 16 | port);
  Req::Qpn::set(req, qp);
  Req::StartingPsn::set(req, kClientPsn);
  Req::RetryCount::set(req, 7);
  Req::Pkey::set(req, 0xffff);
  Req::Mtu::set(req, IBV_MTU_4096);
  Req::LocalResponseTimeout::set(req, 22);
  const auto own = ends_of(device.context());
  describe_rail<Req>(req, own[0], server[0]);
  describe_rail<Req::Alternate>(req, own[1], server[1]);
  Req::PrivateData::of(req)[1] = 0x40;  // The header says IPv4.
  Req::PrivateData::of(req)[32] = 198;  // Its destination is no wildcard.

  connect(sender.qp.get(), {});
  ibv_qp_attr attr{.qkey = kManagementQkey};
  must(ibv_modify_qp(sender.qp.get(), &attr, IBV_QP_QKEY));
  const auto ah = device.create_ah(server[0].lid);
  perform(sender.qp.get(), {.local = sender.part(0, req.size()),
                            .remote = {.rkey = 1},
                            .ah = ah.get(),
                            .qkey = kManagementQkey});
}

void client_with_two_paths(Channel& channel) {
  const Device device;
  const Endpoint end(device);
  const auto server = channel.trade(ends_of(device.context()));
  send_req(device, end.qp->qp_num, channel.receive<u16>(), server);
  const auto remote_qp = channel.receive<u32>();
  connect(end.qp.get(), {server[0].lid, remote_qp}, {.psn = kClientPsn});
  ibv_qp_attr attr{.path_mig_state = IBV_MIG_REARM,
                   .alt_ah_attr = {.dlid = server[1].lid, .port_num = 2},
                   .alt_port_num = 2};
  must(ibv_modify_qp(end.qp.get(), &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
  for (const u64 offset : {0, 8}) post_receive(end.qp.get(), end.part(offset, 8));
  channel.meet();
  for (const u64 offset : {0, 8}) {
    await_success(end.cq.get());
    EXPECT_EQ(end.word(offset), 100 + offset);
  }
  expect_migration(end.qp.get(), 2);
  channel.meet();
}

rdma_cm_id* await_cm(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  require(is_readable(channel->fd) && rdma_get_cm_event(channel, &event) == 0, "awaiting the CM");
  EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
  EXPECT_EQ(event->status, 0);
  rdma_cm_id* id = event->id;
  rdma_ack_cm_event(event);
  return id;
}

TEST_F(Rails, RdmaAcceptArmsAConnectionWhoseReqHasAnAlternatePath) {
  const std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel(
      rdma_create_event_channel(), rdma_destroy_event_channel);
  rdma_cm_id* made = nullptr;
  must(rdma_create_id(channel.get(), &made, nullptr, RDMA_PS_TCP));
  const Owned<rdma_cm_id> listener(made, rdma_destroy_id);
  sockaddr_in any{.sin_family = AF_INET};
  must(rdma_bind_addr(made, reinterpret_cast<sockaddr*>(&any)));
  must(rdma_listen(made, 1));
  Peer peer(client_with_two_paths);
  const auto client = peer.trade(ends_of(device_.context()));
  peer.send(ntohs(rdma_get_src_port(made)));

  const Owned<rdma_cm_id> held(await_cm(channel.get(), RDMA_CM_EVENT_CONNECT_REQUEST),
                               [](rdma_cm_id* id) {
                                 if (id->qp != nullptr) rdma_destroy_qp(id);
                                 return rdma_destroy_id(id);
                               });
  rdma_cm_id* id = held.get();
  ASSERT_EQ(id->route.num_paths, 2);
  EXPECT_EQ(ntohs(id->route.path_rec[1].dlid), client[1].lid);
  ibv_qp_init_attr shape{.cap = {2, 1, 1, 1, 8}, .qp_type = IBV_QPT_RC};
  must(rdma_create_qp(id, nullptr, &shape));
  // The client's own CM knows nothing of this connection, and would reject the REP.
  uhca({"link", "fault", "host1:1", "--drop", "100%"});
  must(rdma_accept(id, nullptr));
  must(rdma_notify(id, IBV_EVENT_COMM_EST));
  await_cm(channel.get(), RDMA_CM_EVENT_ESTABLISHED);
  uhca({"link", "fault", "host1:1", "--clear"});
  EXPECT_EQ(query(id->qp).path_mig_state, IBV_MIG_REARM);
  EXPECT_EQ(query(id->qp).alt_timeout, kCmTimeout);
  peer.send(id->qp->qp_num);
  peer.meet();

  const auto send = [&](u64 word) {
    perform(id->qp, {.local = {reinterpret_cast<u64>(&word), sizeof word},
                     .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE});
  };
  send(100);
  EXPECT_EQ(query(id->qp).path_mig_state, IBV_MIG_ARMED);
  uhca({"link", "down", "host0:1"});
  send(108);
  expect_migration(id->qp, 2);
  must(rdma_notify(id, IBV_EVENT_PATH_MIG));

  ibv_qp_attr attr{.qp_state = IBV_QPS_RTS};
  int mask = 0;
  must(rdma_init_qp_attr(id, &attr, &mask));
  EXPECT_EQ(mask, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
  must(rdma_disconnect(id));
  await_cm(channel.get(), RDMA_CM_EVENT_DISCONNECTED);  // The DREQ has gone by the second rail.
  peer.meet();
  EXPECT_TRUE(peer.finish());
}

}  // namespace
}  // namespace uhca::test
