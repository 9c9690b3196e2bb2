#include "hw/trace/decode.h"

#include <algorithm>
#include <vector>

#include "base/byte_order.h"
#include "hw/layout/caps.h"

namespace uhca::hw {
namespace {

struct StatusInfo {
  Status status;
  int code;
  const char* text;
};

constexpr std::array<StatusInfo, 15> kStatuses{{
    {Status::kInternalError, EIO, "internal error"},
    {Status::kBadOpcode, EINVAL, "bad operation"},
    {Status::kBadParameter, EINVAL, "bad parameter"},
    {Status::kBadSystemState, EIO, "bad system state"},
    {Status::kBadResource, EINVAL, "bad resource"},
    {Status::kResourceBusy, EBUSY, "resource busy"},
    {Status::kLimitExceeded, ENOMEM, "limit exceeded"},
    {Status::kBadResourceState, EINVAL, "bad resource state"},
    {Status::kBadIndex, EINVAL, "bad index"},
    {Status::kNoResources, EAGAIN, "no resources"},
    {Status::kBadQpState, EINVAL, "bad QP state"},
    {Status::kBadPacket, EINVAL, "bad packet"},
    {Status::kBadSize, EINVAL, "too small for the outstanding CQEs"},
    {Status::kBadInputLength, EIO, "bad input length"},
    {Status::kBadOutputLength, EIO, "bad output length"},
}};

// Reads a field and clears it, so that what is left at the end is what no field explains.
u64 take_bits(Bytes bytes, u32 bit, u32 width) {
  u64 value = 0;
  for (u32 i = bit; i < bit + width; ++i) {
    const u8 mask = 0x80 >> i % 8;
    value = value << 1 | ((bytes[i / 8] & mask) != 0 ? 1 : 0);
    bytes[i / 8] &= ~mask;
  }
  return value;
}

void take_array(std::string& text, const std::string& name, Bytes bytes) {
  constexpr size_t kLongestShown = 32;
  size_t used = bytes.size();
  while (used > 0 && bytes[used - 1] == 0) --used;
  if (used == 0) return;
  text += fmt::format(" {}=", name);
  for (const u8 byte : bytes.first(std::min(used, kLongestShown))) {
    text += fmt::format("{:02x}", byte);
  }
  if (used > kLongestShown) text += "...";
  std::ranges::fill(bytes, 0);
}

void take_fields(std::string& text, const std::string& prefix, std::span<const FieldInfo> fields,
                 Bytes bytes) {
  for (const FieldInfo& field : fields) {
    if (field.bit + field.width > bytes.size() * 8) continue;
    const std::string name = prefix + field.name;
    if (field.nested.count != 0) {
      take_fields(text, name + ".", {field.nested.first, field.nested.count},
                  bytes.subspan(field.bit / 8, field.width / 8));
    } else if (field.width == 0 || field.width > 64) {
      take_array(
          text, name,
          bytes.subspan(field.bit / 8, field.width == 0 ? std::dynamic_extent : field.width / 8));
    } else if (const u64 value = take_bits(bytes, field.bit, field.width); value != 0) {
      text += fmt::format(" {}={:#x}", name, value);
    }
  }
  for (u32 bit = 0; bit + 32 <= bytes.size() * 8; bit += 32) {
    if (load_be<u32>(&bytes[bit / 8]) == 0) continue;
    text += fmt::format(" {}word_{:#x}={:#x}", prefix, bit, take_bits(bytes, bit, 32));
  }
}

}  // namespace

Result<> check_reply(ConstBytes in, ConstBytes out) {
  const auto status = static_cast<Status>(MboxOut::Status::get(out));
  if (status == Status::kOk) return {};
  const auto* known = std::ranges::find(kStatuses, status, &StatusInfo::status);
  const StatusInfo info = known != kStatuses.end() ? *known : StatusInfo{status, EIO, "unknown"};
  return fail(info.code, "{} failed: {} (status {:#x}, syndrome {:#x})",
              command_name(opcode_of(in)), info.text, raw(status), MboxOut::Syndrome::get(out));
}

std::string decode_command(ConstBytes in, ConstBytes out) {
  const Opcode opcode = opcode_of(in);
  const CommandInfo* known = find_command(opcode);
  const CommandInfo command = known != nullptr ? *known : CommandInfo{opcode, "", in.size()};
  std::string text = command_name(opcode);

  std::vector<u8> rest = copy_of(in);
  MboxIn::Opcode::set(rest, 0);
  if (opcode == Opcode::kSetHcaCap &&
      MboxIn::OpMod::get(in) == capability_op_mod(CapabilityType::kGeneral)) {
    take_fields(text, "capability.", general_capability_fields(),
                SetHcaCapIn::Capability::of(rest));
  }
  std::string tail;
  take_array(tail, "tail", Bytes(rest).subspan(std::min(command.fixed_bytes, rest.size())));
  take_fields(text, "", command.in, rest);
  text += tail + " ->";

  if (const Result<> status = check_reply(in, out); !status) {
    return text + " " + status.error().message;
  }
  rest = copy_of(out);
  take_fields(text, "", command.out, rest);
  return text;
}

std::string decode_capabilities(ConstBytes general) {
  std::vector<u8> rest = copy_of(general);
  std::string text;
  take_fields(text, "", general_capability_fields(), rest);
  return text;
}

}  // namespace uhca::hw
