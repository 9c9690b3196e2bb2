// The parts of which the report's sentences are made. Names in them are not yet printable.
#pragma once

#include "ipc/status.h"

namespace uhca::cli {

inline void add_phrase(std::string& list, std::string_view phrase, const char* separator = ", ") {
  list += fmt::format("{}{}", list.empty() ? "" : separator, phrase);
}

// "1 host", "2 switches"
inline std::string counted(size_t count, std::string_view noun) {
  const char* plural = noun.ends_with("ch") ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : plural);
}

// "link_downed 1, symbol_error 5"
inline std::string in_words(const status::Counts& counts) {
  std::string list;
  for (const auto& [name, count] : counts) add_phrase(list, fmt::format("{} {}", name, count));
  return list;
}

inline std::string port_name(const status::Report& report, status::Peer place) {
  return fmt::format("{}:{}", report.nodes.at(place.node).unique_name, place.port);
}

}  // namespace uhca::cli
