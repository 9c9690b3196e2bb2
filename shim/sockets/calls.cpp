// The socket calls, which may carry a host's address or be netlink's.
//
// In these the shim stands for the kernel, so its work belongs below that of any other library that
// takes them over. librspreload, for one, must see a host's own address to connect by rdma_cm, and
// the kernel must see the loopback's if librspreload then falls back to TCP. A library that is
// loaded before the shim gets that by itself. The last of those that are loaded after it asks
// dlsym(RTLD_NEXT) for libc's function, and is given a second entry to the shim's instead. From
// then on the first entry only passes the call on.
#undef _FORTIFY_SOURCE  // It defines recv and recvfrom inline.

#include <linux/netlink.h>

#include "shim/libraries.h"
#include "shim/sockets/loopback.h"
#include "shim/sockets/netlink.h"
#include "shim/sockets/rdma_netlink.h"

extern "C" ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t room, int flags);
extern "C" ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t room, int flags,
                                  sockaddr* from, socklen_t* length);

namespace uhca::shim {
namespace {

// Each on_NAME is the shim's work for a call, and `onward` is the function below it.

int on_socket(int (*onward)(int, int, int), int domain, int type, int protocol) {
  const bool ours = domain == AF_NETLINK && placement() != nullptr;
  if (ours && protocol == NETLINK_RDMA) return open_rdma_netlink(type);
  const int fd = onward(domain, type, protocol);
  if (ours && protocol == NETLINK_ROUTE && fd >= 0) watch_route_netlink(fd);
  return fd;
}

using TakesAddress = int(int, const sockaddr*, socklen_t);

int on_bind(TakesAddress* onward, int fd, const sockaddr* address, socklen_t length) {
  if (is_rdma_netlink(fd)) return address_rdma_netlink(address, length);
  const KernelAddress target(address, length);
  return onward(fd, target, target.length());
}

int on_connect(TakesAddress* onward, int fd, const sockaddr* address, socklen_t length) {
  if (is_rdma_netlink(fd)) return address_rdma_netlink(address, length);
  const KernelAddress target(address, length);
  target.bind_source(fd);
  return onward(fd, target, target.length());
}

socklen_t room_in(const void* address, const socklen_t* length) {
  return address != nullptr && length != nullptr ? *length : 0;
}

template <class... Rest>
int on_giving_address(int (*onward)(int, sockaddr*, socklen_t*, Rest...), int fd, sockaddr* address,
                      socklen_t* length, Rest... rest) {
  const socklen_t room = room_in(address, length);
  const int result = onward(fd, address, length, rest...);
  if (result >= 0) to_host_address(address, room, length);
  return result;
}

constexpr auto on_accept = on_giving_address<>;
constexpr auto on_accept4 = on_giving_address<int>;
constexpr auto on_getpeername = on_giving_address<>;

int on_getsockname(int (*onward)(int, sockaddr*, socklen_t*), int fd, sockaddr* address,
                   socklen_t* length) {
  if (is_rdma_netlink(fd)) return name_rdma_netlink(address, length);
  return on_giving_address(onward, fd, address, length);
}

// Gives the call's result if the kernel is not to see the message.
std::optional<ssize_t> take_message(int fd, const iovec* parts, size_t count) {
  if (is_rdma_netlink(fd)) return send_rdma_netlink(fd, {parts, count});
  if (count == 1 && parts->iov_base != nullptr &&
      intercept_netlink_request(fd, {static_cast<const u8*>(parts->iov_base), parts->iov_len})) {
    return parts->iov_len;
  }
  return std::nullopt;
}

ssize_t on_send(decltype(send)* onward, int fd, const void* buffer, size_t size, int flags) {
  const iovec part{const_cast<void*>(buffer), size};
  if (const auto result = take_message(fd, &part, 1)) return *result;
  return onward(fd, buffer, size, flags);
}

ssize_t on_sendto(decltype(sendto)* onward, int fd, const void* buffer, size_t size, int flags,
                  const sockaddr* to, socklen_t length) {
  const iovec part{const_cast<void*>(buffer), size};
  if (const auto result = take_message(fd, &part, 1)) return *result;
  const KernelAddress target(to, length);
  return onward(fd, buffer, size, flags, target, target.length());
}

ssize_t on_sendmsg(decltype(sendmsg)* onward, int fd, const msghdr* message, int flags) {
  if (message == nullptr) return onward(fd, message, flags);
  if (const auto result = take_message(fd, message->msg_iov, message->msg_iovlen)) return *result;
  const KernelAddress target(static_cast<const sockaddr*>(message->msg_name), message->msg_namelen);
  msghdr translated = *message;
  translated.msg_name = const_cast<sockaddr*>(static_cast<const sockaddr*>(target));
  translated.msg_namelen = target.length();
  return onward(fd, &translated, flags);
}

ssize_t received(int fd, ssize_t result, sockaddr* from, socklen_t room, socklen_t* length) {
  if (is_rdma_netlink(fd)) return received_rdma_netlink(fd, result, from, room, length);
  if (result >= 0 && room > 0) to_host_address(from, room, length);
  return result;
}

ssize_t on_recvmsg(decltype(recvmsg)* onward, int fd, msghdr* message, int flags) {
  if (message == nullptr) return onward(fd, message, flags);
  if (ssize_t result = 0; deliver_netlink_answer(fd, *message, flags, result)) return result;
  auto* from = static_cast<sockaddr*>(message->msg_name);
  const socklen_t room = room_in(from, &message->msg_namelen);
  return received(fd, onward(fd, message, flags), from, room, &message->msg_namelen);
}

ssize_t on_recvfrom(decltype(recvfrom)* onward, int fd, void* buffer, size_t size, int flags,
                    sockaddr* from, socklen_t* length) {
  const socklen_t room = room_in(from, length);
  iovec part{buffer, size};
  msghdr message{.msg_name = from, .msg_namelen = room, .msg_iov = &part, .msg_iovlen = 1};
  if (ssize_t result = 0; deliver_netlink_answer(fd, message, flags, result)) {
    if (room > 0) *length = message.msg_namelen;
    return result;
  }
  return received(fd, onward(fd, buffer, size, flags, from, length), from, room, length);
}

ssize_t on_recv(decltype(recv)* onward, int fd, void* buffer, size_t size, int flags) {
  iovec part{buffer, size};
  msghdr message{.msg_iov = &part, .msg_iovlen = 1};
  if (ssize_t result = 0; deliver_netlink_answer(fd, message, flags, result)) return result;
  return received(fd, onward(fd, buffer, size, flags), nullptr, 0, nullptr);
}

template <Symbol Name, auto Work>
struct SocketCall;

template <Symbol Name, class Value, class... Args, Value (*Work)(Value (*)(Args...), Args...)>
struct SocketCall<Name, Work> {
  using Function = Value(Args...);

