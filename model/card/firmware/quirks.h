// What kind of card firmware plays.
#pragma once

#include <string_view>

#include "base/event_loop.h"
#include "base/result.h"

namespace uhca::model {

inline constexpr u32 kInterruptVectors = 16;

// These make the card as awkward as a real one may be.
struct Quirks {
  Duration command_delay{};          // Each command completes this much later.
  u32 objects_per_page_request = 0;  // Firmware asks for pages after so many; 0 is never.
  u16 stuck_opcode = 0;              // The first such command never completes.
  u16 crash_opcode = 0;              // Firmware halts on such a command.
  bool small_capabilities = false;
  bool deferred_doorbells = false;  // Work completes only after the doorbell has returned.
  bool ethernet = false;
  bool virtual_function = false;

  // Reads a list such as "late=500,pages=16,small,deferred". docs/card.md has the words.
  static Result<Quirks> parse(std::string_view list);
};

}  // namespace uhca::model
