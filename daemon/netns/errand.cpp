#include "daemon/netns/errand.h"

#include "base/child.h"
#include "ipc/message.h"

namespace uhca::daemon {
namespace {

constexpr int kErrandTimeoutMs = 30'000;

void hand_over(const Fd& socket, const Result<std::vector<Fd>>& files) {
  if (!files) {
    const Error& error = files.error();
    ipc::send(socket.get(), {{.status = error.code}, ipc::text_bytes(error.message)}, 0);
    return;
  }
  std::vector<int> numbers;
  std::ranges::transform(*files, std::back_inserter(numbers), &Fd::get);
  ipc::send(socket.get(), {.descriptors = numbers}, 0);
}

}  // namespace

Failure out_of_descriptors() {
  return fail(EMFILE,
              "--netns: the daemon has no descriptor left: raise `ulimit -Hn`, and start the "
              "fabric again");
}

Result<std::vector<Fd>> open_in_child(size_t count,
                                      const std::function<Result<std::vector<Fd>>()>& errand) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno("cannot make a socket");
  const Fd ours(ends[0]);
  Fd theirs(ends[1]);
  const pid_t child = TRY(fork_dependent());
  if (child == 0) {
    hand_over(theirs, errand());
    _exit(EXIT_SUCCESS);
  }
  theirs.reset();
  ipc::Incoming answer;
  const int unheard = ipc::receive_within(ours.get(), answer, kErrandTimeoutMs);
  const int status = reap(child, 0s);
  if (unheard == EMFILE) return out_of_descriptors();
  if (unheard != 0)
    return fail(unheard, "the process that works in namespaces {}", describe_exit(status));
  if (answer.header().status != 0)
    return fail(answer.header().status, "{}", ipc::text_of(answer.body()));
  if (answer.descriptors().size() != count) return out_of_descriptors();
  std::vector<Fd> files;
  std::ranges::move(answer.descriptors(), std::back_inserter(files));
  return files;
}

}  // namespace uhca::daemon
