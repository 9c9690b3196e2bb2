// A ring on which the device reports events, and interrupts when it is armed.
#pragma once

#include <array>
#include <optional>

#include "hw/command_channel.h"
#include "hw/dma_buffer.h"
#include "hw/layout/eq.h"

namespace uhca::hw {

using EqEntry = std::array<u8, Eqe::kBytes>;

struct EqShape {
  u32 log_size = 0;
  u32 vector = 0;
  u64 event_mask = 0;  // a bit for each EventType; none for a queue of completion events
};

// Firmware must be done with the ring before it is freed: call destroy(), or reset the device.
class EventQueue {
 public:
  Result<> create(Bus& bus, CommandChannel& commands, const Uar& uar, const EqShape& shape);
  Result<> destroy(CommandChannel& commands);

  EqNumber number() const { return *number_; }
  std::optional<EqEntry> pop();
  // Asks for an interrupt at the next event, or at once if one is waiting.
  void arm() { ring_doorbell(kUarEqArm); }

 private:
  void ring_doorbell(u32 offset);

  DmaBuffer ring_;
  Uar uar_;
  std::optional<EqNumber> number_;
  u32 size_ = 0;
  u32 consumed_ = 0;
};

}  // namespace uhca::hw
