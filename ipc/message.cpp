#include "ipc/message.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>

#include "base/private_fd.h"

#include "base/no_cancellation.h"

namespace uhca::ipc {
namespace {

struct alignas(cmsghdr) Control {
  std::array<u8, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

constexpr size_t kMostJoinedBytes = 512;  // a MAD with its headers
constexpr int kBacklogPatienceMs = 2000;

int error_of(ssize_t sent) { return sent >= 0 ? 0 : errno == EPIPE ? ECONNRESET : errno; }

iovec span_of(ConstBytes bytes) { return {const_cast<u8*>(bytes.data()), bytes.size()}; }

long now_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

// Repeats a non-blocking attempt each time the socket is ready, until it does not give EAGAIN.
// A request stands for a system call, which a cancellation cannot leave half done.
template <class Attempt>
int when_ready(int socket, short events, int timeout_ms, Attempt attempt) {
  const NoCancellation guard;
  const long deadline = now_ms() + timeout_ms;
  for (;;) {
    // The attempt comes before the deadline's check: this process may have been the stopped one.
    const int error = attempt();
    if (error != EAGAIN && error != EINTR) return error;
    const long left = timeout_ms == kForever ? kForever : std::max(deadline - now_ms(), 0L);
    if (left == 0) return ETIMEDOUT;
    pollfd ready{.fd = socket, .events = events};
    poll(&ready, 1, static_cast<int>(left));
  }
}

// The kernel looks at a socket's queue and only then at its state, so it can report the end of a
// peer that has just sent a last message. It also reports a reset ahead of what is queued. Nothing
// arrives after either report, and so a second look is final.
ssize_t receive_packet(int socket, msghdr& packet, int flags) {
  const size_t room = packet.msg_controllen;
  const ssize_t received = recvmsg(socket, &packet, flags);
  if (received > 0 || (received < 0 && errno != ECONNRESET)) return received;
  packet.msg_controllen = room;
  return recvmsg(socket, &packet, flags | MSG_DONTWAIT);
}

// Writing past the limit would raise SIGXFSZ, even in a memory file.
bool fits_in_a_file(size_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

int send_when_ready(int socket, const Outgoing& message, int timeout_ms) {
  return when_ready(socket, POLLOUT, timeout_ms,
                    [&] { return send(socket, message, MSG_DONTWAIT); });
}

ConstBytes take_front(ConstBytes& bytes, size_t most) {
  const ConstBytes front = bytes.first(std::min(most, bytes.size()));
  bytes = bytes.subspan(front.size());
  return front;
}

int send_in_pieces(int socket, Outgoing rest, int timeout_ms) {
  rest.header.status = gettid();
  while (rest.head.size() + rest.tail.size() > kMaxInlineBytes) {
    Outgoing piece{rest.header, take_front(rest.head, kMaxInlineBytes)};
    piece.tail = take_front(rest.tail, kMaxInlineBytes - piece.head.size());
    piece.header.flags |= kContinued;
    if (const int error = send_when_ready(socket, piece, timeout_ms)) return error;
    rest.header.flags |= kContinuation;
  }
  return send_when_ready(socket, rest, timeout_ms);
}

}  // namespace

int connect(const char* socket_path, Fd& connection) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = std::strlen(socket_path);
  if (length >= sizeof address.sun_path) return ENAMETOOLONG;
  std::memcpy(address.sun_path, socket_path, length + 1);
  // The socket is non-blocking, so that the wait for a stopped daemon's full backlog has an end.
  Fd socket = make_private_fd(
      [] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!socket) return errno;
  const NoCancellation guard;
  const long deadline = now_ms() + kBacklogPatienceMs;
  while (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    if (errno != EAGAIN || now_ms() > deadline) return errno;
    poll(nullptr, 0, 1);
  }
  if (fcntl(socket.get(), F_SETFL, 0) != 0) return errno;
  connection = std::move(socket);
  return 0;
}

int send(int socket, const Outgoing& message, int flags) {
  const size_t size = message.head.size() + message.tail.size();
  if (size > kMaxBodyBytes || message.descriptors.size() >= kMaxDescriptors) return EMSGSIZE;
  Header header = message.header;
  header.size = size;
  // The kernel takes one piece sooner than a vector of three.
  if (std::array<u8, kMostJoinedBytes> joined;
      message.descriptors.empty() && sizeof header + size <= joined.size()) {
    u8* end = joined.data();
    for (const ConstBytes part : {bytes_of(header), message.head, message.tail}) {
      if (!part.empty()) end = static_cast<u8*>(mempcpy(end, part.data(), part.size()));
    }
    return error_of(::send(socket, joined.data(), end - joined.data(), flags | MSG_NOSIGNAL));
  }
  std::array parts{span_of(bytes_of(header)), span_of(message.head), span_of(message.tail)};
  msghdr packet{.msg_iov = parts.data(), .msg_iovlen = parts.size()};

  std::array<int, kMaxDescriptors> descriptors{};
  std::ranges::copy(message.descriptors, descriptors.begin());
  size_t count = message.descriptors.size();

  Fd file;
  if (size > kMaxInlineBytes) {
    if (!fits_in_a_file(size)) return EFBIG;
    file = make_private_fd([] { return memfd_create("uhca-message", MFD_CLOEXEC); });
    if (!file) return errno;
    if (writev(file.get(), &parts[1], 2) != static_cast<ssize_t>(size)) return ENOMEM;
    descriptors[count++] = file.get();
    header.flags |= kBodyAside;
    packet.msg_iovlen = 1;
  }

  Control control;
  if (count > 0) {
    packet.msg_control = &control;
    packet.msg_controllen = CMSG_SPACE(count * sizeof(int));
    auto* rights = static_cast<cmsghdr*>(packet.msg_control);
    rights->cmsg_len = CMSG_LEN(count * sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), count * sizeof(int));
  }
  return error_of(sendmsg(socket, &packet, flags | MSG_NOSIGNAL));
}

int Incoming::receive(int socket, int flags) {
  clear();
  if (!reserve(kMaxInlineBytes)) return ENOMEM;

  Header header;
  Control control;
  std::array parts{iovec{&header, sizeof header}, iovec{buffer_, kMaxInlineBytes}};
  msghdr packet{.msg_iov = parts.data(),
                .msg_iovlen = parts.size(),
                .msg_control = &control,
                .msg_controllen = sizeof control};
  const ssize_t received = receive_packet(socket, packet, flags | MSG_CMSG_CLOEXEC);
  if (received < 0) return errno;

  const cmsghdr* rights = CMSG_FIRSTHDR(&packet);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    descriptor_count_ = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (size_t i = 0; i < descriptor_count_; ++i) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights) + i * sizeof(int), sizeof(int));
      descriptors_[i] = above_standard_streams(descriptor);
      if (!descriptors_[i]) packet.msg_flags |= MSG_CTRUNC;
    }
  }

  if (received == 0) return ECONNRESET;
  if (static_cast<size_t>(received) < sizeof header || (packet.msg_flags & MSG_TRUNC) != 0) {
    return EBADMSG;
  }
  if (header.version != kVersion) return EPROTO;
  if ((packet.msg_flags & MSG_CTRUNC) != 0) return EMFILE;
  if ((header.flags & kBodyAside) != 0) {
    if (const int error = load_body(take_last_descriptor(), header.size)) return error;
  } else if (header.size != received - sizeof header) {
    return EBADMSG;
  }
  header_ = header;
  return 0;
}

