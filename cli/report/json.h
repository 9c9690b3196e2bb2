// Writes any structure that lists its members with UHCA_FIELDS as JSON. The writer streams straight
// from the structure, because building a document of a large fabric's million fields would take
// seconds.
#pragma once

#include <rapidjson/prettywriter.h>

#include "base/text.h"
#include "cli/report/table.h"
#include "ipc/status.h"

namespace uhca::cli {

using JsonWriter =
    rapidjson::PrettyWriter<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>>;

template <class T>
void write_json(auto& json, const T& value) {
  const auto write_member = [&json](std::string_view name, const auto& member) {
    json.Key(name.data(), name.size());
    write_json(json, member);
  };
  if constexpr (std::is_arithmetic_v<T>) {
    // RapidJSON would write a whole number of degrees as 45.0, and fmt writes 45.
    const std::string text = fmt::format("{}", value);
    json.RawValue(text.data(), text.size(), rapidjson::kNumberType);
  } else if constexpr (std::is_same_v<T, std::string>) {
    const std::string text = as_utf8(value);
    json.String(text.data(), text.size());
  } else if constexpr (requires { value.has_value(); }) {
    value ? write_json(json, *value) : void(json.Null());
  } else if constexpr (std::is_same_v<T, status::Counts>) {
    json.StartObject();
    for (const auto& [name, count] : value) write_member(name, count);
    json.EndObject();
  } else if constexpr (std::ranges::range<T>) {
    json.StartArray();
    for (const auto& item : value) write_json(json, item);
    json.EndArray();
  } else {
    std::string_view names = T::kFieldNames;
    json.StartObject();
    value.visit_fields([&](const auto&... members) {
      ((write_member(take_until(names, ","), members), take_until(names, " ")), ...);
    });
    json.EndObject();
  }
}

// The JSON is all ASCII, and has U+FFFD in place of bytes that are not UTF-8.
template <class T>
std::string to_json(const T& value) {
  rapidjson::StringBuffer text;
  JsonWriter json(text);
  json.SetIndent(' ', 2);
  write_json(json, value);
  return std::string(text.GetString(), text.GetSize()) + '\n';
}

// The same on one line.
template <class T>
std::string to_json_line(const T& value) {
  rapidjson::StringBuffer text;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>> json(text);
  write_json(json, value);
  return std::string(text.GetString(), text.GetSize()) + '\n';
}

}  // namespace uhca::cli
