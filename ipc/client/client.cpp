#include "ipc/client/client.h"

#include <thread>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/pid_namespace.h"
#include "base/text.h"
#include "ipc/verbs_messages.h"

// The shim has this, if it is loaded.
extern "C" [[gnu::weak, gnu::visibility("default")]] void uhca_shim_watch_async_events(int fd);

namespace uhca::ipc {
namespace {

struct Endpoint {
  DeviceAddress device;
  std::string socket_path;
};

Result<Endpoint> read_endpoint(const char* ibdev_path) {
  const std::string path = fmt::format("{}/{}", ibdev_path, kEndpointFile);
  const Fd file = make_private_fd([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::array<char, 256> text{};
  const ssize_t length = file ? read(file.get(), text.data(), text.size()) : -1;
  if (length < 0) return fail_errno("cannot read {}", path);

  std::string_view rest(text.data(), length);
  const auto node = parse_number<u32>(take_until(rest, " "));
  const auto unit = parse_number<u32>(take_until(rest, " "));
  if (!node || !unit || rest.empty()) return fail(ENODEV, "{} is damaged", path);
  return Endpoint{{*node, *unit}, std::string(take_until(rest, "\n"))};
}

// This needs no lock, since a message is sent whole and has no reply. So a poll that explains an
// error waits neither for another thread nor, when the socket is full, for the daemon.
void tell(int socket, Op op, ConstBytes head, std::string_view text) {
  send_within(socket, {{op, kNoReply}, head, text_bytes(text)}, 0);
}

template <class T>
std::vector<T> table_of(const Answer& answer) {
  std::vector<T> table(answer.body.size() / sizeof(T));
  std::copy_n(answer.body.data(), table.size() * sizeof(T), reinterpret_cast<u8*>(table.data()));
  return table;
}

bool sees_the_daemon(const Channel& channel) {
  ucred daemon{};
  socklen_t size = sizeof daemon;
  return getsockopt(channel.fd(), SOL_SOCKET, SO_PEERCRED, &daemon, &size) != 0 || daemon.pid != 0;
}

}  // namespace

bool Client::serves(const char* ibdev_path) { return read_endpoint(ibdev_path).has_value(); }

bool Client::wants_routes() {
  const char* value = std::getenv(kRoutedVariable);
  return value != nullptr && *value != 0;
}

Result<std::unique_ptr<Client>> Client::open(const char* ibdev_path, OpenBus open_bus) {
  const auto [device, socket_path] = TRY(read_endpoint(ibdev_path));
  Result<Channel> channel = Channel::connect(socket_path);
  if (!channel && channel.error().code == ECONNREFUSED) return fail(EIO, "the daemon has gone");
  std::unique_ptr<Client> client(new Client(TRY(std::move(channel)), socket_path, device));
  client->async_events_ = TRY(client->open_channel());
  // Through this the daemon reaches our registered memory, whichever user it runs as. The file in
  // /proc/self belongs to the main thread, which may have exited.
  const Fd memory =
      make_private_fd([] { return ::open("/proc/thread-self/mem", O_RDWR | O_CLOEXEC); });
  const std::array descriptors{client->async_events_.get(), memory.get()};
  Answer answer = TRY(client->channel_.call(Op::kOpenVerbs, bytes_of(device), {},
                                            std::span(descriptors).first(memory ? 2 : 1)));
  const auto grant = TRY(answer.as<VerbsGrant>());
  if (grant.bus == hw::BusKind::kModel && !sees_the_daemon(client->channel_))
    return fail_for_pid_namespace();
  client->info_ = grant.info;
  const int failure_page = answer.descriptors.empty() ? -1 : answer.descriptors.back().get();
  void* failure = mmap(nullptr, kPageSize, PROT_READ, MAP_SHARED, failure_page, 0);
  if (failure == MAP_FAILED) return fail_errno("cannot map the daemon's status page");
  client->failure_.reset(static_cast<const std::atomic<u32>*>(failure));
  answer.descriptors.pop_back();
  client->bus_ =
      TRY(open_bus({.kind = grant.bus,
                    .id = grant.id,
                    .parameters = {answer.body.begin() + sizeof grant, answer.body.end()},
                    .descriptors = std::move(answer.descriptors)}));
  if (uhca_shim_watch_async_events != nullptr) {
    uhca_shim_watch_async_events(client->async_events_.get());
  }
  return client;
}

Result<Fd> Client::open_channel() const {
  Fd channel;
  const int error = open_event_channel(socket_path_.c_str(), channel);
  if (error == 0) return channel;
  if (error == ECONNREFUSED || error == ECONNRESET) return fail(EIO, "the daemon has gone");
  errno = error;
  return fail_errno("cannot open the event channel of the daemon at {}", socket_path_);
}

void Client::Unmap::operator()(const std::atomic<u32>* page) const {
  munmap(const_cast<std::atomic<u32>*>(page), kPageSize);
}

Result<Answer> Client::call(Op op, ConstBytes head, ConstBytes tail, int descriptor) {
  const bool orderly = mutex_.lock();
  const std::lock_guard lock(mutex_, std::adopt_lock);
  if (!orderly) channel_.discard_reply();
  return channel_.call(op, head, tail, std::span(&descriptor, descriptor >= 0 ? 1 : 0));
}

Result<> Client::run_command(Op op, ConstBytes in, Bytes out) {
  const u32 size = out.size();
  const Answer answer = TRY(call(op, bytes_of(size), in));
  if (answer.body.size() != size) return fail(EBADMSG, "a command's output has the wrong size");
  std::ranges::copy(answer.body, out.begin());
  return {};
}

Result<ibv_port_attr> Client::query_port(u8 port) {
  return TRY(call(Op::kQueryPort, bytes_of(port))).as<ibv_port_attr>();
}

Result<std::vector<ibv_gid>> Client::query_gids(u8 port) {
  return table_of<ibv_gid>(TRY(call(Op::kQueryGids, bytes_of(port))));
}

Result<std::vector<u16>> Client::query_pkeys(u8 port) {
  return table_of<u16>(TRY(call(Op::kQueryPkeys, bytes_of(port))));
}

Result<> Client::subscribe(verbs::ObjectId object, u64 cookie, int channel_fd) {
  return subscribe_raw(object, 0, cookie, channel_fd);
}

Result<> Client::subscribe_raw(verbs::ObjectId object, u64 events, u64 cookie, int channel_fd) {
  TRY(call(Op::kSubscribe, bytes_of(Subscription{object, cookie, events}), {}, channel_fd));
  return {};
}

Result<verbs::EventCounts> Client::unsubscribe(verbs::ObjectId object) {
  return TRY(call(Op::kUnsubscribe, bytes_of(object))).as<verbs::EventCounts>();
}

Result<u32> Client::open_xrcd(const verbs::XrcdRequest& request) {
  if (request.fd < -1) return fail(EBADF, "{} is not a descriptor", request.fd);
  return TRY(call(Op::kOpenXrcd, bytes_of(request.open_flags), {}, request.fd)).as<u32>();
}

Result<> Client::open_xrc_target(u32 xrcd, QpNumber qp) {
  TRY(call(Op::kOpenXrcTarget, bytes_of(XrcTarget{xrcd, qp})));
  return {};
}

Result<u32> Client::add_flow_rule(const verbs::FlowRule& rule) {
  return TRY(call(Op::kAddFlowRule, bytes_of(rule))).as<u32>();
}

Result<> Client::remove_flow_rule(u32 number) {
  TRY(call(Op::kRemoveFlowRule, bytes_of(number)));
  return {};
}

void Client::annotate(verbs::ObjectId object, std::string_view note) {
  tell(channel_.fd(), Op::kAnnotate, bytes_of(object), note);
}

Result<verbs::RocePeer> Client::find_peer(const ibv_ah_attr& address) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + verbs::kPeerPatience;
  for (auto pause = 100us;; pause = std::min(2 * pause, 20'000us)) {
    const Result<Answer> answer = call(Op::kFindPeer, bytes_of(address));
    if (answer) return answer->as<verbs::RocePeer>();
    if (answer.error().code != EINPROGRESS) return Failure(answer.error());
    if (std::chrono::steady_clock::now() > deadline)
      return Failure(Error{ETIMEDOUT, answer.error().message});
    std::this_thread::sleep_for(pause);
  }
}

Result<ibv_ah_attr> Client::route(const ibv_ah_attr& address) {
  if (address.is_global == 0 || info_.is_ethernet()) return address;
  return TRY(call(Op::kRouteAddress, bytes_of(address))).as<ibv_ah_attr>();
}

bool Client::report_misuse(const MisuseReport& report) {
  constexpr int kPatienceMs = 5000;
  return send_within(channel_.fd(), {{Op::kMisuse, kNoReply}, bytes_of(report)}, kPatienceMs) == 0;
}

void Client::explain(std::string_view cause) {
  const KeptErrno kept;  // a poll that succeeds may explain a completion
  if (const int socket = channel_.fd(); socket >= 0) {
    tell(socket, Op::kExplain, {}, cause);
  } else if (Fd fresh; ipc::connect(socket_path_.c_str(), fresh) == 0) {
    tell(fresh.get(), Op::kExplainFor, bytes_of(device_), cause);
  }
}

}  // namespace uhca::ipc
