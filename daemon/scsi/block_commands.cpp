#include "daemon/scsi/block_commands.h"

#include <cerrno>
#include <utility>

namespace uhca::daemon::scsi {
namespace {

using Planned = std::expected<Plan, Sense>;
using Refusal = std::unexpected<Sense>;

constexpr u8 kRequestSense = 0x03;
constexpr u8 kInquiry = 0x12;
constexpr u8 kReportLuns = 0xa0;

struct Asked {
  u16 word(size_t byte) const { return load_be<u16>(&cdb[byte]); }
  u32 long_word(size_t byte) const { return load_be<u32>(&cdb[byte]); }

  const Disk& disk;
  bool unit_exists;
  const Cdb& cdb;
  std::optional<Sense>& attention;
};

// The top three bits of an operation code give the length of its CDB.
u8 cdb_length(u8 opcode) {
  constexpr std::array<u8, 8> kLengths{6, 10, 10, 0, 16, 12, 0, 0};
  return kLengths[opcode >> 5];
}

Plan answer_with(std::vector<u8> data, u32 allocation_length) {
  data.resize(std::min<size_t>(data.size(), allocation_length));
  const u64 length = data.size();
  return {.answer = std::move(data), .length = length};
}

Planned do_nothing(const Asked& /*asked*/) { return {}; }

Planned request_sense(const Asked& asked) {
  const Sense sense = asked.unit_exists
                          ? std::exchange(asked.attention, std::nullopt).value_or(kNoSense)
                          : kNoSuchLogicalUnit;
  return answer_with(sense.encode(), asked.cdb[4]);
}

Planned inquiry(const Asked& asked) {
  const bool vital = asked.cdb[1] != 0;
  if (vital && !asked.unit_exists) return Refusal(kNoSuchLogicalUnit);
  auto data = vital ? vital_product_data(asked.disk, asked.cdb[2]) : standard_inquiry_data();
  if (!data || (!vital && asked.cdb[2] != 0)) return Refusal(invalid_field(2));
  if (!asked.unit_exists) data->front() = 0x7f;  // No device can be at this number.
  return answer_with(std::move(*data), asked.word(3));
}

std::vector<u8> block_descriptor(const Disk& disk, bool is_long) {
  std::vector<u8> data(is_long ? 16 : 8);
  if (is_long) {
    store_be<u64>(data.data(), disk.blocks);
  } else {
    store_be<u32>(data.data(), std::min<u64>(disk.blocks, UINT32_MAX));
  }
  store_be<u32>(&data[data.size() - 4], kBlockBytes);
  return data;
}

Planned mode_sense(const Asked& asked) {
  enum Values : u8 { kCurrent, kChangeable, kDefault, kSaved };
  const Cdb& cdb = asked.cdb;
  if (cdb[2] >> 6 == kSaved) return Refusal(kSavingNotSupported);
  const auto pages = mode_pages(cdb[2] & 0x3f, cdb[2] >> 6 == kChangeable);
  if (!pages) return Refusal(invalid_field(2));
  if (cdb[3] != 0 && cdb[3] != 0xff) return Refusal(invalid_field(3));

  const bool wants_descriptor = (cdb[1] & 0x08) == 0;
  const bool is_long = wants_descriptor && (cdb[1] & 0x10) != 0;
  const auto descriptor =
      wants_descriptor ? block_descriptor(asked.disk, is_long) : std::vector<u8>();
  const u8 described = descriptor.size();
  constexpr u8 kWriteProtect = 0x80;
  constexpr u8 kHasFua = 0x10;
  const u8 abilities = kHasFua | (asked.disk.read_only ? kWriteProtect : 0);
  const bool is_short = cdb_length(cdb[0]) == 6;
  auto data = is_short ? std::vector<u8>{0, 0, abilities, described}
                       : std::vector<u8>{0, 0, 0, abilities, is_long, 0, 0, described};
  append(data, descriptor);
  append(data, *pages);
  const size_t length_bytes = is_short ? 1 : 2;
  data[length_bytes - 1] = data.size() - length_bytes;
  return answer_with(std::move(data), is_short ? cdb[4] : asked.word(7));
}

Planned read_capacity_10(const Asked& asked) {
  std::vector<u8> data(8);
  store_be<u32>(data.data(), std::min<u64>(asked.disk.blocks - 1, UINT32_MAX));
  store_be<u32>(&data[4], kBlockBytes);
  return answer_with(std::move(data), 8);
}

Planned read_capacity_16(const Asked& asked) {
  std::vector<u8> data(32);
  store_be<u64>(data.data(), asked.disk.blocks - 1);
  store_be<u32>(&data[8], kBlockBytes);
  return answer_with(std::move(data), asked.long_word(10));
}

Planned report_luns(const Asked& asked) {
  constexpr u8 kWellKnownOnly = 1;
  if (asked.cdb[2] > 2) return Refusal(invalid_field(2));
  std::vector<u8> data(asked.cdb[2] == kWellKnownOnly ? 8 : 16);
  data[3] = data.size() - 8;
  return answer_with(std::move(data), asked.long_word(6));
}

// Gives the first block that a command names, and the number of blocks.
std::pair<u64, u64> blocks_named(const Asked& asked) {
  const Cdb& cdb = asked.cdb;
  switch (cdb_length(cdb[0])) {
    case 6:
      return {asked.long_word(0) & 0x1f'ffff, cdb[4] == 0 ? 256 : cdb[4]};
    case 10:
      return {asked.long_word(2), asked.word(7)};
    case 12:
      return {asked.long_word(2), asked.long_word(6)};
    default:
      return {load_be<u64>(&cdb[2]), asked.long_word(10)};
  }
}

template <Plan::Action kAction>
Planned access_blocks(const Asked& asked) {
  const auto [first, count] = blocks_named(asked);
  if (kAction == Plan::Action::kWrite && asked.disk.read_only) return Refusal(kWriteProtected);
  if (first >= asked.disk.blocks || count > asked.disk.blocks - first)
    return Refusal(kBlockOutOfRange);
  const bool forces_unit_access = cdb_length(asked.cdb[0]) != 6 && (asked.cdb[1] & 0x08) != 0;
  return Plan{.action = kAction,
              .offset = first * kBlockBytes,
              .length = count * kBlockBytes,
              .flushes = forces_unit_access};
}

constexpr auto kReadBlocks = access_blocks<Plan::Action::kRead>;
constexpr auto kWriteBlocks = access_blocks<Plan::Action::kWrite>;
constexpr auto kVerifyBlocks = access_blocks<Plan::Action::kVerify>;

// The whole file is flushed before the response, whatever the range and the IMMED bit say.
Planned synchronize_cache(const Asked& asked) {
  if (const Planned range = kVerifyBlocks(asked); !range) return range;
  return Plan{.flushes = true};
}

Planned report_operations(const Asked& asked);

struct Operation {
  u8 opcode() const { return usage[0]; }
  u8 service_action() const { return has_service_action ? usage[1] : 0; }
  bool is_named_by(u8 code, u16 action) const {
    return code == opcode() && (!has_service_action || action == service_action());
  }

  Planned (*plan)(const Asked&);
  // This is the operation code, any service action, and each other bit that a CDB may have set.
  Cdb usage;
  bool has_service_action = false;
};

constexpr u8 kAny = 0xff;
constexpr u8 kGroup = 0x1f;

// READ, WRITE, VERIFY and SYNCHRONIZE CACHE have the same fields, but for the flags in byte 1.
constexpr Cdb block_usage(u8 opcode, u8 flags, u8 length) {
  Cdb usage{opcode, flags};
  std::fill_n(&usage[2], length - 3, kAny);
  usage[length == 10 ? 6 : length - 2] = kGroup;
  return usage;
}

constexpr u8 kDpo = 0x10;
constexpr u8 kDpoAndFua = 0x1a;  // Bit 1 is SBC-2's FUA_NV, which is about a cache that we lack.
constexpr u8 kImmediate = 0x06;  // Bit 2 is likewise SYNC_NV.

constexpr auto kOperations = std::to_array<Operation>({
    {do_nothing, {0x00}},  // TEST UNIT READY
    {request_sense, {kRequestSense, 0, 0, 0, kAny}},
    {kReadBlocks, {0x08, 0x1f, kAny, kAny, kAny}},
    {kWriteBlocks, {0x0a, 0x1f, kAny, kAny, kAny}},
    {inquiry, {kInquiry, 0x01, kAny, kAny, kAny}},
    {mode_sense, {0x1a, 0x08, kAny, kAny, kAny}},
    {do_nothing, {0x1d, 0x17}},  // SEND DIAGNOSTIC, with the default self-test
    {read_capacity_10, {0x25}},
    {kReadBlocks, block_usage(0x28, kDpoAndFua, 10)},
    {kWriteBlocks, block_usage(0x2a, kDpoAndFua, 10)},
    {kVerifyBlocks, block_usage(0x2f, kDpo, 10)},
    {synchronize_cache, block_usage(0x35, kImmediate, 10)},
    {mode_sense, {0x5a, 0x18, kAny, kAny, 0, 0, 0, kAny, kAny}},
    {kReadBlocks, block_usage(0x88, kDpoAndFua, 16)},
    {kWriteBlocks, block_usage(0x8a, kDpoAndFua, 16)},
    {kVerifyBlocks, block_usage(0x8f, kDpo, 16)},
    {synchronize_cache, block_usage(0x91, kImmediate, 16)},
    {read_capacity_16, {0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, kAny, kAny, kAny, kAny}, true},
    {report_luns, {kReportLuns, 0, kAny, 0, 0, 0, kAny, kAny, kAny, kAny}},
    {report_operations, {0xa3, 0x0c, 0x07, kAny, kAny, kAny, kAny, kAny, kAny, kAny}, true},
    {kReadBlocks, block_usage(0xa8, kDpoAndFua, 12)},
    {kWriteBlocks, block_usage(0xaa, kDpoAndFua, 12)},
    {kVerifyBlocks, block_usage(0xaf, kDpo, 12)},
});

// No two operations have the same code.
const Operation* operation_with(u8 opcode) {
  const auto* found = std::ranges::find(kOperations, opcode, &Operation::opcode);
  return found != kOperations.end() ? found : nullptr;
}

Planned report_operations(const Asked& asked) {
  enum Option : u8 { kAll, kByCode, kByCodeAndAction, kByEither };
  const u8 option = asked.cdb[2];
  std::vector<u8> data(4);
  if (option == kAll) {
    for (const Operation& each : kOperations) {
      append(data, std::array<u8, 8>{each.opcode(), 0, 0, each.service_action(), 0,
                                     each.has_service_action, 0, cdb_length(each.opcode())});
    }
    store_be<u32>(data.data(), data.size() - 4);
    return answer_with(std::move(data), asked.long_word(6));
  }
  const Operation* one = operation_with(asked.cdb[3]);
  if (option > kByEither ||
      (one != nullptr && option == (one->has_service_action ? kByCode : kByCodeAndAction))) {
    return Refusal(invalid_field(2));
  }
  const bool supported = one != nullptr && one->is_named_by(asked.cdb[3], asked.word(4));
  data[1] = supported ? 3 : 1;
  if (supported) append(data, std::span(one->usage).first(cdb_length(one->opcode())));
  data[3] = data.size() - 4;
  return answer_with(std::move(data), asked.long_word(6));
}

}  // namespace

std::expected<Plan, Sense> plan_command(const Disk& disk, u64 lun, const Cdb& cdb,
                                        std::optional<Sense>& attention) {
  if (cdb[0] != kInquiry && cdb[0] != kReportLuns && cdb[0] != kRequestSense) {
    if (lun != 0) return Refusal(kNoSuchLogicalUnit);
    if (attention) return Refusal(*std::exchange(attention, std::nullopt));
  }
  const Operation* operation = operation_with(cdb[0]);
  if (operation == nullptr) return Refusal(kInvalidOperationCode);
  if (!operation->is_named_by(cdb[0], cdb[1])) return Refusal(invalid_field(1));
  for (u8 byte = 1; byte < cdb_length(cdb[0]); ++byte) {
    if ((cdb[byte] & ~operation->usage[byte]) != 0) return Refusal(invalid_field(byte));
  }
  return operation->plan({disk, lun == 0, cdb, attention});
}

Sense sense_of_error(int error, bool reading) {
  if (error == ERANGE) return kBlockOutOfRange;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) return kNoSpace;
  return reading ? kReadError : kWriteError;
}

}  // namespace uhca::daemon::scsi
