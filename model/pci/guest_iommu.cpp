#include "model/pci/guest_iommu.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>

namespace uhca::model {
namespace {

constexpr u64 kTranslationEnabled = u64{1} << 31;
constexpr u64 kRemappingEnabled = u64{1} << 25;
constexpr u64 kTableAddressMask = 0x000f'ffff'ffff'f000;
constexpr u64 kWideEntryBytes = 16;  // The root, context and interrupt tables have such entries.
constexpr u64 kMsiWindow = 0xfee00000;

constexpr u64 bits_of(u64 value, u32 low, u32 count) {
  return value >> low & ((u64{1} << count) - 1);
}

}  // namespace

GuestIommu::~GuestIommu() {
  if (!ram_.empty()) munmap(ram_.data(), ram_.size());
}

Result<> GuestIommu::set_regions(const Fd& file, std::vector<GuestRegion> regions) {
  if (ram_.empty()) {
    struct stat status{};
    if (fstat(file.get(), &status) != 0) return fail_errno("measuring the guest's memory");
    void* ram = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (ram == MAP_FAILED) return fail_errno("mapping the guest's memory");
    ram_ = {static_cast<u8*>(ram), static_cast<size_t>(status.st_size)};
  }
  for (const GuestRegion& region : regions) {
    if (region.size > ram_.size() || region.file_offset > ram_.size() - region.size) {
      return fail(EPROTO, "the guest's memory at {:#x} lies outside its file", region.address);
    }
  }
  regions_ = std::move(regions);
  return {};
}

Bytes GuestIommu::physical(u64 address, u64 size) const {
  for (const GuestRegion& region : regions_) {
    const u64 offset = address - region.address;
    if (offset >= region.size) continue;
    return ram_.subspan(region.file_offset + offset, std::min(size, region.size - offset));
  }
  return {};
}

// Loads an entry atomically, because the guest may be changing it at this moment.
u64 GuestIommu::load(u64 address) const {
  const Bytes entry = physical(address, sizeof(u64));
  if (entry.size() != sizeof(u64)) return 0;
  return std::atomic_ref(*reinterpret_cast<u64*>(entry.data())).load(std::memory_order_acquire);
}

Bytes GuestIommu::translate(Iova iova, bool write) {
  constexpr u64 kPassThrough = 2;
  constexpr u64 kReadable = 1;
  constexpr u64 kWritable = 2;
  constexpr u64 kLargePage = 0x80;
  const u64 address = raw(iova);
  if (!registers_) return {};
  if ((registers_->status & kTranslationEnabled) == 0) return physical(address, ram_.size());

  const u64 root = load(registers_->root_table & kTableAddressMask);
  const u64 context_address = (root & kTableAddressMask) + kGuestPciSlot * 8 * kWideEntryBytes;
  u64 entry = load(context_address);
  if ((root & entry & 1) == 0) return {};
  if (bits_of(entry, 2, 2) == kPassThrough) return physical(address, ram_.size());

  // Each level takes nine bits of the address.
  u32 shift = 30 + 9 * std::min<u32>(bits_of(load(context_address + 8), 0, 3), 3);
  if (address >> shift != 0) return {};
  do {
    shift -= 9;
    entry = load((entry & kTableAddressMask) + bits_of(address, shift, 9) * sizeof(u64));
    if ((entry & (write ? kWritable : kReadable)) == 0) return {};
  } while (shift > 12 && (entry & kLargePage) == 0);
  const u64 offset = bits_of(address, 0, shift);
  return physical((entry & kTableAddressMask) + offset, (u64{1} << shift) - offset);
}

std::optional<MsiMessage> GuestIommu::remap(const MsiMessage& message) const {
  if (!registers_ || align_down(message.address, 1 << 20) != kMsiWindow) return std::nullopt;
  const bool remappable = bits_of(message.address, 4, 1) != 0;
  if ((registers_->status & kRemappingEnabled) == 0 || !remappable) return message;

  u64 handle = bits_of(message.address, 5, 15) | bits_of(message.address, 2, 1) << 15;
  if (bits_of(message.address, 3, 1) != 0) handle += message.data & 0xffff;
  const u64 entry =
      load((registers_->interrupt_table & kTableAddressMask) + handle * kWideEntryBytes);
  if ((entry & 1) == 0) return std::nullopt;
  // The address gets the destination, its mode and the hint, and the data the vector and its mode.
  return MsiMessage{kMsiWindow | bits_of(entry, 40, 8) << 12 | bits_of(entry, 2, 2) << 2,
                    static_cast<u32>(bits_of(entry, 16, 8) | bits_of(entry, 5, 3) << 8)};
}

}  // namespace uhca::model
