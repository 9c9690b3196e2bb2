// The card's end of the gateway in PCI configuration space. Of the chip's address spaces it has
// only the semaphores, and of those only the one for resets.
#pragma once

#include "hw/layout/health.h"

namespace uhca::model {

class Gateway {
 public:
  u32 read(hw::GatewayRegister which);
  void write(hw::GatewayRegister which, u32 value);

  bool reset_semaphore_taken() const { return reset_semaphore_ != 0; }

 private:
  void access(u32 address);

  u32 space_ = 0;
  u32 ticket_ = 0;
  u32 lock_ = 0;
  u32 address_ = 0;
  u32 data_ = 0;
  u32 reset_semaphore_ = 0;
};

}  // namespace uhca::model
