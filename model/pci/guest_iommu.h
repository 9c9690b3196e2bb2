// A guest's memory and interrupts as a PCI card reaches them: through Intel's VT-d. QEMU's proxy
// device bypasses its IOMMU, so this walks the guest's own tables. It hears of no invalidation,
// and so caches nothing.
#pragma once

#include <optional>
#include <vector>

#include "base/fd.h"
#include "model/card/adapter/adapter.h"

namespace uhca::model {

// The slot that `uhca vm` gives the card, on bus 0.
inline constexpr u32 kGuestPciSlot = 4;

struct GuestRegion {
  u64 address = 0;
  u64 size = 0;
  u64 file_offset = 0;
};

struct IommuRegisters {
  static constexpr u64 kStatusAddress = 0xfed9001c;
  static constexpr u64 kRootTableAddress = 0xfed90020;
  static constexpr u64 kInterruptTableAddress = 0xfed900b8;

  u64 status = 0;
  u64 root_table = 0;
  u64 interrupt_table = 0;
};

struct MsiMessage {
  u64 address = 0;
  u32 data = 0;
};

class GuestIommu final : public GuestMemory {
 public:
  GuestIommu() = default;
  GuestIommu(const GuestIommu&) = delete;
  ~GuestIommu() override;

  // All of the guest's RAM is one file, which the first call maps.
  Result<> set_regions(const Fd& file, std::vector<GuestRegion> regions);

  // Without the registers the card is no bus master, and reaches nothing.
  void connect(std::optional<IommuRegisters> registers) { registers_ = registers; }

  Bytes translate(Iova iova, bool write) override;
  // Returns the message that reaches the processor, in compatibility format, unless VT-d blocks it.
  std::optional<MsiMessage> remap(const MsiMessage& message) const;

 private:
  Bytes physical(u64 address, u64 size) const;
  u64 load(u64 address) const;

  Bytes ram_;
  std::vector<GuestRegion> regions_;
  std::optional<IommuRegisters> registers_;
};

}  // namespace uhca::model
