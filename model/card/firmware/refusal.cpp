#include "model/card/firmware/refusal.h"

#include <string_view>

namespace uhca::model {
namespace {

// Hashes a check's text, so that each check has its own syndrome, as arbitrary as a card's.
u32 syndrome_of(std::string_view check) {
  u32 hash = 2166136261U;
  for (const char c : check) hash = (hash ^ static_cast<u8>(c)) * 16777619U;
  return hash >> 8;
}

}  // namespace

Refused make_refusal(hw::Status status, fmt::string_view format, fmt::format_args args) {
  return Refused(
      Refusal{status, syndrome_of({format.data(), format.size()}), fmt::vformat(format, args)});
}

Checked<> in_range(const char* field, u64 value, u64 least, u64 most) {
  if (value >= least && value <= most) return {};
  return Refused(Refusal{
      hw::Status::kBadParameter, syndrome_of(field),
      least == most ? fmt::format("{} is {}, and must be {}", field, value, most)
                    : fmt::format("{} is {}, outside {} to {}", field, value, least, most)});
}

Checked<> only_bits(const char* field, u64 value, u64 allowed) {
  if ((value & ~allowed) == 0) return {};
  return Refused(Refusal{
      hw::Status::kBadParameter, syndrome_of(field),
      fmt::format("bits {:#x} of {} ask for what the card cannot do", value & ~allowed, field)});
}

}  // namespace uhca::model
