// The PCI configuration space of a ConnectX, with MSI-X, function-level reset and the gateway.
#pragma once

#include <array>

#include "base/types.h"

namespace uhca::model {

class Card;
class Gateway;

// A real card has the MSI-X table and its pending bits at these places in BAR 0.
inline constexpr u64 kMsixTableOffset = 0x2000;
inline constexpr u64 kMsixPendingOffset = 0x3000;

class ConfigSpace {
 public:
  explicit ConfigSpace(Card& card);

  u32 read(u32 offset, u32 length) const;
  // Returns true if the write asks for a function-level reset.
  bool write(u32 offset, u32 length, u32 value);

  u64 bar_address() const;
  bool bus_master() const;
  bool msix_enabled() const;
  bool msix_masked() const;

 private:
  static constexpr u32 kBytes = 256;

  void define(u32 offset, u32 length, u32 value, u32 writable = 0);

  Gateway* gateway_ = nullptr;  // A virtual function has none.
  std::array<u8, kBytes> values_{};
  std::array<u8, kBytes> writable_{};
};

}  // namespace uhca::model
