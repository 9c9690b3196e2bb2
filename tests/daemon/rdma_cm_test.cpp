// The rdma_cm device through stock librdmacm, with both ends on host0. Runs under `uhca run`.
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <ifaddrs.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include "ipc/message.h"

namespace {

constexpr const char* kHost0 = "198.19.0.1";
constexpr const char* kHost1 = "198.19.0.2";
constexpr int kPatienceMs = 60'000;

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
};

bool readable(const rdma_event_channel* channel, int timeout_ms = 0) {
  pollfd ready{.fd = channel->fd, .events = POLLIN};
  return poll(&ready, 1, timeout_ms) == 1;
}

Seen expect(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  if (!readable(channel, kPatienceMs) || rdma_get_cm_event(channel, &event) != 0) {
    throw std::runtime_error(std::string("no ") + rdma_event_str(type));
  }
  EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
  const rdma_conn_param& parameters = event->param.conn;
  Seen seen{
      event->id, event->status,
      parameters.private_data_len > 0 ? static_cast<const char*>(parameters.private_data) : ""};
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

  uint16_t listen(const char* address = "0.0.0.0") {
    rdma_cm_id* id = create(server);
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

TEST_F(RdmaCm, AnUnknownAddressIsAnAddressError) {
  for (const char* address : {"198.19.0.3", "203.0.113.1", "2001:db8::1"}) {
    ASSERT_EQ(rdma_resolve_addr(create(client), nullptr, Address(address), kPatienceMs), 0);
    EXPECT_EQ(expect(client, RDMA_CM_EVENT_ADDR_ERROR).status, -EHOSTUNREACH);
  }
}

TEST_F(RdmaCm, APortWithNoListenerRejectsEvenOnAnIdleHost) {
  request(Address(kHost1, 9999));
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, 8);  // invalid service ID
  request(Address(kHost1, 9999), RDMA_PS_UDP);
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_UNREACHABLE).status, 1);  // service not supported
}

TEST_F(RdmaCm, LoopbackMeansTheNodeItself) {
  const uint16_t port = listen("::");
  for (const char* address : {"127.0.0.1", "::1", kHost0}) {
    rdma_cm_id* active = request(Address(address, port));
    rdma_cm_id* passive = accept();
    EXPECT_EQ(rdma_get_dst_port(passive), rdma_get_src_port(active));
    EXPECT_EQ(memcmp(rdma_get_local_addr(passive), Address(address, port), sizeof(sockaddr_in)), 0);
  }
}

TEST_F(RdmaCm, DisconnectsAndLeavesTimeWait) {
  rdma_cm_id* active = request(Address(kHost0, listen()));
  rdma_cm_id* passive = accept();
  ASSERT_EQ(rdma_disconnect(active), 0);
  expect(server, RDMA_CM_EVENT_DISCONNECTED);
  ASSERT_EQ(rdma_disconnect(passive), 0);
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_DISCONNECTED).status, 0);
  expect(client, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_F(RdmaCm, RejectsWithPrivateDataOrByClosingTheListener) {
  const uint16_t port = listen();
  request(Address(kHost0, port));
  ASSERT_EQ(rdma_reject(requested(), "busy", 5), 0);
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).private_data, "busy");

  request(Address(kHost0, port));
  ASSERT_TRUE(readable(server, kPatienceMs));
  close(ids.front());
  EXPECT_FALSE(readable(server));
  EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, 28);  // by the consumer
}

TEST_F(RdmaCm, RefusesTooMuchPrivateData) {
  const std::string data(57, 'x');
  rdma_conn_param parameters{.private_data = data.data(), .private_data_len = 57};
  EXPECT_EQ(rdma_connect(routed(Address(kHost0, listen())), &parameters), -1);
  EXPECT_EQ(errno, EINVAL);
}

