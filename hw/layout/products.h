// The PCI functions that the driver takes.
#pragma once

#include <array>

#include "base/types.h"

namespace uhca::hw {

inline constexpr u16 kMellanoxPciVendor = 0x15b3;

struct Product {
  u16 device;
  const char* name;
  bool virtual_function;
};

inline constexpr std::array<Product, 9> kProducts{{
    {0x1017, "ConnectX-5", false},
    {0x1018, "ConnectX-5 virtual function", true},
    {0x1019, "ConnectX-5 Ex", false},
    {0x101a, "ConnectX-5 Ex virtual function", true},
    {0x101b, "ConnectX-6", false},
    {0x101c, "ConnectX-6 virtual function", true},
    {0x101d, "ConnectX-6 Dx", false},
    {0x101e, "ConnectX-6 Dx or -7 virtual function", true},
    {0x1021, "ConnectX-7", false},
}};

constexpr const Product* find_product(u32 vendor, u32 device) {
  for (const Product& product : kProducts) {
    if (vendor == kMellanoxPciVendor && device == product.device) return &product;
  }
  return nullptr;
}

}  // namespace uhca::hw
