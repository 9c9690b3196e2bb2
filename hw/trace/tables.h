// The layouts as data. layouts.py makes the tables from hw/layout at build time.
#pragma once

#include <array>
#include <span>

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

}  // namespace uhca::hw
