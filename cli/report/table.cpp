#include "cli/report/table.h"

#include <fmt/core.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <array>
#include <bit>

namespace uhca::cli {
namespace {

bool is_hidden(u32 character) {
  constexpr std::array<std::array<u32, 2>, 5> kRanges{{
      {0x00, 0x1f},
      {0x7f, 0x9f},
      {0x2028, 0x202e},  // line separators, and changes of writing direction
      {0x2066, 0x2069},
      {0xfffe, 0xffff},
  }};
  return std::ranges::any_of(
      kRanges, [=](const auto& range) { return character >= range[0] && character <= range[1]; });
}

size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](u8 byte) { return (byte & 0xc0) != 0x80; });
}

// Returns the length of the UTF-8 character with which `text` begins, or zero if it is invalid.
size_t decode(std::string_view text, u32& character) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  return rapidjson::UTF8<>::Decode(stream, &character) ? stream.Tell() : 0;
}

}  // namespace

std::string as_utf8(std::string_view bytes) {
  if (std::ranges::all_of(bytes, [](u8 byte) { return byte < 0x80; })) return std::string(bytes);
  std::string text;
  for (u32 character = 0; !bytes.empty();) {
    const size_t valid = decode(bytes, character);
    size_t length = std::max<size_t>(valid, 1);
    // As Unicode advises, one U+FFFD replaces all the bytes that could have begun one character.
    while (valid == 0 && length < bytes.size() &&
           decode(std::string(bytes.substr(0, length + 1)) + "\x80\x80", character) > length) {
      ++length;
    }
    text += valid != 0 ? bytes.substr(0, length) : "\ufffd";
    bytes.remove_prefix(length);
  }
  return text;
}

std::string printable(std::string_view bytes, size_t most_characters) {
  const std::string utf8 = as_utf8(bytes);
  std::string text;
  for (std::string_view rest = utf8; !rest.empty(); --most_characters) {
    if (most_characters == 0) return text + "...";
    u32 character = 0;
    const size_t length = decode(rest, character);
    text += is_hidden(character) ? "?" : rest.substr(0, length);
    rest.remove_prefix(length);
  }
  return text;
}

std::string clipped(std::string_view text, size_t columns) {
  constexpr size_t kEllipsis = 3;
  if (count_characters(text) <= columns) return std::string(text);
  return columns > kEllipsis ? printable(text, columns - kEllipsis) : std::string(columns, '.');
}

std::string in_bytes(u64 count) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  if (count < 1024) return fmt::format("{} B", count);
  const int unit = (std::bit_width(count) - 1) / 10;
  return fmt::format("{:.1f} {}", static_cast<double>(count) / (u64{1} << 10 * unit), kUnits[unit]);
}

std::string Table::render(std::string_view indent, size_t most_rows) const {
  if (rows_.size() == 1) return {};
  const size_t notable = std::ranges::count(rows_, true, &Entry::notable) - 1;
  size_t room_for_others = most_rows - std::min(most_rows, notable);
  std::vector<Row> shown;
  std::vector<size_t> widths(rows_[0].cells.size());
  for (const Entry& entry : rows_) {
    if (shown.size() > most_rows || (!entry.notable && room_for_others == 0)) continue;
    room_for_others -= entry.notable ? 0 : 1;
    Row& row = shown.emplace_back();
    for (size_t column = 0; column < widths.size(); ++column) {
      row.push_back(printable(entry.cells[column]));
      widths[column] = std::max(widths[column], count_characters(row.back()));
    }
  }

  std::string text;
  for (const Row& row : shown) {
    text += indent;
    for (size_t column = 0; column < row.size(); ++column) {
      text += row[column] + std::string(widths[column] - count_characters(row[column]) + 2, ' ');
    }
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  if (const size_t more = left_out_ + rows_.size() - shown.size()) {
    text += fmt::format("{}and {} more, which --all shows\n", indent, more);
  }
  return text;
}

}  // namespace uhca::cli
