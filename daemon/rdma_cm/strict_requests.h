// Nothing in a REQ or a SIDR_REQ says that a strict process sent it. So the nodes of a fabric
// share a list of such requests, which the receiver looks at before it does one a kindness.
#pragma once

#include <set>

#include "base/observers.h"
#include "base/types.h"

namespace uhca::daemon {

class StrictRequests {
 public:
  // The sender's CM gives each request a number, counting from a random start.
  struct Key {
    u64 service_id = 0;
    u32 number = 0;

    auto operator<=>(const Key&) const = default;
  };

  // The request is listed for as long as the token lives.
  [[nodiscard]] ObserverToken add(Key key) {
    return {nullptr, [this, entry = keys_.insert(key)](void*) { keys_.erase(entry); }};
  }
  bool contains(Key key) const { return keys_.contains(key); }

 private:
  std::multiset<Key> keys_;
};

}  // namespace uhca::daemon
