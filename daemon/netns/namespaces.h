// Under --netns each host has a network and a UTS namespace, which the daemon makes and holds.
//
// An ordinary user needs a user namespace for that. All hosts share one, because the kernel lets a
// process copy from another's memory only within it. The daemon stays outside, and as the
// namespace's owner has every capability there.
#pragma once

#include "daemon/netns/errand.h"
#include "daemon/netns/tun.h"

namespace uhca::daemon {

struct HostNamespaces {
  // The descriptors travel to `uhca run` in this order.
  enum Kind : u8 { kUser, kNetwork, kUts, kCount };

  std::array<Fd, kCount> files;
};

// Moves this process into a new one. The user keeps the same numbers inside, and so is not root
// there.
Result<> make_user_namespace();

// Fails where a new namespace's settings cannot be written, so that no host can be a gateway.
Result<> check_forwarding_allowed();

class NamespaceMaker {
 public:
  struct Made {
    HostNamespaces namespaces;
    std::vector<TunFiles> interfaces;
  };

  // The new network has its loopback up, and nothing else. If the kernel refuses, the error names
  // the cure.
  Result<Made> make(const std::string& host_name, size_t interfaces, bool forwards);

 private:
  Fd user_namespace_;  // It is that of the first host.
};

}  // namespace uhca::daemon
