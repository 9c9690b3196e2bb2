// The rdma_cm device through stock librdmacm, with both ends on host0. Runs under `uhca run`.
#include <dirent.h>
#include <fcntl.h>
#include <ifaddrs.h>

#include "ipc/message.h"
#include "tests/daemon/rdma_cm_fixture.h"

namespace uhca::test {
namespace {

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
  Fd connection;
  EXPECT_EQ(ipc::connect(path.c_str(), connection), 0);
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
}  // namespace uhca::test
