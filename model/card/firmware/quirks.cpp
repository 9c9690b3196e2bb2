#include "model/card/firmware/quirks.h"

#include "base/text.h"
#include "hw/layout/tables.h"

namespace uhca::model {
namespace {

Result<u32> quirk_number(std::string_view name, std::string_view text) {
  if (const u32 value = parse_number<u32>(text).value_or(0)) return value;
  return fail(EINVAL, "the quirk '{0}' needs a positive number, as in {0}=4", name);
}

Result<u16> quirk_opcode(std::string_view name) {
  for (const hw::CommandInfo& command : hw::known_commands()) {
    if (name == command.name) return raw(command.opcode);
  }
  return fail(EINVAL, "'{}' is no command; an example is stuck=ALLOC_PD", name);
}

Result<> apply_quirk(Quirks& quirks, std::string_view word) {
  std::string_view value = word;
  const std::string_view name = take_until(value, "=");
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
  while (!list.empty()) TRY(apply_quirk(quirks, take_until(list, ",")));
  return quirks;
}

}  // namespace uhca::model
