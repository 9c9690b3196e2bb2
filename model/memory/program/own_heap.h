// Memory for the bus's records, which never comes from the program's malloc. The hooks run inside
// that allocator, and the program's heap may be among the pages that are being moved.
//
// Every use needs the ProcessLock.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "base/types.h"

namespace uhca::model {

void* take_own_memory(size_t size);  // Throws std::bad_alloc.
void return_own_memory(void* memory, size_t size);

// Sets enough aside for deregistration and fork, which must work when no more can be mapped.
bool reserve_own_memory();

// A forked child calls this, because its parent may have been in the middle of changing the heap.
void abandon_free_own_memory();

template <class T>
struct OwnHeap {
  using value_type = T;
  static constexpr size_t kBytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may point.

  OwnHeap() = default;
  template <class Other>
  OwnHeap(const OwnHeap<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(take_own_memory(count * kBytes)); }
  void deallocate(T* memory, size_t count) { return_own_memory(memory, count * kBytes); }
  bool operator==(const OwnHeap&) const = default;
};

template <class T>
using OwnVector = std::vector<T, OwnHeap<T>>;
template <class T>
using OwnSet = std::set<T, std::less<T>, OwnHeap<T>>;
template <class Key, class Value>
using OwnMap = std::map<Key, Value, std::less<Key>, OwnHeap<std::pair<const Key, Value>>>;

}  // namespace uhca::model
