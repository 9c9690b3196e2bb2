// Text for people, made from names that anyone may have chosen.
#pragma once

#include <string>
#include <vector>

#include "base/types.h"

namespace uhca::cli {

// Puts U+FFFD in place of the bytes that are not UTF-8.
std::string as_utf8(std::string_view bytes);

// Also puts '?' for each character that a terminal would act on or XML forbids.
std::string printable(std::string_view bytes, size_t most_characters = 512);

// Cuts a line of printable text to so many characters.
std::string clipped(std::string_view text, size_t columns);

std::string in_bytes(u64 count);  // "512 B", "1.5 MiB"

class Table {
 public:
  using Row = std::vector<std::string>;

  explicit Table(Row headings) : rows_{{std::move(headings), true}} {}

  // The notable rows are the last to be left out.
  void add(Row cells, bool notable = false) { rows_.push_back({std::move(cells), notable}); }

  // Counts a row among those that only --all shows.
  void leave_out() { ++left_out_; }

  // Empty if there are no rows.
  std::string render(std::string_view indent, size_t most_rows) const;

 private:
  struct Entry {
    Row cells;
    bool notable;
  };

  std::vector<Entry> rows_;
  size_t left_out_ = 0;
};

}  // namespace uhca::cli
