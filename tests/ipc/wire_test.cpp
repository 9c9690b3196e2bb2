// The last message of a peer that has gone is never lost.
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "ipc/message.h"

namespace {

bool report_end_early = false;

}  // namespace

// This stands in for a kernel whose look at the queue came just before the peer's last message, and
// whose look at the socket's state came just after the peer's close.
extern "C" ssize_t recvmsg(int fd, msghdr* message, int flags) {
  if (!std::exchange(report_end_early, false)) return syscall(SYS_recvmsg, fd, message, flags);
  message->msg_controllen = 0;
  return 0;
}

namespace uhca::ipc {
namespace {

class LastMessage : public testing::Test {
 protected:
  void SetUp() override {
    std::array<int, 2> pair{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair.data()), 0);
    ours_.reset(pair[0]);
    theirs_.reset(pair[1]);
    const std::array descriptors{STDERR_FILENO};
    ASSERT_EQ(send(theirs_.get(), {{Op::kExplain}, text_bytes("last"), {}, descriptors}, 0), 0);
  }

  void expect_it_and_then_the_end() {
    Incoming message;
    ASSERT_EQ(receive_within(ours_.get(), message, 0), 0);
    EXPECT_EQ(text_of(message.body()), "last");
    EXPECT_EQ(message.descriptors().size(), 1U);
    EXPECT_EQ(receive_within(ours_.get(), message, 0), ECONNRESET);
  }

  Fd ours_;
  Fd theirs_;
};

TEST_F(LastMessage, ArrivesThoughTheEndWasReportedFirst) {
  theirs_.reset();
  report_end_early = true;
  expect_it_and_then_the_end();
}

TEST_F(LastMessage, ArrivesThoughThePeerLeftOursUnread) {
  ASSERT_EQ(send(ours_.get(), {{Op::kExplain}}, 0), 0);
  theirs_.reset();
  expect_it_and_then_the_end();
}

}  // namespace
}  // namespace uhca::ipc
