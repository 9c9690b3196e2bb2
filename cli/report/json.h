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

// The names of a structure's members need no escapes, so each is made into a key once.
inline std::vector<std::string> quoted_names(std::string_view names) {
  std::vector<std::string> keys;
  while (!names.empty()) keys.push_back(fmt::format("\"{}\"", trimmed(take_until(names, ","))));
  return keys;
}

template <class T>
void write_json(auto& json, const T& value) {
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
    for (const auto& [name, count] : value) {
      json.Key(name.data(), name.size());
      write_json(json, count);
    }
    json.EndObject();
  } else if constexpr (std::ranges::range<T>) {
    json.StartArray();
    for (const auto& item : value) write_json(json, item);
    json.EndArray();
  } else {
    static const std::vector<std::string> kKeys = quoted_names(T::kFieldNames);
    auto key = kKeys.begin();
    json.StartObject();
    value.visit_fields([&](const auto&... members) {
      ((json.RawValue(key->data(), key->size(), rapidjson::kStringType), ++key,
        write_json(json, members)),
       ...);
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
  text.Put('\n');
  return {text.GetString(), text.GetSize()};
}

// The same on one line.
template <class T>
std::string to_json_line(const T& value) {
  rapidjson::StringBuffer text;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>> json(text);
  write_json(json, value);
  text.Put('\n');
  return {text.GetString(), text.GetSize()};
}

}  // namespace uhca::cli
