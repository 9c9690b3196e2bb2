// Any series of messages on one connection to a daemon in this process. The first byte chooses the
// session; each record is then an operation, flags, a length in words and a body.
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/requests.h"
#include "daemon/server/runtime_directory.h"
#include "tests/fuzz/target.h"

namespace uhca::fuzz {
namespace {

struct Host {
  ~Host() {
    running.reset();
    directory.remove();
  }

  Fd connect() const {
    Fd socket;
    const std::string path = directory.path() + "/" + ipc::kSocketName;
    require(ipc::connect(path.c_str(), socket) == 0, "the daemon listens");
    loop->run_once({});
    return socket;
  }

  // Returns the reply's status, if there is a reply.
  std::optional<int> exchange(const Fd& socket, const ipc::Outgoing& message) const {
    ipc::send(socket.get(), message, MSG_DONTWAIT);
    loop->run_once({});
    ipc::Incoming reply;
    if (reply.receive(socket.get(), MSG_DONTWAIT) != 0) return std::nullopt;
    return reply.header().status;
  }

  std::unique_ptr<EventLoop> loop = EventLoop::create().value();
  daemon::RuntimeDirectory directory = daemon::RuntimeDirectory::create_private({}).value();
  std::unique_ptr<daemon::Fabric> running =
      daemon::Fabric::start(
          *loop,
          {.plan = software::make_plan({}).value(), .manager = daemon::SubnetManager::kStatic},
          directory.path(), daemon::dispatch)
          .value();
};

// Returns the session's event channel.
Fd open_verbs(const Host& host, const Fd& socket) {
  Fd events = host.connect();
  struct stat status{};
  fstat(events.get(), &status);
  host.exchange(events, {{ipc::Op::kOpenEventChannel}, bytes_of(u64{status.st_ino})});
  const std::array descriptors{events.get()};
  const auto opened = host.exchange(
      socket, {{ipc::Op::kOpenVerbs}, bytes_of(ipc::DeviceAddress{}), {}, descriptors});
  require(opened == 0, "a client can open the device, whatever earlier ones did");
  return events;
}

}  // namespace

void run(ConstBytes input) {
  static const Host host;
  {
    const Fd socket = host.connect();
    const u8 session = take_byte(input) % 5;
    const Fd events = session == 1 ? open_verbs(host, socket) : Fd();
    if (session == 2) host.exchange(socket, {{ipc::Op::kOpenUmad}, bytes_of(ipc::DeviceAddress{})});
    if (session == 4)
      host.exchange(socket, {{ipc::Op::kOpenNetlink}, bytes_of(ipc::DeviceAddress{})});
    // Bytes that need not be a message at all.
    const ConstBytes bare = take(input, session == 3 ? 64 : 0);
    if (!bare.empty() && bare[0] != raw(ipc::Op::kShutdown)) {
      send(socket.get(), bare.data(), bare.size(), MSG_NOSIGNAL);
    }

    while (!input.empty()) {
      const u8 code = take_byte(input);
      const auto op = static_cast<ipc::Op>((code >> 5) << 8 | (code & 0x1f));
      const auto flags = static_cast<u16>(take_byte(input) & 3);
      const ConstBytes body = take(input, 4 * take_byte(input));
      if (op != ipc::Op::kShutdown) host.exchange(socket, {{op, flags}, body});
    }
    host.loop->run_once({});
  }
  for (int turn = 0; turn < 3; ++turn) host.loop->run_once({});
}

}  // namespace uhca::fuzz
