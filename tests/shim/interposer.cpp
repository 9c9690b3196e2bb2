// A library to preload beside the shim. It prints each IPv4 address that it sees connect() take,
// wraps dlsym, and looks at the node from its constructor, which may run before the shim's.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <net/if.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

namespace {

auto* libcs_dlsym() {
  return reinterpret_cast<decltype(dlsym)*>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
}

decltype(connect)* next_connect = nullptr;

[[gnu::constructor]] void start() {
  next_connect = reinterpret_cast<decltype(connect)*>(dlsym(RTLD_NEXT, "connect"));
  if (if_nametoindex("ib0") != 0 && access("/sys/class/infiniband/uhca0", F_OK) == 0)
    dprintf(STDOUT_FILENO, "on a node\n");
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int connect(int fd, const sockaddr* to,
                                                      socklen_t length) {
  if (to->sa_family == AF_INET)
    dprintf(STDOUT_FILENO, "%s\n", inet_ntoa(reinterpret_cast<const sockaddr_in*>(to)->sin_addr));
  return next_connect(fd, to, length);
}

// It knows one name of its own. For the rest it makes a tail call, as the shim's does.
extern "C" [[gnu::visibility("default")]] void* dlsym(void* handle, const char* name) noexcept {
  if (std::strcmp(name, "known_to_the_interposer") == 0) return reinterpret_cast<void*>(getpid);
  static auto* const following =
      reinterpret_cast<decltype(dlsym)*>(libcs_dlsym()(RTLD_NEXT, "dlsym"));
  return following(handle, name);
}
