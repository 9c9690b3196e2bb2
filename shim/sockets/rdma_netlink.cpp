#include "shim/sockets/rdma_netlink.h"

#include <link.h>
#include <linux/netlink.h>
#include <poll.h>

#include <memory>

#include "shim/device_file.h"
#include "shim/sockets/netlink.h"

namespace uhca::shim {
namespace {

// This thread is itself talking to the daemon on a program's socket, through the same sendmsg.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool calling_daemon = false;

bool has_libibverbs() {
  const auto is_libibverbs = [](dl_phdr_info* library, size_t /*size*/, void* /*data*/) -> int {
    return std::strstr(basename(library->dlpi_name), "libibverbs") != nullptr ? 1 : 0;
  };
  return dl_iterate_phdr(is_libibverbs, nullptr) != 0;
}

// Linux gives a process's first netlink socket this port ID. Ours need not be unique.
u32 port_id() { return getpid(); }

ssize_t write_queries(int fd, const void* buffer, size_t size) {
  if (buffer == nullptr && size != 0) return fail_with(EFAULT);
  if (size > ipc::kMaxNetlinkBytes) return fail_with(EMSGSIZE);
  const u32 sender = port_id();
  const ConstBytes queries(static_cast<const u8*>(buffer), size);
  ipc::Incoming reply;
  calling_daemon = true;
  const int error = call_daemon(fd, {{ipc::Op::kNetlinkSend}, bytes_of(sender), queries}, reply);
  calling_daemon = false;
  return error != 0 ? fail_with(error) : static_cast<ssize_t>(size);
}

// A program would take the end of the connection for the end of a complete answer.
ssize_t read_without_daemon(int /*fd*/, void* /*buffer*/, size_t /*size*/) {
  return fail_with(ECONNRESET);
}

constexpr DeviceFile kRdmaNetlink{.write = write_queries, .read_at_end = read_without_daemon};

}  // namespace

bool is_rdma_netlink(int fd) { return is_open_on(fd, kRdmaNetlink) && !calling_daemon; }

int open_rdma_netlink(int type) {
  // libibverbs and librdmacm look at sysfs only if the kernel has no RDMA netlink.
  if (has_libibverbs()) return fail_with(EPROTONOSUPPORT);
  const int flags = type & (SOCK_NONBLOCK | SOCK_CLOEXEC);  // They equal O_NONBLOCK and O_CLOEXEC.
  if (type - flags != SOCK_RAW && type - flags != SOCK_DGRAM) return fail_with(ESOCKTNOSUPPORT);
  return as_system_call([flags] {
    const ipc::DeviceAddress node{.node = placement()->node};
    Fd session(open_session(ipc::Op::kOpenNetlink, bytes_of(node), flags));
    if (!session) return -1;
    // Nothing comes unasked, so a receive that waits this long is waiting for a stopped daemon.
    const timeval patience{.tv_sec = ipc::kReplyTimeoutMs / 1000};
    setsockopt(session.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const int error = track(session.get(), &kRdmaNetlink);
    if (error == 0) return session.release();
    session.reset();
    return fail_with(error);
  });
}

int address_rdma_netlink(const sockaddr* address, socklen_t length) {
  if (length < sizeof(sockaddr_nl)) return fail_with(EINVAL);
  if (address == nullptr) return fail_with(EFAULT);
  return address->sa_family == AF_NETLINK ? 0 : fail_with(EINVAL);
}

int name_rdma_netlink(sockaddr* address, socklen_t* length) {
  if (address == nullptr || length == nullptr) return fail_with(EFAULT);
  put_netlink_address(port_id(), address, *length, *length);
  return 0;
}

ssize_t send_rdma_netlink(int fd, std::span<const iovec> parts) {
  return as_system_call([&]() -> ssize_t {
    if (parts.size() == 1) return write_queries(fd, parts[0].iov_base, parts[0].iov_len);
    const std::unique_ptr<u8, void (*)(void*)> joined(
        static_cast<u8*>(std::malloc(ipc::kMaxNetlinkBytes)), std::free);
    if (joined == nullptr) return fail_with(ENOBUFS);
    size_t size = 0;
    for (const iovec& part : parts) {
      if (part.iov_len > ipc::kMaxNetlinkBytes - size) return fail_with(EMSGSIZE);
      std::copy_n(static_cast<const u8*>(part.iov_base), part.iov_len, joined.get() + size);
      size += part.iov_len;
    }
    return write_queries(fd, joined.get(), size);
  });
}

ssize_t received_rdma_netlink(int fd, ssize_t result, sockaddr* from, socklen_t room,
                              socklen_t* length) {
  if (result == 0) {
    pollfd connection{.fd = fd};
    if (poll(&connection, 1, 0) > 0) return read_without_daemon(fd, nullptr, 0);
  }
  if (result >= 0 && room > 0) put_netlink_address(0, from, room, *length);
  return result;
}

}  // namespace uhca::shim
