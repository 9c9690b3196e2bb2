#include "model/card/firmware/quirks.h"

#include "base/text.h"
#include "hw/layout/port.h"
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

Result<hw::Clocks> quirk_clocks(std::string_view name) {
  if (name == "free") return hw::Clocks::kFreeRunning;
  if (name == "real") return hw::Clocks::kRealTime;
  if (name == "both") return hw::Clocks::kBoth;
  return fail(EINVAL, "the quirk 'clock' is free, real or both, not '{}'", name);
}

struct QuirkSwitch {
  std::string_view word;
  bool Quirks::* member;
  bool value = true;
};

constexpr std::array<QuirkSwitch, 10> kQuirkSwitches{{
    {"vf", &Quirks::virtual_function},
    {"grh", &Quirks::requires_grh},
    {"ethernet", &Quirks::ethernet},
    {"eswitch", &Quirks::eswitch},
    {"no_reset", &Quirks::function_reset, false},
    {"no_heartbeat", &Quirks::heartbeat, false},
    {"hot", &Quirks::hot},
    {"fickle", &Quirks::fickle},
    {"small", &Quirks::small_capabilities},
    {"deferred", &Quirks::deferred_doorbells},
}};

Result<> apply_quirk(Quirks& quirks, std::string_view word) {
  std::string_view value = word;
  const std::string_view name = take_until(value, "=");
  const auto* generation = std::ranges::find(kGenerations, word, &Generation::word);
  const auto* toggle = std::ranges::find(kQuirkSwitches, word, &QuirkSwitch::word);
  if (generation != kGenerations.end()) {
    quirks.generation = *generation;
  } else if (toggle != kQuirkSwitches.end()) {
    quirks.*toggle->member = toggle->value;
  } else if (word == "ib_virt" || word == "no_ib_virt") {
    quirks.chosen_ib_virt = word == "ib_virt";
  } else if (name == "clock") {
    quirks.clocks = TRY(quirk_clocks(value));
  } else if (name == "late") {
    quirks.command_delay = std::chrono::microseconds(TRY(quirk_number(name, value)));
  } else if (name == "timeout") {
    quirks.stated_timeout_ms = TRY(quirk_number(name, value));
  } else if (name == "pages") {
    quirks.objects_per_page_request = TRY(quirk_number(name, value));
  } else if (name == "stuck") {
    quirks.stuck_opcode = TRY(quirk_opcode(value));
  } else if (name == "crash") {
    quirks.crash_opcode = TRY(quirk_opcode(value));
  } else {
    return fail(EINVAL,
                "'{}' is no quirk; there are cx5, cx6, cx6dx, cx7, vf, ib_virt, no_ib_virt, grh, "
                "clock=free|real|both, ethernet, eswitch, no_reset, late=MICROSECONDS, "
                "timeout=MILLISECONDS, pages=OBJECTS, fickle, stuck=COMMAND, crash=COMMAND, "
                "no_heartbeat, hot, small and deferred",
                word);
  }
  return {};
}

}  // namespace

Result<Quirks> Quirks::parse(std::string_view list) {
  Quirks quirks;
  while (!list.empty()) TRY(apply_quirk(quirks, take_until(list, ",")));
  if (quirks.requires_grh && !quirks.ib_virt()) {
    return fail(EINVAL, "only a virtual port can require a GRH, so grh rules out no_ib_virt");
  }
  if (quirks.eswitch && quirks.virtual_function)
    return fail(EINVAL, "only a physical function manages an e-switch, so eswitch rules out vf");
  quirks.ethernet |= quirks.eswitch;
  if (quirks.stated_timeout_ms > hw::DefaultTimeout::ToValue::kMax) {
    return fail(EINVAL, "the quirk 'timeout' is at most {}", hw::DefaultTimeout::ToValue::kMax);
  }
  return quirks;
}

}  // namespace uhca::model
