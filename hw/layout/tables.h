// The layouts as data. layouts.py makes the tables from hw/layout at build time.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "hw/layout/command.h"

namespace uhca::hw {

struct FieldInfo;

// A span cannot name the incomplete type that it is a member of.
struct FieldList {
  constexpr FieldList() = default;
  template <size_t N>
  constexpr FieldList(const std::array<FieldInfo, N>& fields) : first(fields.data()), count(N) {}

  const FieldInfo* first = nullptr;
  size_t count = 0;
};

struct FieldInfo {
  const char* name;
  u32 bit;
  u32 width;  // zero runs to the end of the message
  FieldList nested;
};

struct CommandInfo {
  Opcode opcode;
  const char* name;
  size_t fixed_bytes;
  std::span<const FieldInfo> in;
  std::span<const FieldInfo> out;
};

std::span<const CommandInfo> known_commands();
std::span<const FieldInfo> general_capability_fields();

inline const CommandInfo* find_command(Opcode opcode) {
  const auto commands = known_commands();
  const auto found = std::ranges::find(commands, opcode, &CommandInfo::opcode);
  return found == commands.end() ? nullptr : &*found;
}

// Gives "CREATE_QP", or the number of a command that has no layout here.
inline std::string command_name(Opcode opcode) {
  const CommandInfo* command = find_command(opcode);
  return command != nullptr ? command->name : fmt::format("command_{:#x}", raw(opcode));
}

}  // namespace uhca::hw
