#include <pthread.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "shim/shim.h"

namespace uhca::shim {
namespace {

constinit Placement the_placement;
constinit std::atomic<bool> placed = false;
constinit pthread_once_t placing = PTHREAD_ONCE_INIT;
constinit pid_t memory_owner = 0;

template <size_t Size, class... Args>
bool print_to(std::array<char, Size>& text, const char* format, Args... args) {
  return static_cast<size_t>(std::snprintf(text.data(), Size, format, args...)) < Size;
}

bool is_set(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr && *value != '\0';
}

void read_environment() {
  const char* fabric = secure_getenv(ipc::kFabricVariable);
  const char* node = secure_getenv(ipc::kNodeVariable);
  if (fabric == nullptr || fabric[0] != '/' || node == nullptr) return;
  const KeptErrno kept;
  the_placement.strict = is_set(ipc::kStrictVariable);
  the_placement.in_namespace = is_set(ipc::kNamespaceVariable);
  char* end = nullptr;
  the_placement.node = std::strtoul(node, &end, 10);
  placed = end != node && *end == '\0' &&
           print_to(the_placement.socket_path, "%s/%s", fabric, ipc::kSocketName) &&
           print_to(the_placement.root, "%s/%s%u/%s", fabric, ipc::kNodeDirectoryPrefix,
                    the_placement.node, ipc::kShimDirectoryName);
  if (!placed) return;
  std::array<char, PATH_MAX> resolved;
  const char* root = the_placement.root.data();
  if (UHCA_NEXT(realpath)(root, resolved.data()) == nullptr ||
      !print_to(the_placement.resolved_root, "%s", resolved.data())) {
    std::ranges::copy(the_placement.root, the_placement.resolved_root.begin());
  }
}

// Before the program can change its environment. Another library's constructor may ask earlier.
[[gnu::constructor]] void place_at_start() { placement(); }

[[gnu::constructor]] void follow_memory_owner() {
  memory_owner = getpid();
  pthread_atfork(nullptr, nullptr, [] { memory_owner = getpid(); });
}

}  // namespace

const Placement* placement() {
  pthread_once(&placing, read_environment);
  return placed ? &the_placement : nullptr;
}

bool may_share_memory() { return memory_owner != 0 && memory_owner != getpid(); }

}  // namespace uhca::shim

// gcc's AddressSanitizer aborts a program if any library is loaded ahead of its own.
UHCA_INTERPOSE const char* __asan_default_options() { return "verify_asan_link_order=0"; }
