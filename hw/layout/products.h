// The PCI functions that the driver knows.
#pragma once

#include <array>

#include "base/result.h"
#include "base/types.h"

namespace uhca::hw {

inline constexpr u16 kMellanoxPciVendor = 0x15b3;

struct Product {
  u16 device;
  const char* name;
  bool virtual_function;
};

inline constexpr std::array<Product, 10> kProducts{{
    {0x1017, "ConnectX-5", false},
    {0x1018, "ConnectX-5 virtual function", true},
    {0x1019, "ConnectX-5 Ex", false},
    {0x101a, "ConnectX-5 Ex virtual function", true},
    {0x101b, "ConnectX-6", false},
    {0x101c, "ConnectX-6 virtual function", true},
    {0x101d, "ConnectX-6 Dx", false},
    {0x101e, "ConnectX virtual function", true},  // Every card from the 6 Dx on has this one.
    {0x101f, "ConnectX-6 Lx", false},
    {0x1021, "ConnectX-7", false},
}};

constexpr const Product* find_product(u32 vendor, u32 device) {
  for (const Product& product : kProducts) {
    if (vendor == kMellanoxPciVendor && device == product.device) return &product;
  }
  return nullptr;
}

constexpr bool is_virtual_function(u32 vendor, u32 device) {
  const Product* product = find_product(vendor, device);
  return product != nullptr && product->virtual_function;
}

// Fails unless the driver takes this function.
inline Result<> check_product(u32 vendor, u32 device) {
  if (find_product(vendor, device) != nullptr) return {};
  return fail(ENODEV, "device {:04x}:{:04x} is no ConnectX-5, -6 or -7", vendor, device);
}

}  // namespace uhca::hw