TEST_F(RdmaCm, BindsAPortOnceInEachSpace) {
  const uint16_t port = listen(kHost0);
  EXPECT_EQ(rdma_bind_addr(create(client), Address(kHost0, port)), -1);
  EXPECT_EQ(errno, EADDRINUSE);
  EXPECT_EQ(rdma_bind_addr(create(client), Address(kHost1)), -1);
  EXPECT_EQ(errno, EADDRNOTAVAIL);
  EXPECT_EQ(rdma_bind_addr(create(client, RDMA_PS_UDP), Address(kHost0, port)), 0);

  int on = 1;
  for (int i = 0; i < 2; ++i) {
    rdma_cm_id* id = create(client);
    ASSERT_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on), 0);
    EXPECT_EQ(rdma_bind_addr(id, Address(kHost0, 7777)), 0);
  }
  EXPECT_EQ(rdma_listen(ids.back(), 0), -1);
}

TEST_F(RdmaCm, PollsAsItsEventsComeAndMigrate) {
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(fcntl(client->fd, F_SETFL, O_NONBLOCK), 0);
  EXPECT_EQ(rdma_get_cm_event(client, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
  rdma_cm_id* id = create(client);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, Address(kHost1), kPatienceMs), 0);
  EXPECT_TRUE(readable(client));
  ASSERT_EQ(rdma_migrate_id(id, server), 0);
  EXPECT_FALSE(readable(client));
  EXPECT_EQ(expect(server, RDMA_CM_EVENT_ADDR_RESOLVED).id, id);
  EXPECT_FALSE(readable(server));
}

TEST(Interface, IsListedWithBothAddresses) {
  ifaddrs* list = nullptr;
  ASSERT_EQ(getifaddrs(&list), 0);
  int found = 0;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (std::string_view(entry->ifa_name) != "ib0") continue;
    found += memcmp(entry->ifa_addr, Address(kHost0), sizeof(sockaddr_in)) == 0;
    found += memcmp(entry->ifa_addr, Address("fd75:6863:6100::1"), sizeof(sockaddr_in6)) == 0;
  }
  freeifaddrs(list);
  EXPECT_EQ(found, 2);
}

std::string daemon_directory() {
  const std::string path = std::string(std::getenv("UHCA_FABRIC")) + "/socket";
  uhca::Fd connection;
  EXPECT_EQ(uhca::ipc::connect(path.c_str(), connection), 0);
  ucred daemon{};
  socklen_t size = sizeof daemon;
  getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &daemon, &size);
  return "/proc/" + std::to_string(daemon.pid);
}

size_t count_descriptors(const std::string& process) {
  size_t count = 0;
  DIR* directory = opendir((process + "/fd").c_str());
  while (readdir(directory) != nullptr) ++count;
  closedir(directory);
  return count;
}

TEST_F(RdmaCm, AThousandConnectionsLeakNothing) {
  const uint16_t port = listen(kHost0);
  const std::string daemon = daemon_directory();
  size_t ours = 0;
  size_t daemons = 0;
  std::vector<uint16_t> used_ports;
  for (int i = 0; i <= 1000 && !HasFailure(); ++i) {
    rdma_cm_id* active = request(Address(kHost0, port));
    rdma_cm_id* passive = accept();
    used_ports.push_back(ntohs(rdma_get_src_port(active)));
    close(active);
    expect(server, RDMA_CM_EVENT_DISCONNECTED);
    close(passive);
    if (i > 0) continue;
    ours = count_descriptors("/proc/self");
    daemons = count_descriptors(daemon);
  }
  for (const uint16_t used : used_ports) {
    ASSERT_EQ(rdma_bind_addr(create(client), Address(kHost0, used)), 0) << used;
  }
  EXPECT_EQ(count_descriptors("/proc/self"), ours);
  for (int i = 0; i < kPatienceMs && count_descriptors(daemon) > daemons; ++i) usleep(1000);
  EXPECT_LE(count_descriptors(daemon), daemons);
}

}  // namespace
