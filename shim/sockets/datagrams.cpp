// The calls that send and receive messages, which may carry a host's address or be netlink's.
#undef _FORTIFY_SOURCE  // it defines recv and recvfrom inline

#include "shim/shim.h"
#include "shim/sockets/loopback.h"
#include "shim/sockets/netlink.h"

extern "C" ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t room, int flags);
extern "C" ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t room, int flags,
                                  sockaddr* from, socklen_t* length);

using uhca::shim::deliver_netlink_answer;
using uhca::shim::KernelAddress;
using uhca::shim::to_host_address;

namespace {

bool answered_by_shim(int fd, const void* buffer, size_t size) {
  return buffer != nullptr &&
         uhca::shim::intercept_netlink_request(fd, {static_cast<const uhca::u8*>(buffer), size});
}

}  // namespace

UHCA_INTERPOSE ssize_t send(int fd, const void* buffer, size_t size, int flags) {
  if (answered_by_shim(fd, buffer, size)) return static_cast<ssize_t>(size);
  return UHCA_NEXT(send)(fd, buffer, size, flags);
}

UHCA_INTERPOSE ssize_t sendto(int fd, const void* buffer, size_t size, int flags,
                              const sockaddr* to, socklen_t length) {
  if (answered_by_shim(fd, buffer, size)) return static_cast<ssize_t>(size);
  const KernelAddress target(to, length);
  return UHCA_NEXT(sendto)(fd, buffer, size, flags, target, target.length());
}

UHCA_INTERPOSE ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  if (message == nullptr) return UHCA_NEXT(sendmsg)(fd, message, flags);
  if (message->msg_iovlen == 1 &&
      answered_by_shim(fd, message->msg_iov->iov_base, message->msg_iov->iov_len)) {
    return static_cast<ssize_t>(message->msg_iov->iov_len);
  }
  const KernelAddress target(static_cast<const sockaddr*>(message->msg_name), message->msg_namelen);
  msghdr translated = *message;
  translated.msg_name = const_cast<sockaddr*>(static_cast<const sockaddr*>(target));
  translated.msg_namelen = target.length();
  return UHCA_NEXT(sendmsg)(fd, &translated, flags);
}

UHCA_INTERPOSE ssize_t recvmsg(int fd, msghdr* message, int flags) {
  ssize_t result = 0;
  if (message == nullptr) return UHCA_NEXT(recvmsg)(fd, message, flags);
  if (deliver_netlink_answer(fd, *message, flags, result)) return result;
  auto* from = static_cast<sockaddr*>(message->msg_name);
  const socklen_t room = from != nullptr ? message->msg_namelen : 0;
  result = UHCA_NEXT(recvmsg)(fd, message, flags);
  if (result >= 0) to_host_address(from, room, &message->msg_namelen);
  return result;
}

UHCA_INTERPOSE ssize_t recvfrom(int fd, void* buffer, size_t size, int flags, sockaddr* from,
                                socklen_t* length) {
  const socklen_t room = from != nullptr && length != nullptr ? *length : 0;
  iovec part{buffer, size};
  msghdr message{.msg_name = from, .msg_namelen = room, .msg_iov = &part, .msg_iovlen = 1};
  ssize_t result = 0;
  if (deliver_netlink_answer(fd, message, flags, result)) {
    if (room > 0) *length = message.msg_namelen;
    return result;
  }
  result = UHCA_NEXT(recvfrom)(fd, buffer, size, flags, from, length);
  if (result >= 0) to_host_address(from, room, length);
  return result;
}

UHCA_INTERPOSE ssize_t recv(int fd, void* buffer, size_t size, int flags) {
  iovec part{buffer, size};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  ssize_t result = 0;
  if (deliver_netlink_answer(fd, message, flags, result)) return result;
  return UHCA_NEXT(recv)(fd, buffer, size, flags);
}

UHCA_INTERPOSE ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t room, int flags) {
  if (size > room) return UHCA_NEXT(__recv_chk)(fd, buffer, size, room, flags);
  return recv(fd, buffer, size, flags);
}

UHCA_INTERPOSE ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t room, int flags,
                                      sockaddr* from, socklen_t* length) {
  if (size > room) return UHCA_NEXT(__recvfrom_chk)(fd, buffer, size, room, flags, from, length);
  return recvfrom(fd, buffer, size, flags, from, length);
}
