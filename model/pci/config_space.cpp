#include "model/pci/config_space.h"

#include <linux/pci_regs.h>

#include "model/card/card.h"

namespace uhca::model {
namespace {

constexpr u32 kExpressCapability = 0x60;
constexpr u32 kMsixCapability = 0x9c;
constexpr u32 kGatewayCapability = 0xc0;
constexpr u32 kEthernetClass = 0x0200;
constexpr u32 kInfiniBandClass = 0x0207;

std::optional<hw::GatewayRegister> gateway_register_at(u32 offset, u32 length) {
  const u32 place = offset - kGatewayCapability;
  if (length != sizeof(u32) || place == 0 || place >= hw::kGatewayBytes) return std::nullopt;
  return hw::GatewayRegister{place};
}

}  // namespace

ConfigSpace::ConfigSpace(Card& card) {
  const Quirks& quirks = card.quirks();
  define(PCI_VENDOR_ID, 2, hw::kMellanoxPciVendor);
  define(PCI_DEVICE_ID, 2, quirks.pci_device());
  define(PCI_COMMAND, 2, 0, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE);
  define(PCI_STATUS, 2, PCI_STATUS_CAP_LIST);
  define(PCI_CLASS_DEVICE, 2, quirks.ethernet ? kEthernetClass : kInfiniBandClass);
  define(PCI_CACHE_LINE_SIZE, 1, 0, 0xff);
  // A card's BAR has 64 bits, but QEMU's proxy follows only the low half.
  define(PCI_BASE_ADDRESS_0, 4, PCI_BASE_ADDRESS_MEM_PREFETCH, ~static_cast<u32>(kBarBytes - 1));
  define(PCI_SUBSYSTEM_VENDOR_ID, 2, hw::kMellanoxPciVendor);
  define(PCI_CAPABILITY_LIST, 1, kExpressCapability);

  define(kExpressCapability, 2, kMsixCapability << 8 | PCI_CAP_ID_EXP);
  define(kExpressCapability + PCI_EXP_FLAGS, 2, PCI_EXP_TYPE_ENDPOINT << 4 | 2);
  define(kExpressCapability + PCI_EXP_DEVCAP, 4,
         (quirks.function_reset ? PCI_EXP_DEVCAP_FLR : 0) | PCI_EXP_DEVCAP_RBER);
  define(kExpressCapability + PCI_EXP_DEVCTL, 2,
         PCI_EXP_DEVCTL_READRQ_512B | PCI_EXP_DEVCTL_RELAX_EN, ~u32{PCI_EXP_DEVCTL_BCR_FLR});
  constexpr u32 kGen3x16 = 16 << PCI_EXP_LNKSTA_NLW_SHIFT | PCI_EXP_LNKSTA_CLS_8_0GB;
  define(kExpressCapability + PCI_EXP_LNKCAP, 4, kGen3x16);
  define(kExpressCapability + PCI_EXP_LNKSTA, 2, kGen3x16);
  define(kExpressCapability + PCI_EXP_LNKCAP2, 4,
         PCI_EXP_LNKCAP2_SLS_2_5GB | PCI_EXP_LNKCAP2_SLS_5_0GB | PCI_EXP_LNKCAP2_SLS_8_0GB);

  define(kMsixCapability, 1, PCI_CAP_ID_MSIX);
  define(kMsixCapability + PCI_MSIX_FLAGS, 2, kInterruptVectors - 1,
         PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL);
  define(kMsixCapability + PCI_MSIX_TABLE, 4, kMsixTableOffset);
  define(kMsixCapability + PCI_MSIX_PBA, 4, kMsixPendingOffset);

  if (quirks.virtual_function) return;
  gateway_ = &card.gateway();
  define(kMsixCapability + PCI_CAP_LIST_NEXT, 1, kGatewayCapability);
  define(kGatewayCapability, 4, hw::kGatewayBytes << 16 | PCI_CAP_ID_VNDR);
}

void ConfigSpace::define(u32 offset, u32 length, u32 value, u32 writable) {
  for (u32 i = 0; i < length; ++i) {
    values_[offset + i] = value >> 8 * i;
    writable_[offset + i] = writable >> 8 * i;
  }
}

u32 ConfigSpace::read(u32 offset, u32 length) const {
  if (length > sizeof(u32) || offset > kBytes - length) return ~u32{0};
  if (const auto which = gateway_register_at(offset, length); which && gateway_ != nullptr) {
    return gateway_->read(*which);
  }
  u32 value = 0;
  for (u32 i = 0; i < length; ++i) value |= u32{values_[offset + i]} << 8 * i;
  return value;
}

bool ConfigSpace::write(u32 offset, u32 length, u32 value) {
  if (length > sizeof(u32) || offset > kBytes - length) return false;
  if (const auto which = gateway_register_at(offset, length); which && gateway_ != nullptr) {
    gateway_->write(*which, value);
  }
  bool reset = false;
  for (u32 place = offset; place < offset + length; ++place, value >>= 8) {
    values_[place] = (values_[place] & ~writable_[place]) | (value & writable_[place]);
    reset |= place == kExpressCapability + PCI_EXP_DEVCTL + 1 &&
             (value << 8 & PCI_EXP_DEVCTL_BCR_FLR) != 0;
  }
  return reset;
}

u64 ConfigSpace::bar_address() const { return align_down(read(PCI_BASE_ADDRESS_0, 4), kBarBytes); }

bool ConfigSpace::bus_master() const { return (read(PCI_COMMAND, 2) & PCI_COMMAND_MASTER) != 0; }

bool ConfigSpace::msix_enabled() const {
  return (read(kMsixCapability + PCI_MSIX_FLAGS, 2) & PCI_MSIX_FLAGS_ENABLE) != 0;
}

bool ConfigSpace::msix_masked() const {
  return (read(kMsixCapability + PCI_MSIX_FLAGS, 2) & PCI_MSIX_FLAGS_MASKALL) != 0;
}

}  // namespace uhca::model
