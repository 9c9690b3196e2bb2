#pragma once

#include <functional>
#include <vector>

#include "hw/command_channel.h"
#include "hw/control/options.h"
#include "hw/dma_buffer.h"
#include "hw/layout/command.h"

namespace uhca::hw {

class CommandQueue final : public CommandChannel {
 public:
  CommandQueue(OwnerBus& bus, DeviceOptions& options) : bus_(bus), options_(options) {}

  // Turns DMA on, hands the queue to firmware, and waits until it is ready.
  Result<> start();

  // Firmware may need pages to finish a command. `serve` runs during each wait and may send
  // MANAGE_PAGES, for which the last slot is kept.
  void while_waiting(std::function<void()> serve) { serve_ = std::move(serve); }

  Result<> execute(ConstBytes in, Bytes out) override;

 private:
  // After a time-out the slot's mailboxes stay as they are, since firmware may yet write to them.
  struct Slot {
    DmaBuffer input;
    DmaBuffer output;
  };

  Bytes entry(u32 slot) const;
  bool firmware_owns(u32 slot) const;
  Result<u32> free_slot(Opcode opcode) const;
  Result<> post(u32 slot, ConstBytes in, size_t out_bytes);
  Result<> link_mailboxes(DmaBuffer& chain, size_t count, ConstBytes message);
  Result<> wait(u32 slot, Opcode opcode);
  void collect(u32 slot, Bytes out) const;

  OwnerBus& bus_;
  DeviceOptions& options_;
  std::function<void()> serve_;
  DmaBuffer entries_;
  std::vector<Slot> slots_;
  u32 log_stride_ = 0;
  u8 token_ = 0;
};

}  // namespace uhca::hw
