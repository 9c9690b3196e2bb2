// What differs between the generations of ConnectX. docs/card.md has the source of each value.
#pragma once

#include <array>
#include <string_view>

#include "model/network/switching/baseboard.h"
#include "model/shared/config.h"

namespace uhca::model {

struct Generation {
  std::string_view word;  // The user names it so in a list of quirks.
  u16 physical_device = 0;
  u16 virtual_device = 0;
  FirmwareVersion firmware{};
  u32 clock_khz = 0;
  u16 static_rates = 0;  // There is a bit for each of the card's codes.
  bool ib_virt = false;  // This is for a physical function. A virtual one has it by default.
  bool states_timeouts = false;
  bool edits_relaxed_ordering = false;  // A UMR WQE can change a key's ordering.
  bool relaxes_reads_alone = false;     // It does so whatever PCI's device control says.
  bool ethernet_only = false;
};

// Code 4 is 200 Gb/s, code 5 is 50 Gb/s, and code 6 is 400 Gb/s.
inline constexpr u16 kEdrRates = 0xff8f;
inline constexpr u16 kHdrRates = 0xffbf;
inline constexpr u16 kNdrRates = 0xffff;

inline constexpr std::array<Generation, 4> kGenerations{{
    {.word = "cx5",
     .physical_device = 0x1017,
     .virtual_device = 0x1018,
     .firmware = kConnectX5Firmware,
     .clock_khz = kClockKhz,
     .static_rates = kEdrRates},
    {.word = "cx6",
     .physical_device = 0x101b,
     .virtual_device = 0x101c,
     .firmware = {20, 37, 1700},
     .clock_khz = 156'250,
     .static_rates = kHdrRates,
     .ib_virt = true,
     .states_timeouts = true},
    {.word = "cx6dx",
     .physical_device = 0x101d,
     .virtual_device = 0x101e,
     .firmware = {22, 36, 1010},
     .clock_khz = 1'000'000,
     .static_rates = 1,
     .ib_virt = true,
     .states_timeouts = true,
     .ethernet_only = true},
    {.word = "cx7",
     .physical_device = 0x1021,
     .virtual_device = 0x101e,
     .firmware = {28, 39, 2048},
     .clock_khz = 1'000'000,
     .static_rates = kNdrRates,
     .ib_virt = true,
     .states_timeouts = true,
     .edits_relaxed_ordering = true,
     .relaxes_reads_alone = true},
}};

}  // namespace uhca::model
