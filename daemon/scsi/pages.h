// What a disk says of itself: its INQUIRY data, its vital product data and its mode pages.
#pragma once

#include <optional>

#include "base/types.h"

namespace uhca::daemon::scsi {

inline constexpr u32 kBlockBytes = 512;

struct Disk {
  u64 blocks = 0;
  bool read_only = false;
  u64 identity = 0;  // Its low 60 bits make the serial number and the world-wide name.
};

std::vector<u8> standard_inquiry_data();

// Both give nothing for a page that the disk lacks.
std::optional<std::vector<u8>> vital_product_data(const Disk& disk, u8 page);
// Page 0x3f stands for all. With `changeable`, the pages are masks of what MODE SELECT may change.
std::optional<std::vector<u8>> mode_pages(u8 page, bool changeable);

}  // namespace uhca::daemon::scsi
