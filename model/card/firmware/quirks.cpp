#include "model/card/firmware/quirks.h"

#include <algorithm>
#include <charconv>

#include "hw/layout/tables.h"

namespace uhca::model {
namespace {

Result<u32> quirk_number(std::string_view name, std::string_view text) {
  u32 value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end() && value != 0) return value;
  return fail(EINVAL, "the quirk '{0}' needs a positive number, as in {0}=4", name);
}

Result<u16> quirk_opcode(std::string_view name) {
  for (const hw::CommandInfo& command : hw::known_commands()) {
    if (name == command.name) return raw(command.opcode);
  }
  return fail(EINVAL, "'{}' is no command; an example is stuck=ALLOC_PD", name);
}

Result<> apply_quirk(Quirks& quirks, std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  const std::string_view value = word.substr(std::min(name.size() + 1, word.size()));
  if (name == "late") {
    quirks.command_delay = std::chrono::microseconds(TRY(quirk_number(name, value)));
  } else if (name == "pages") {
    quirks.objects_per_page_request = TRY(quirk_number(name, value));
  } else if (name == "stuck") {
    quirks.stuck_opcode = TRY(quirk_opcode(value));
  } else if (name == "crash") {
    quirks.crash_opcode = TRY(quirk_opcode(value));
  } else if (word == "small") {
    quirks.small_capabilities = true;
  } else if (word == "deferred") {
    quirks.deferred_doorbells = true;
  } else if (word == "ethernet") {
    quirks.ethernet = true;
  } else if (word == "vf") {
    quirks.virtual_function = true;
  } else {
    return fail(EINVAL,
                "'{}' is no quirk; there are late=MICROSECONDS, pages=OBJECTS, stuck=COMMAND, "
                "crash=COMMAND, small, deferred, ethernet and vf",
                word);
  }
  return {};
}

}  // namespace

Result<Quirks> Quirks::parse(std::string_view list) {
  Quirks quirks;
  while (!list.empty()) {
    const std::string_view word = list.substr(0, list.find(','));
    TRY(apply_quirk(quirks, word));
    list.remove_prefix(std::min(word.size() + 1, list.size()));
  }
  return quirks;
}

}  // namespace uhca::model
