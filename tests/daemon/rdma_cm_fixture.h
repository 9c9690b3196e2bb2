// The RdmaCm fixture has a client's channel and a server's, and takes identifiers through each
// step.
#pragma once

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

namespace uhca::test {

inline constexpr const char* kHost0 = "198.19.0.1";
inline constexpr const char* kHost1 = "198.19.0.2";
inline constexpr int kPatienceMs = 60'000;

struct Address {
  explicit Address(const char* text, uint16_t port = 0) {
    auto* in = reinterpret_cast<sockaddr_in*>(&storage);
    storage.sin6_port = htons(port);
    storage.sin6_family = inet_pton(AF_INET, text, &in->sin_addr) == 1 ? AF_INET : AF_INET6;
    inet_pton(AF_INET6, text, &storage.sin6_addr);
  }
  operator sockaddr*() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_in6 storage{};
};

struct Seen {
  rdma_cm_id* id = nullptr;
  int status = 0;
  std::string private_data;
  rdma_ud_param datagram{};  // Only the events of datagram identifiers fill this in.
};

inline bool readable(const rdma_event_channel* channel, int timeout_ms = 0) {
  pollfd ready{.fd = channel->fd, .events = POLLIN};
  return poll(&ready, 1, timeout_ms) == 1;
}

inline Seen expect(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  if (!readable(channel, kPatienceMs) || rdma_get_cm_event(channel, &event) != 0) {
    throw std::runtime_error(std::string("no ") + rdma_event_str(type));
  }
  EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
  const rdma_conn_param& parameters = event->param.conn;
  Seen seen{
      event->id, event->status,
      parameters.private_data_len > 0 ? static_cast<const char*>(parameters.private_data) : "",
      event->param.ud};
  rdma_ack_cm_event(event);
  return seen;
}

class RdmaCm : public testing::Test {
 protected:
  ~RdmaCm() override {
    for (rdma_cm_id* id : ids) destroy(id);
    rdma_destroy_event_channel(client);
    rdma_destroy_event_channel(server);
  }

  static void destroy(rdma_cm_id* id) {
    if (id->qp != nullptr) rdma_destroy_qp(id);
    EXPECT_EQ(rdma_destroy_id(id), 0);
  }

  void close(rdma_cm_id* id) {
    std::erase(ids, id);
    destroy(id);
  }

  rdma_cm_id* create(rdma_event_channel* channel, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel, &id, nullptr, space) != 0)
      throw std::runtime_error("no identifier");
    return ids.emplace_back(id);
  }

  uint16_t listen(const char* address = "0.0.0.0", rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = create(server, space);
    EXPECT_EQ(rdma_bind_addr(id, Address(address)), 0);
    EXPECT_EQ(rdma_listen(id, 0), 0);
    return ntohs(rdma_get_src_port(id));
  }

  static void add_qp(rdma_cm_id* id) {
    ibv_qp_init_attr attr{.cap = {1, 1, 1, 1, 0}, .qp_type = id->qp_type};
    ASSERT_EQ(rdma_create_qp(id, nullptr, &attr), 0);
  }

  rdma_cm_id* routed(Address to, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = create(client, space);
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, to, kPatienceMs), 0);
    expect(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, kPatienceMs), 0);
    expect(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(id);
    return id;
  }

  rdma_cm_id* request(Address to, rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = routed(to, space);
    rdma_conn_param parameters{.private_data = "hello", .private_data_len = 6};
    EXPECT_EQ(rdma_connect(id, &parameters), 0);
    return id;
  }

  rdma_cm_id* requested() {
    const Seen seen = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    EXPECT_EQ(seen.private_data, "hello");
    return ids.emplace_back(seen.id);
  }

  rdma_cm_id* accept() {
    rdma_cm_id* id = requested();
    add_qp(id);
    rdma_conn_param parameters{.private_data = "welcome", .private_data_len = 8};
    EXPECT_EQ(rdma_accept(id, &parameters), 0);
    EXPECT_EQ(expect(client, RDMA_CM_EVENT_ESTABLISHED).private_data, "welcome");
    expect(server, RDMA_CM_EVENT_ESTABLISHED);
    return id;
  }

  rdma_event_channel* client = rdma_create_event_channel();
  rdma_event_channel* server = rdma_create_event_channel();
  std::vector<rdma_cm_id*> ids;
};

}  // namespace uhca::test