  static Value first_entry(Args... args) {
    Function* following = next<Name, Function>();
    if (libcs.load(std::memory_order_relaxed) != nullptr) return following(args...);
    return Work(following, args...);
  }

  static Value second_entry(Args... args) { return Work(libcs.load(), args...); }

  // Gives nullptr unless the code at `caller` is asking for libc's function of this name.
  static void* offer_second_entry(const void* caller, const char* name) {
    void* function = same_name(name, Name.name) ? libc_function_behind(caller, name) : nullptr;
    if (function == nullptr) return nullptr;
    libcs = reinterpret_cast<Function*>(function);
    return reinterpret_cast<void*>(&second_entry);
  }

  // It is null until a library has the second entry.
  static inline constinit std::atomic<Function*> libcs = nullptr;
};

}  // namespace
}  // namespace uhca::shim

using namespace uhca::shim;

// clang-format off
#define UHCA_SOCKET_CALLS(CALL) \
  CALL(int, socket, (int domain, int type, int protocol) noexcept, (domain, type, protocol)) \
  CALL(int, bind, (int fd, const sockaddr* address, socklen_t length) noexcept, (fd, address, length)) \
  CALL(int, connect, (int fd, const sockaddr* address, socklen_t length), (fd, address, length)) \
  CALL(int, accept, (int fd, sockaddr* address, socklen_t* length), (fd, address, length)) \
  CALL(int, accept4, (int fd, sockaddr* address, socklen_t* length, int flags), (fd, address, length, flags)) \
  CALL(int, getsockname, (int fd, sockaddr* address, socklen_t* length) noexcept, (fd, address, length)) \
  CALL(int, getpeername, (int fd, sockaddr* address, socklen_t* length) noexcept, (fd, address, length)) \
  CALL(ssize_t, send, (int fd, const void* buffer, size_t size, int flags), (fd, buffer, size, flags)) \
  CALL(ssize_t, sendto, (int fd, const void* buffer, size_t size, int flags, const sockaddr* to, socklen_t length), (fd, buffer, size, flags, to, length)) \
  CALL(ssize_t, sendmsg, (int fd, const msghdr* message, int flags), (fd, message, flags)) \
  CALL(ssize_t, recv, (int fd, void* buffer, size_t size, int flags), (fd, buffer, size, flags)) \
  CALL(ssize_t, recvfrom, (int fd, void* buffer, size_t size, int flags, sockaddr* from, socklen_t* length), (fd, buffer, size, flags, from, length)) \
  CALL(ssize_t, recvmsg, (int fd, msghdr* message, int flags), (fd, message, flags))
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the parameters are lists of parameters and arguments.
#define UHCA_FIRST_ENTRY(type, name, parameters, arguments)     \
  UHCA_INTERPOSE type name parameters {                         \
    return SocketCall<#name, on_##name>::first_entry arguments; \
  }
