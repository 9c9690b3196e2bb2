#include "model/pci/proxy_link.h"

#include <sys/socket.h>

namespace uhca::model {

Result<> ProxyLink::start(EventLoop& loop, Handler handler,
                          std::function<void(const Error&)> failed) {
  auto serve = [this, handler = std::move(handler)]() -> Result<> {
    if (!TRY(receive())) return {};
    received_ = 0;
    return handler(std::exchange(message_, {}));
  };
  watch_ = TRY(
      loop.watch(socket_.get(), EPOLLIN, [this, serve, failed = std::move(failed)](u32 /*events*/) {
        if (const Result<> served = serve(); !served) {
          failed(served.error());
          shutdown(socket_.get(), SHUT_RDWR);
          watch_.cancel();
        }
      }));
  return {};
}

// Never reads past the end of a message, so that each message gets its own descriptors.
Result<bool> ProxyLink::receive() {
  if (received_ < sizeof header_ && !receive_into(writable_bytes_of(header_).subspan(received_))) {
    return false;
  }
  if (header_.payload_bytes > message_.payload.size()) {
    return fail(EPROTO, "QEMU sent a message of {} bytes, in a protocol that uhca does not know",
                header_.payload_bytes);
  }
  message_.command = header_.command;
  const Bytes payload = Bytes(message_.payload).first(header_.payload_bytes);
  return payload.empty() || receive_into(payload.subspan(received_ - sizeof header_));
}

bool ProxyLink::receive_into(Bytes rest) {
  alignas(cmsghdr) std::array<u8, CMSG_SPACE(ProxyMemoryMap::kMaxRegions * sizeof(int))> control;
  iovec part{rest.data(), rest.size()};
  msghdr message{.msg_iov = &part,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t length = recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (length == 0 || (length < 0 && errno != EAGAIN)) watch_.cancel();
  if (length <= 0) return false;

  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  for (size_t at = 0; rights != nullptr && CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
    message_.descriptors.emplace_back(fd);
  }
  received_ += length;
  return static_cast<size_t>(length) == rest.size();
}

// At most one answer is ever outstanding, so the socket has room.
void ProxyLink::reply(u64 value) {
  const struct {
    Header header;
    u64 value;
  } answer{{ProxyCommand::kReturn, 0, sizeof value}, value};
  send(socket_.get(), &answer, sizeof answer, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace uhca::model
