// What kind of card firmware plays.
#pragma once

#include <string_view>

#include "base/event_loop.h"
#include "base/result.h"

namespace uhca::model {

inline constexpr u32 kInterruptVectors = 16;

// Ways to be as awkward as a real card may be.
struct Quirks {
  Duration command_delay{};          // before each command completes
  u32 objects_per_page_request = 0;  // a creating command then waits for more pages; 0 for never
  u16 stuck_opcode = 0;              // the first such command never completes
  u16 crash_opcode = 0;              // firmware halts on such a command
  bool small_capabilities = false;
  bool deferred_doorbells = false;  // work completes only after the doorbell has returned
  bool ethernet = false;
  bool virtual_function = false;

  // From a list such as "late=500,pages=16,small,deferred"; docs/card.md has the words.
  static Result<Quirks> parse(std::string_view list);
};

}  // namespace uhca::model
