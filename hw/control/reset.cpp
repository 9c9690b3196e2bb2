#include "hw/control/reset.h"

#include "hw/control/init_segment.h"
#include "hw/layout/products.h"

namespace uhca::hw {
namespace {

// The chip has one gateway, so each use of it is under its lock.
class LockedGateway {
 public:
  LockedGateway(OwnerBus& bus, Duration timeout) : bus_(bus), patience_(bus, timeout) {}
  LockedGateway(const LockedGateway&) = delete;
  ~LockedGateway() {
    if (locked_) (void)bus_.write_gateway(kLock, 0);
  }

  // Stores a new ticket in the reset semaphore, or zero. Returns whether the semaphore took it.
  Result<bool> set_reset_semaphore(bool take) {
    TRY(lock());
    const u32 control = TRY(bus_.read_gateway(kControl));
    TRY(bus_.write_gateway(kControl, (control & ~kGatewaySpaceMask) | kSemaphoreSpace));
    if ((TRY(bus_.read_gateway(kControl)) & kGatewaySpaceFound) == 0) {
      return fail(ENOTSUP, "the card's gateway has no semaphores");
    }
    const u32 value = take ? TRY(bus_.read_gateway(kTicket)) : 0;
    TRY(bus_.write_gateway(kData, value));
    TRY(access(kResetSemaphore | kGatewayFlag));
    TRY(access(kResetSemaphore));
    return TRY(bus_.read_gateway(kData)) == value;
  }

 private:
  using enum GatewayRegister;

  Result<> lock() {
    while (!locked_) {
      if (TRY(bus_.read_gateway(kLock)) == 0) {
        const u32 ticket = TRY(bus_.read_gateway(kTicket));
        TRY(bus_.write_gateway(kLock, ticket));
        locked_ = TRY(bus_.read_gateway(kLock)) == ticket;
      }
      if (!locked_ && !patience_.wait()) return fail(ETIMEDOUT, "the card's gateway stays locked");
    }
    return {};
  }

  Result<> access(u32 address) {
    TRY(bus_.write_gateway(kAddress, address));
    while (((TRY(bus_.read_gateway(kAddress)) ^ address) & kGatewayFlag) == 0) {
      if (!patience_.wait()) return fail(ETIMEDOUT, "the card's gateway gives no answer");
    }
    return {};
  }

  OwnerBus& bus_;
  Patience patience_;
  bool locked_ = false;
};

// The register's upper bits are the command queue's address, which must stay.
void set_interface_mode(Bus& bus, InterfaceMode mode) {
  constexpr u64 kRegister = kRegisterOf<InterfaceModeField>;
  bus.write32(kRegister, align_down(bus.read32(kRegister), kPageSize) | u32{raw(mode)} << 8);
}

// Every kind of reset ends in this mode.
Result<> await_disabled(OwnerBus& bus, Duration timeout) {
  Patience patience(bus, timeout);
  while (interface_mode(bus) != InterfaceMode::kDisabled) {
    if (!patience.wait()) return fail(ETIMEDOUT, "the card's reset took over {} ms", timeout / 1ms);
  }
  return {};
}

Result<> restart_firmware(OwnerBus& bus, Duration timeout) {
  // A gateway that does not work says nothing of other functions, so it does not stop the reset.
  const Result<bool> taken = LockedGateway(bus, timeout).set_reset_semaphore(true);
  if (taken && !*taken) {
    if (await_disabled(bus, timeout)) return {};
    return fail(EBUSY, "firmware has failed, and another function of the card is resetting it");
  }
  // The previous holder of the semaphore may have just finished.
  if (asks_for_reset(bus)) set_interface_mode(bus, InterfaceMode::kResetting);
  Result<> restarted = await_disabled(bus, timeout);
  if (taken) (void)LockedGateway(bus, timeout).set_reset_semaphore(false);
  return restarted;
}

// Firmware forgets a function's objects when the function is disabled.
void disable_function(OwnerBus& bus, Duration timeout) {
  const bool has_queue = read_register<InitialSeg::CmdqPhyAddr6332>(bus) != 0 ||
                         read_register<InitialSeg::CmdqPhyAddr3112>(bus) != 0;
  if (!has_queue || interface_mode(bus) == InterfaceMode::kDisabled) return;
  set_interface_mode(bus, InterfaceMode::kDisabled);
  // Firmware may ignore this after an orderly teardown. ENABLE_HCA fails if anything was left.
  (void)await_disabled(bus, timeout);
}

}  // namespace

Result<> reset_device(OwnerBus& bus, Duration timeout) {
  TRY(bus.allow_dma(false));
  const PciIdentity& identity = bus.identity();
  if (!check_presence(bus)) return identity.has_reset ? bus.reset() : Result<>();
  if (interface_mode(bus) == InterfaceMode::kResetting) return await_disabled(bus, timeout);
  if (asks_for_reset(bus) && read_register<FirmwareResetSupported>(bus) != 0 &&
      !is_virtual_function(identity.vendor, identity.device)) {
    return restart_firmware(bus, timeout);
  }
  if (identity.has_reset) return bus.reset();
  disable_function(bus, timeout);
  return {};
}

}  // namespace uhca::hw
