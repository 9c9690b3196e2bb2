#include "model/card/gateway.h"

namespace uhca::model {
namespace {

void write_semaphore(u32& semaphore, u32 value) {
  if (semaphore == 0 || value == 0) semaphore = value;
}

}  // namespace

u32 Gateway::read(hw::GatewayRegister which) {
  using enum hw::GatewayRegister;
  switch (which) {
    case kControl:
      return space_ | (space_ == hw::kSemaphoreSpace ? 1U << 29 : 0);
    case kTicket:
      return ++ticket_;
    case kLock:
      return lock_;
    case kAddress:
      return address_;
    case kData:
      return data_;
  }
  return 0;
}

void Gateway::write(hw::GatewayRegister which, u32 value) {
  using enum hw::GatewayRegister;
  if (which == kLock) return write_semaphore(lock_, value);
  if (lock_ == 0) return;
  if (which == kControl) space_ = value & hw::kGatewaySpaceMask;
  if (which == kData) data_ = value;
  if (which == kAddress) access(value);
}

void Gateway::access(u32 address) {
  const bool known =
      space_ == hw::kSemaphoreSpace && (address & ~hw::kGatewayFlag) == hw::kResetSemaphore;
  if ((address & hw::kGatewayFlag) == 0) {
    data_ = known ? reset_semaphore_ : 0;
  } else if (known) {
    write_semaphore(reset_semaphore_, data_);
  }
  address_ = address ^ hw::kGatewayFlag;
}

}  // namespace uhca::model
