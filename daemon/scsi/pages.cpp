#include "daemon/scsi/pages.h"

#include <fmt/core.h>

#include <array>

#include "base/byte_order.h"

namespace uhca::daemon::scsi {
namespace {

enum VitalPage : u8 {
  kSupportedPages = 0x00,
  kSerialNumber = 0x80,
  kIdentification = 0x83,
  kBlockLimits = 0xb0,
  kCharacteristics = 0xb1,
};

// An NAA name that begins with 3 is assigned locally, so it needs no company's number.
u64 world_wide_name(const Disk& disk) { return u64{3} << 60 | (disk.identity << 4 >> 4); }

std::optional<std::vector<u8>> vital_page_body(const Disk& disk, u8 page) {
  std::vector<u8> body;
  switch (page) {
    case kSupportedPages:
      return {{kSupportedPages, kSerialNumber, kIdentification, kBlockLimits, kCharacteristics}};
    case kSerialNumber: {
      const std::string serial = fmt::format("{:016x}", world_wide_name(disk));
      return std::vector<u8>(serial.begin(), serial.end());
    }
    case kIdentification:
      body = {0x01, 0x03, 0, 8};  // The designator is binary, and is the logical unit's NAA name.
      append(body, bytes_of(be64(world_wide_name(disk))));
      return body;
    case kBlockLimits:
      // A transfer may have any length, but part of a page costs the file system a read.
      body.resize(60);
      store_be<u16>(&body[2], kPageSize / kBlockBytes);
      return body;
    case kCharacteristics:
      body.resize(60);
      body[1] = 1;  // The medium does not rotate.
      return body;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::vector<u8> standard_inquiry_data() {
  constexpr u8 kSpc4 = 6;
  constexpr u8 kQueuesCommands = 0x02;
  constexpr std::string_view kVersion = UHCA_VERSION;
  std::vector<u8> data{0, 0, kSpc4, 0x02, 0, 0, 0, kQueuesCommands};
  const std::string names =
      fmt::format("{:8}{:16}{:4.4}", "uhca", "SRP disk", kVersion.substr(0, kVersion.rfind('.')));
  data.insert(data.end(), names.begin(), names.end());
  data.resize(58);
  // These are the standards that the disk follows: SAM-5, SRP, SPC-4 and SBC-3.
  for (const u16 standard : {0x00a0, 0x0940, 0x0460, 0x04c0})
    append(data, bytes_of(be16(standard)));
  data.resize(96);
  data[4] = data.size() - 5;
  return data;
}

std::optional<std::vector<u8>> vital_product_data(const Disk& disk, u8 page) {
  const auto body = vital_page_body(disk, page);
  if (!body) return std::nullopt;
  std::vector<u8> data{0, page, 0, static_cast<u8>(body->size())};
  append(data, *body);
  return data;
}

std::optional<std::vector<u8>> mode_pages(u8 page, bool changeable) {
  // The write cache is on, because a write ends in the kernel's page cache.
  static constexpr std::array<u8, 20> kCaching{0x08, 18, 0x04};
  // Each initiator has its own task set, simple commands may pass each other, and a command that
  // another initiator aborts ends with TASK ABORTED.
  static constexpr std::array<u8, 12> kControl{0x0a, 10, 0x20, 0x10, 0, 0x40};
  std::vector<u8> data;
  for (const ConstBytes each : {ConstBytes(kCaching), ConstBytes(kControl)}) {
    if (page != 0x3f && page != each[0]) continue;
    const size_t end = data.size() + each.size();
    append(data, changeable ? each.first(2) : each);
    data.resize(end);
  }
  if (data.empty()) return std::nullopt;
  return data;
}

}  // namespace uhca::daemon::scsi
