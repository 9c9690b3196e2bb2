#include "shim/view.h"

#include <fcntl.h>
#include <sys/syscall.h>

namespace uhca::shim {
namespace {

constexpr std::array kRedirected{
    "/dev/infiniband",           "/sys/class/infiniband",
    "/sys/class/infiniband_mad", "/sys/class/infiniband_verbs",
    "/sys/class/misc/rdma_cm",   "/sys/class/net/ib0",
    "/sys/class/net/ib1",        "/sys/class/net/roce0",
    "/sys/class/net/roce1",      "/sys/devices/uhca",
};

constexpr int kRefreshTimeoutMs = 2000;

const char* after_prefix(const char* text, const char* prefix) {
  const size_t length = std::strlen(prefix);
  return std::strncmp(text, prefix, length) == 0 ? text + length : nullptr;
}

bool is_redirected(const char* path) {
  if (path == nullptr || path[0] != '/' || (path[1] != 's' && path[1] != 'd')) return false;
  return std::ranges::any_of(kRedirected, [path](const char* directory) {
    const char* rest = after_prefix(path, directory);
    return rest != nullptr && (*rest == '\0' || *rest == '/');
  });
}

// In a host's namespace, the name of an interface that the node lacks may be another's. `in_tree`
// is the place of `path` in the node's tree.
bool is_kernels_interface(const char* path, char* in_tree) {
  const char* name = after_prefix(path, "/sys/class/net/");
  if (!placement()->in_namespace || name == nullptr) return false;
  const KeptErrno kept;
  char& after_name = in_tree[(strchrnul(name, '/') - path) + std::strlen(placement()->root.data())];
  const char next = std::exchange(after_name, '\0');
  const bool is_absent = syscall(SYS_faccessat, AT_FDCWD, in_tree, F_OK) != 0;
  after_name = next;
  return is_absent;
}

}  // namespace

Redirected::Redirected(const char* path) : original_(path), path_(path) {
  if (!is_redirected(path) || placement() == nullptr) return;
  const char* root = placement()->root.data();
  if (std::strlen(root) + std::strlen(path) >= buffer_.size()) return;
  stpcpy(stpcpy(buffer_.data(), root), path);
  if (!is_kernels_interface(path, buffer_.data())) path_ = buffer_.data();
}

const char* Redirected::below(const char* directory) const {
  return moved() ? after_prefix(original_, directory) : nullptr;
}

const char* below_class_directory(const char* path) {
  if (path == nullptr) return nullptr;
  if (const char* file = after_prefix(path, "/sys/class/infiniband/")) return file;
  const char* function = after_prefix(path, "/sys/devices/uhca/");
  const char* slash = function != nullptr ? std::strchr(function, '/') : nullptr;
  return slash != nullptr ? after_prefix(slash, "/infiniband/") : nullptr;
}

bool is_changing(const char* file) {
  return std::strstr(file, "/ports/") != nullptr || std::strstr(file, "/node_desc") != nullptr;
}

void refresh(const char* file) {
  // The tables change only with an event, and programs read hundreds of their entries.
  if (file == nullptr || !is_changing(file) || std::strstr(file, "/pkeys") != nullptr) return;

  const KeptErrno kept;
  if (Fd daemon; ipc::connect(placement()->socket_path.data(), daemon) == 0) {
    const ipc::DeviceAddress address{.node = placement()->node};
    const ipc::Outgoing request{{ipc::Op::kRefreshFile}, bytes_of(address), ipc::text_bytes(file)};
    ipc::Incoming reply;
    if (ipc::send_within(daemon.get(), request, kRefreshTimeoutMs) == 0) {
      ipc::receive_within(daemon.get(), reply, kRefreshTimeoutMs);
    }
  }
}

const char* within_root(const char* resolved) {
  if (resolved == nullptr || placement() == nullptr) return nullptr;
  const char* rest = after_prefix(resolved, placement()->root.data());
  if (rest == nullptr) rest = after_prefix(resolved, placement()->resolved_root.data());
  return is_redirected(rest) ? rest : nullptr;
}

char* without_root(char* resolved) {
  if (const char* rest = within_root(resolved)) std::memmove(resolved, rest, std::strlen(rest) + 1);
  return resolved;
}

}  // namespace uhca::shim
