// What kind of card firmware plays.
#pragma once

#include <optional>
#include <string_view>

#include "base/event_loop.h"
#include "base/result.h"
#include "hw/layout/caps.h"
#include "model/card/firmware/generations.h"

namespace uhca::model {

inline constexpr u32 kInterruptVectors = 16;

// These choose a card, and make it as awkward as a real one may be.
struct Quirks {
  Generation generation = kGenerations.front();
  bool virtual_function = false;
  std::optional<bool> chosen_ib_virt;
  bool requires_grh = false;
  hw::Clocks clocks = hw::Clocks::kFreeRunning;
  bool ethernet = false;  // A card sets this to what its fabric is.
  bool eswitch = false;   // The function manages the port's table of MACs.
  bool function_reset = true;

  Duration command_delay{};          // Each command completes this much later.
  u32 stated_timeout_ms = 0;         // Firmware says that a command may take so long.
  u32 objects_per_page_request = 0;  // Firmware asks for pages after so many; 0 is never.
  bool fickle = false;               // It refuses every other lot of pages that it has asked for.
  u16 stuck_opcode = 0;              // The first such command never completes.
  u16 crash_opcode = 0;              // Firmware halts on such a command.
  bool heartbeat = true;
  bool hot = false;
  bool small_capabilities = false;
  bool deferred_doorbells = false;  // Work completes only after the doorbell has returned.

  u16 pci_device() const {
    return virtual_function ? generation.virtual_device : generation.physical_device;
  }
  bool ib_virt() const {
    return chosen_ib_virt.value_or(generation.ib_virt || virtual_function || requires_grh);
  }
  // Only a virtual port can say that a function lacks QP0.
  bool has_smi() const { return !virtual_function || !ib_virt(); }
  bool states_timeouts() const { return generation.states_timeouts || stated_timeout_ms != 0; }

  // Reads a list such as "late=500,pages=16,small,deferred". docs/card.md has the words.
  static Result<Quirks> parse(std::string_view list);
};

}  // namespace uhca::model
