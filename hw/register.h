// Access registers: settings and counters that ACCESS_REG reads and writes.
#pragma once

#include <algorithm>

#include "hw/command.h"
#include "hw/layout/port.h"

namespace uhca::hw {

// `contents` selects what to read, or holds what to write. Firmware's answer replaces it.
inline Result<> access_register(CommandChannel& commands, RegisterAccess access, RegisterId id,
                                Bytes contents) {
  Command<AccessRegisterIn> command(contents.size());
  command.set<AccessRegisterIn::OpMod>(access).set<AccessRegisterIn::RegisterId>(id);
  std::ranges::copy(contents, command.tail().begin());
  const Reply reply = TRY(command.run(commands, contents.size()));
  std::ranges::copy(AccessRegisterOut::RegisterData::of(reply), contents.begin());
  return {};
}

}  // namespace uhca::hw
