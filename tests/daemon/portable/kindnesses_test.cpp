// What uhca spares a program, unless it is strict. Linux always behaves as strict uhca does, so
// the guest sets UHCA_STRICT too.
#include <grp.h>
#include <sys/wait.h>

#include <thread>

#include "tests/daemon/rdma_cm_fixture.h"

namespace uhca::test {
namespace {

bool is_strict() {
  const char* seed = std::getenv("UHCA_STRICT");
  return seed != nullptr && *seed != '\0';
}

// Returns zero or the errno of a command on the channel.
int try_command(rdma_event_channel* channel) {
  rdma_cm_id* id = nullptr;
  return rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0 ? rdma_destroy_id(id) : errno;
}

template <class Action>
int status_in_child(Action action) {
  const pid_t child = fork();
  if (child == 0) _exit(action());
  int status = -1;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

class Kindness : public RdmaCm {
 protected:
  // The errno of a command on a channel that was opened before the change.
  static int error_after(int (*change)()) {
    return status_in_child([change] {
      rdma_event_channel* channel = rdma_create_event_channel();
      return try_command(channel) != 0 || change() != 0 ? 255 : try_command(channel);
    });
  }

  const int refusal = is_strict() ? EACCES : 0;
};

TEST_F(Kindness, ALoopbackAddressMeansTheNode) {
  const uint16_t port = listen("::");
  const uint16_t datagram_port = listen("::", RDMA_PS_UDP);
  for (const char* address : {"127.0.0.1", "127.0.0.2", "0.0.0.0", "::1"}) {
    SCOPED_TRACE(address);
    request(Address(address, port));
    if (!is_strict()) {
      accept();
      continue;
    }
    EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, 28);  // by the consumer
    request(Address(address, datagram_port), RDMA_PS_UDP);
    EXPECT_EQ(expect(client, RDMA_CM_EVENT_UNREACHABLE).status, 2);  // rejected
    request(Address(address, 9999));
    EXPECT_EQ(expect(client, RDMA_CM_EVENT_REJECTED).status, 8);  // invalid service ID
  }
  request(Address(kHost0, port));
  accept();
}

// A busy machine can spoil an attempt either way, so one that goes as expected is enough. An
// attempt proves nothing if the rejection took as long as the wait for a listener lasts.
TEST_F(Kindness, ARequestWaitsForALateListener) {
  using std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kLateness{80};
  for (const rdma_port_space space : {RDMA_PS_TCP, RDMA_PS_UDP}) {
    bool as_expected = false;
    for (uint16_t port = 9000; port < 9020 && !as_expected; ++port) {
      rdma_cm_id* active = routed(Address(kHost0, port), space);
      const auto start = steady_clock::now();
      rdma_conn_param parameters{};
      ASSERT_EQ(rdma_connect(active, &parameters), 0);
      const bool refused = readable(client, kLateness.count());
      if (steady_clock::now() - start < 2 * kLateness) as_expected = refused == is_strict();
      rdma_cm_id* listener = create(server, space);
      ASSERT_EQ(rdma_bind_addr(listener, Address(kHost0, port)), 0);
      ASSERT_EQ(rdma_listen(listener, 0), 0);
      if (refused) {
        const bool reliable = space == RDMA_PS_TCP;
        const auto event = reliable ? RDMA_CM_EVENT_REJECTED : RDMA_CM_EVENT_UNREACHABLE;
        EXPECT_EQ(expect(client, event).status, reliable ? 8 : 1);
      } else {
        as_expected = as_expected && readable(server, 1000);
      }
      close(active);
      close(listener);
    }
    EXPECT_TRUE(as_expected) << space;
  }
}

TEST_F(Kindness, AChannelWorksAfterFork) {
  EXPECT_EQ(status_in_child([&] { return try_command(client); }), refusal);
  EXPECT_EQ(status_in_child([&] {
              client->fd = dup(client->fd);
              return try_command(client);
            }),
            refusal);
  EXPECT_EQ(status_in_child([] { return try_command(rdma_create_event_channel()); }), 0);
  std::thread([&] { EXPECT_EQ(try_command(client), 0); }).join();
}

TEST_F(Kindness, AChannelWorksAfterSetuid) {
  EXPECT_EQ(error_after([] { return 0; }), 0);
  EXPECT_EQ(error_after([] { return setuid(getuid()); }), refusal);
  EXPECT_EQ(error_after([] { return setgid(getgid()); }), refusal);
  if (geteuid() != 0) return;
  EXPECT_EQ(error_after([] { return setuid(65534); }), refusal);
  EXPECT_EQ(error_after([] { return seteuid(65534) + seteuid(0); }), refusal);
  EXPECT_EQ(error_after([] { return setgroups(0, nullptr); }), refusal);
}

}  // namespace
}  // namespace uhca::test
