#pragma once

#include <memory>

namespace uhca {

struct EndUse {
  void operator()(auto* target) const { --target->users; }
};

// A pointer that counts among its target's `users`, so that the target can refuse to be destroyed.
// It may be null.
template <class T>
struct Use : std::unique_ptr<T, EndUse> {
  Use() = default;
  explicit Use(T* target) : std::unique_ptr<T, EndUse>(target) {
    if (target != nullptr) ++target->users;
  }
};

}  // namespace uhca
