#include "cli/report/table.h"

#include <fmt/core.h>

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

}  // namespace

std::string printable(std::string_view utf8, size_t most_characters) {
  std::string text;
  for (size_t count = 0; !utf8.empty(); ++count) {
    if (count == most_characters) return text + "...";
    const int ones = std::countl_one(static_cast<u8>(utf8[0]));
    const std::string_view bytes = utf8.substr(0, std::max(ones, 1));
    u32 character = bytes[0] & 0x7f >> ones;
    for (const char byte : bytes.substr(1)) character = character << 6 | (byte & 0x3f);
    text += is_hidden(character) ? "?" : bytes;
    utf8.remove_prefix(bytes.size());
  }
  return text;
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
  if (shown.size() < rows_.size()) {
    text += fmt::format("{}and {} more, which --all shows\n", indent, rows_.size() - shown.size());
  }
  return text;
}

}  // namespace uhca::cli
