#pragma once

#include "base/types.h"

namespace uhca::model {

// A cable whose other end is outside this process.
class RemoteCable {
 public:
  virtual ~RemoteCable() = default;

  // One packet, from its LRH to its VCRC. Must not call back into the fabric.
  virtual void send(ConstBytes frame) = 0;
};

}  // namespace uhca::model
