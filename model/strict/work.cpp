#include "model/strict/work.h"

namespace uhca::model {

void Culprit::report_formatted(hw::Misuse kind, const std::array<hw::Deed, 2>& deeds,
                               fmt::string_view format, fmt::format_args args) const {
  // The longest finding is far shorter than this, so the buffer never allocates.
  fmt::basic_memory_buffer<char, 1024> text;
  const auto end = std::back_inserter(text);
  fmt::format_to(end, "{} {:#x}", queue.shared ? "SRQ" : "QP", queue.number);
  if (wr_id) fmt::format_to(end, " wr_id {}", *wr_id);
  if (wr_id > 9) fmt::format_to(end, " ({:#x})", *wr_id);  // Many are pointers.
  fmt::format_to(end, ": ");
  fmt::vformat_to(end, format, args);
  driver->report({kind, {text.data(), text.size()}, deeds});
}

}  // namespace uhca::model
