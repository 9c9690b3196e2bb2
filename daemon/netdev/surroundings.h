// What a host's IP needs to know of the rest of the fabric.
#pragma once

#include "daemon/ip/socket_address.h"

namespace uhca::daemon::netdev {

class Surroundings {
 public:
  // A software host runs no IP until it is needed. This starts it on the host that was given
  // `address`, if there is one, so that it can answer when it is asked again.
  virtual void wake_owner_of(const SocketAddress& address) = 0;

  // Says whether the subnet has a stranger: a port that this daemon does not drive, such as a
  // guest's, or another machine's.
  virtual bool has_strangers() const = 0;

  // Says whether an address must be asked for, though a software host was given it. That is so if
  // anyone could have changed it, or could see the question in a capture.
  virtual bool needs_asking() const = 0;

 protected:
  ~Surroundings() = default;
};

}  // namespace uhca::daemon::netdev
