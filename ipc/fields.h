#pragma once

#include <string_view>

// Lists the members of a structure, for cereal and for the JSON writer.
#define UHCA_FIELDS(...)                                             \
  static constexpr std::string_view kFieldNames = #__VA_ARGS__;      \
  void visit_fields(const auto& visit) const { visit(__VA_ARGS__); } \
  void serialize(auto& archive) { archive(__VA_ARGS__); }
