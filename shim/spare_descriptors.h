// Under Linux, a call on an open device file needs no further descriptor. Some of ours need one or
// two for a moment, and must work all the same in a program that has none left.
#pragma once

#include <cerrno>
#include <span>

namespace uhca::shim {

// Runs `action` in a helper that shares this thread's memory, as posix_spawn's child does. The
// helper has a copy of the descriptor table, in which it closes a few that are not `needed`. Gives
// the action's result, or EMFILE if there can be no helper.
int run_with_own_descriptors(std::span<const int> needed, int (*action)(void*), void* argument);

// `action` returns zero or an errno, and has had no effect if that is EMFILE.
template <class Action>
int with_spare_descriptors(std::span<const int> needed, Action action) {
  if (const int error = action(); error != EMFILE) return error;
  return run_with_own_descriptors(
      needed, [](void* erased) { return (*static_cast<Action*>(erased))(); }, &action);
}

}  // namespace uhca::shim
