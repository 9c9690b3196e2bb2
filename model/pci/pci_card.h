// The software card in a PCI slot of a QEMU guest.
#pragma once

#include <linux/pci_regs.h>

#include "model/card/card.h"
#include "model/pci/config_space.h"
#include "model/pci/guest_iommu.h"
#include "model/pci/proxy_link.h"
#include "model/pci/qtest.h"

namespace uhca::model {

class PciCard {
 public:
  // The card must outlive this object, whose destructor resets it.
  PciCard(EventLoop& loop, Card& card, Fd proxy, Fd qtest);
  ~PciCard();

  Result<> start(std::function<void(const Error&)> failed);

 private:
  // The proxy has no MSI-X, so the table is kept here, and its messages go by way of qtest.
  struct MsixEntry {
    u32 address_low = 0;
    u32 address_high = 0;
    u32 data = 0;
    u32 control = PCI_MSIX_ENTRY_CTRL_MASKBIT;
  };
  static_assert(sizeof(MsixEntry) == PCI_MSIX_ENTRY_SIZE);

  Result<> handle(const ProxyMessage& message);
  Result<> map_memory(const ProxyMessage& message);
  void write_config(const ProxyConfigAccess& access);
  Result<u64> access_bar(ProxyBarAccess access, bool write);
  void reset_function();
  void send_pending_interrupts();

  EventLoop& loop_;
  Card& card_;
  ProxyLink proxy_;
  Qtest qtest_;
  ConfigSpace config_;
  GuestIommu iommu_;
  IommuRegisters registers_;
  std::array<MsixEntry, kInterruptVectors> msix_table_;
  u64 msix_pending_ = 0;
};

}  // namespace uhca::model