bool Incoming::replace_body(ConstBytes body) {
  if (!reserve(std::max(body.size(), kMaxInlineBytes))) return false;
  std::ranges::copy(body, buffer_);
  header_.size = body.size();
  return true;
}

bool Incoming::reserve(size_t size) {
  if (size == capacity_) return true;
  std::free(buffer_);
  buffer_ = static_cast<u8*>(std::malloc(size));
  capacity_ = buffer_ != nullptr ? size : 0;
  return buffer_ != nullptr;
}

void Incoming::clear() {
  while (descriptor_count_ > 0) take_last_descriptor();
  header_ = {};
  if (capacity_ > kMaxInlineBytes) reserve(kMaxInlineBytes);
}

int Incoming::load_body(Fd file, size_t size) {
  // Only a memory file has seals, and reading one cannot block.
  if (size == 0 || size > kMaxBodyBytes || fcntl(file.get(), F_GET_SEALS) < 0) return EBADMSG;
  if (!reserve(size)) return ENOMEM;
  return pread(file.get(), buffer_, size, 0) == static_cast<ssize_t>(size) ? 0 : EBADMSG;
}

Fd Incoming::take_last_descriptor() {
  return descriptor_count_ == 0 ? Fd() : std::move(descriptors_[--descriptor_count_]);
}

int send_within(int socket, const Outgoing& message, int timeout_ms) {
  const int error = send_when_ready(socket, message, timeout_ms);
  const bool has_no_file = error == EFBIG || error == EMFILE || error == ENFILE;
  return has_no_file ? send_in_pieces(socket, message, timeout_ms) : error;
}

int receive_within(int socket, Incoming& message, int timeout_ms, Brings brings) {
  return when_ready(socket, POLLIN, timeout_ms, [&] {
    if (brings == Brings::kBytes) return message.receive(socket, MSG_DONTWAIT);
    const StandardNumbersHeld held;
    return message.receive(socket, MSG_DONTWAIT);
  });
}

int introduce(int socket, const Outgoing& request, int timeout_ms) {
  // A daemon that turns a connection away leaves its reason there.
  int error = send_within(socket, request, timeout_ms);
  if (error != 0 && error != ECONNRESET) return error;
  Incoming reply;
  error =
      timeout_ms == kForever ? reply.receive(socket, 0) : receive_within(socket, reply, timeout_ms);
  return error != 0 ? error : reply.header().status;
}

int call(int socket, Outgoing request, Incoming& reply) {
  if (request.descriptors.size() >= kMaxDescriptors) return EMSGSIZE;
  const NoCancellation guard;
  Fd ours;
  Fd theirs;
  {
    const StandardNumbersHeld held;
    std::array<int, 2> pair{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair.data()) != 0) return errno;
    ours = above_standard_streams(pair[0]);
    theirs = above_standard_streams(pair[1]);
  }
  if (!ours || !theirs) return EMFILE;

  std::array<int, kMaxDescriptors> descriptors{};
  *std::ranges::copy(request.descriptors, descriptors.begin()).out = theirs.get();
  request.descriptors = std::span(descriptors).first(request.descriptors.size() + 1);
  request.header.flags |= kReplyAside;
  if (const int error = send_within(socket, request, kReplyTimeoutMs)) return error;
  theirs.reset();

  const int error = receive_within(ours.get(), reply, kReplyTimeoutMs);
  return error != 0 ? error : reply.header().status;
}

int open_event_channel(const char* socket_path, Fd& channel) {
  if (const int error = connect(socket_path, channel)) return error;
  struct stat status{};
  if (fstat(channel.get(), &status) != 0) return errno;
  const u64 inode = status.st_ino;
  return introduce(channel.get(), {.header = {Op::kOpenEventChannel}, .head = bytes_of(inode)});
}

}  // namespace uhca::ipc
