// A duplicate of a device file's descriptor is the same open file.
#include <fcntl.h>
#include <infiniband/umad.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "tests/daemon/portable/own_port.h"
#include "tests/daemon/rdma_cm_fixture.h"

namespace uhca::test {
namespace {

struct Way {
  const char* name;
  int (*duplicate)(int fd);
  bool closes_on_exec;
};

int null_file() { return open("/dev/null", O_RDONLY); }

class Duplicates : public RdmaCm, public testing::WithParamInterface<Way> {
 protected:
  static int duplicate(int fd) {
    errno = EDOM;
    const int copy = GetParam().duplicate(fd);
    EXPECT_EQ(errno, EDOM);
    EXPECT_EQ(fcntl(copy, F_GETFD), GetParam().closes_on_exec ? FD_CLOEXEC : 0);
    struct stat status{};
    EXPECT_TRUE(fstat(copy, &status) == 0 && S_ISCHR(status.st_mode));
    return copy;
  }
};

TEST_P(Duplicates, OfAnRdmaCmChannel) {
  const uint16_t port = listen();
  const Fd original(std::exchange(client->fd, duplicate(client->fd)));
  Fd(std::exchange(server->fd, duplicate(server->fd))).reset();
  rdma_cm_id* active = request(Address(kHost0, port));
  accept();
  EXPECT_EQ(rdma_migrate_id(active, server), 0);
}

TEST_P(Duplicates, OfAUmadFile) {
  Fd original(umad_open_port(nullptr, 0));
  const int agent = umad_register(original.get(), UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, 0, nullptr);
  ASSERT_GE(agent, 0);
  const Fd copy(duplicate(original.get()));

  EXPECT_TRUE(ask_for_node_info(original.get(), agent, 0));
  EXPECT_TRUE(await_answer(copy.get()));
  original.reset();
  EXPECT_TRUE(ask_for_node_info(copy.get(), agent, 0));
  EXPECT_TRUE(await_answer(copy.get()));
  EXPECT_EQ(umad_unregister(copy.get(), agent), 0);
}

INSTANTIATE_TEST_SUITE_P(
    , Duplicates,
    testing::Values(Way{"dup", [](int fd) { return dup(fd); }, false},
                    Way{"dup2", [](int fd) { return dup2(fd, null_file()); }, false},
                    Way{"dup3", [](int fd) { return dup3(fd, null_file(), O_CLOEXEC); }, true},
                    Way{"fcntl", [](int fd) { return fcntl(fd, F_DUPFD, 500); }, false},
                    Way{"fcntl64", [](int fd) { return fcntl64(fd, F_DUPFD_CLOEXEC, 0); }, true}),
    [](const auto& each) { return each.param.name; });

// This needs a port on which no subnet manager runs.
TEST(Issm, IsHeldUntilItsLastDuplicateCloses) {
  const auto open_issm = [] { return Fd(open("/dev/infiniband/issm0", O_RDWR | O_NONBLOCK)); };
  Fd copy(dup(open_issm().get()));
  ASSERT_TRUE(copy);
  char byte = 0;
  EXPECT_EQ(read(copy.get(), &byte, 1), -1);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_FALSE(open_issm());
  EXPECT_EQ(errno, EAGAIN);
  copy.reset();
  EXPECT_TRUE(eventually([&] { return static_cast<bool>(open_issm()); }));
}

TEST_F(RdmaCm, AnOrdinaryFileTakesADuplicatesPlace) {
  const Fd copy(dup(client->fd));
  ASSERT_EQ(dup2(Fd(open("/dev/zero", O_RDWR)).get(), copy.get()), copy.get());
  char byte = 1;
  EXPECT_EQ(write(copy.get(), &byte, 1), 1);
  EXPECT_EQ(read(copy.get(), &byte, 1), 1);
  EXPECT_EQ(byte, 0);
}

TEST_F(RdmaCm, AVforkChildsDuplicateIsNotItsParents) {
  const Fd umad(umad_open_port(nullptr, 0));
  ASSERT_TRUE(umad);
  // NOLINTNEXTLINE(bugprone-unsafe-functions): programs that spawn others do just this.
  const pid_t child = vfork();
  if (child == 0) _exit(dup2(umad.get(), server->fd) < 0);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_NE(listen(), 0);
}

}  // namespace
}  // namespace uhca::test
