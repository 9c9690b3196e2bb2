// The preload shim stands in for the kernel's RDMA files. It is loaded into every program under
// `uhca run`, so it links only libc, starts no thread, and passes on whatever is not its own.
// Use no part of the C++ library that needs libstdc++.so: no string, vector, new or guarded static.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "base/kept_errno.h"
#include "ipc/message.h"

// Marks a function that takes the place of libc's.
#define UHCA_INTERPOSE extern "C" [[gnu::visibility("default")]]

namespace uhca::shim {

template <size_t Size>
struct Symbol {
  constexpr Symbol(const char (&text)[Size]) { std::copy_n(text, Size, name); }
  char name[Size]{};
};

inline void* find_next(const char* name) { return dlsym(RTLD_NEXT, name); }

// The definition that ours hides: next<"read", decltype(::read)>()(fd, buffer, size).
template <Symbol Name, class Function, void* (*Find)(const char*) = find_next>
Function* next() {
  static constinit std::atomic<void*> cached = nullptr;
  void* function = cached.load(std::memory_order_relaxed);
  if (function == nullptr) {
    const KeptErrno kept;
    function = Find(Name.name);
    cached.store(function, std::memory_order_relaxed);
  }
  return reinterpret_cast<Function*>(function);
}

#define UHCA_NEXT(function) ::uhca::shim::next<#function, decltype(::function)>()

// Where the environment placed this process when it started.
struct Placement {
  u32 node = 0;
  bool strict = false;
  bool in_namespace = false;  // The node has a network namespace, where its interfaces are real.
  std::array<char, 108> socket_path{};
  std::array<char, 136> root{};           // of the node's view of /sys and /dev
  std::array<char, 256> resolved_root{};  // The kernel spells the root so, with no symbolic link.
};

// nullptr outside a fabric, where the shim does nothing.
const Placement* placement();

// Whether the shim's variables may be another process's too, as they are in a child of vfork.
bool may_share_memory();

// How a system call fails.
inline int fail_with(int error) {
  errno = error;
  return -1;
}

// Runs what stands in for a system call. As the real one would, it changes errno only if it fails.
template <class Call>
auto as_system_call(Call call) {
  const int before = errno;
  const auto result = call();
  if (result >= 0) errno = before;
  return result;
}

}  // namespace uhca::shim
