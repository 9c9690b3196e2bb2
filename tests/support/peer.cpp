#include "tests/support/peer.h"

#include <fcntl.h>
#include <seccomp.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

namespace uhca::test {
namespace {

constexpr int kPeerSocket = 100;
constexpr std::string_view kPeerFlag = "--peer";

// Functions keep their distance from one another wherever the executable is loaded.
intptr_t anchor() { return reinterpret_cast<intptr_t>(&setting); }

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "socketpair");
  return {Fd(ends[0]), Fd(ends[1])};
}

pid_t spawn_uhca(std::vector<const char*> arguments, int socket, int place = kPeerSocket) {
  const char* command = getenv("UHCA");
  require(command != nullptr, "finding the uhca command in $UHCA");
  arguments.insert(arguments.begin(), command);
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, place);
  pid_t pid = 0;
  errno =
      posix_spawn(&pid, command, &actions, nullptr, const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  require(errno == 0, "starting uhca");
  return pid;
}

int exit_status(pid_t pid) {
  int status = -1;
  waitpid(pid, &status, 0);
  return status;
}

int run_as_peer() {
  Channel channel{Fd(kPeerSocket)};
  try {
    auto* main = reinterpret_cast<void (*)(Channel&)>(anchor() + channel.receive<intptr_t>());
    channel.send(getpid());
    main(channel);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "in the peer: " << error.what();
  }
  return testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 1 : 0;
}

}  // namespace

void Channel::write(ConstBytes bytes) {
  require(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) ==
              static_cast<ssize_t>(bytes.size()),
          "writing to the other process");
}

void Channel::read(Bytes bytes) {
  require(is_readable(socket_.get(), 4 * kPatience) &&
              recv(socket_.get(), bytes.data(), bytes.size(), MSG_WAITALL) ==
                  static_cast<ssize_t>(bytes.size()),
          "hearing from the other process");
}

void Channel::connect(const Device& device, ibv_qp* qp, const Link& link) {
  test::connect(qp, trade(device.address_of(*qp)), link);
  meet();
}

Endpoint Channel::endpoint(const Device& device, const Shape& shape, const Link& link) {
  Endpoint made(device, shape);
  connect(device, made.qp.get(), link);
  return made;
}

Peer::Peer(void (*main)(Channel&), const char* node) : Peer(socket_pair(), main, node) {}

Peer::Peer(std::pair<Fd, Fd> sockets, void (*main)(Channel&), const char* node)
    : Channel(std::move(sockets.first)) {
  std::array<char, PATH_MAX> self{};
  require(readlink("/proc/self/exe", self.data(), self.size() - 1) > 0, "finding the executable");
  launcher_ = spawn_uhca({"run", "--node", node, "--", self.data(), kPeerFlag.data()},
                         sockets.second.get());
  sockets.second.reset();
  send(reinterpret_cast<intptr_t>(main) - anchor());
  pid_ = receive<pid_t>();
}

Peer::~Peer() {
  if (launcher_ == 0) return;
  kill(pid_, SIGKILL);
  kill(launcher_, SIGCONT);
  exit_status(launcher_);
}

testing::AssertionResult Peer::finish() {
  const int status = exit_status(std::exchange(launcher_, 0));
  if (status == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the peer ended with wait status " << status;
}

std::string uhca(std::initializer_list<const char*> arguments) {
  auto [ours, theirs] = socket_pair();
  const pid_t pid = spawn_uhca(arguments, theirs.get(), STDOUT_FILENO);
  theirs = Fd();
  std::string output;
  for (std::array<char, 4096> block;;) {
    require(is_readable(ours.get()), "hearing from uhca");
    const ssize_t length = ::read(ours.get(), block.data(), block.size());
    if (length <= 0) break;
    output.append(block.data(), length);
  }
  require(exit_status(pid) == 0, "running uhca");
  return output;
}

u64 setting(const char* variable, u64 fallback) {
  const char* text = getenv(variable);
  return text != nullptr ? std::stoull(text) : fallback;
}

void deny_cross_process_copies() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  for (const int call : {SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev)}) {
    must(-seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), call, 0), "seccomp_rule_add");
  }
  must(-seccomp_load(filter), "seccomp_load");
  seccomp_release(filter);
}

}  // namespace uhca::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return argc == 2 && argv[1] == uhca::test::kPeerFlag ? uhca::test::run_as_peer()
                                                       : RUN_ALL_TESTS();
}
