#pragma once

#include "base/result.h"
#include "base/types.h"

namespace uhca::hw {

// Runs one firmware command: on the command queue in the daemon, through the daemon in a client.
class CommandChannel {
 public:
  virtual ~CommandChannel() = default;

  // A bad status becomes an Error with Linux's errno for it, and the decoded status and syndrome.
  virtual Result<> execute(ConstBytes in, Bytes out) = 0;
};

}  // namespace uhca::hw