#define UHCA_OFFER(type, name, parameters, arguments) \
  SocketCall<#name, on_##name>::offer_second_entry,
// NOLINTEND(bugprone-macro-parentheses)

UHCA_SOCKET_CALLS(UHCA_FIRST_ENTRY)

UHCA_INTERPOSE ssize_t __recv_chk(int fd, void* buffer, size_t size, size_t room, int flags) {
  if (size > room) return UHCA_NEXT(__recv_chk)(fd, buffer, size, room, flags);
  return recv(fd, buffer, size, flags);
}

UHCA_INTERPOSE ssize_t __recvfrom_chk(int fd, void* buffer, size_t size, size_t room, int flags,
                                      sockaddr* from, socklen_t* length) {
  if (size > room) return UHCA_NEXT(__recvfrom_chk)(fd, buffer, size, room, flags, from, length);
  return recvfrom(fd, buffer, size, flags, from, length);
}

namespace {

// Only libc's dlsym has a version, so dlvsym finds it. It in turn finds any other library's.
void* find_next_dlsym(const char* name) {
  return reinterpret_cast<decltype(dlsym)*>(dlvsym(RTLD_NEXT, name, "GLIBC_2.34"))(RTLD_NEXT, name);
}

[[gnu::noinline]] auto* next_dlsym() { return next<"dlsym", decltype(dlsym), find_next_dlsym>(); }

[[gnu::noinline]] void* second_entry_for(const void* caller, const char* name) {
  static constexpr std::array kOffers{UHCA_SOCKET_CALLS(UHCA_OFFER)};
  for (const auto offer : kOffers) {
    if (void* entry = offer(caller, name)) {
      next_dlsym()(RTLD_NEXT, name);  // This clears what dlerror would say, as a success must.
      return entry;
    }
  }
  return nullptr;
}

}  // namespace

UHCA_INTERPOSE [[gnu::no_profile_instrument_function]] void* dlsym(void* handle,
                                                                   const char* name) noexcept {
  if (handle == RTLD_NEXT) {
    if (void* entry = second_entry_for(__builtin_return_address(0), name)) return entry;
  }
  // This is a tail call, because libc's dlsym knows its caller by the return address.
  return next_dlsym()(handle, name);
}
