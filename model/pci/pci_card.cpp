#include "model/pci/pci_card.h"

#include <algorithm>

namespace uhca::model {

PciCard::PciCard(EventLoop& loop, Card& card, Fd proxy, Fd qtest)
    : loop_(loop),
      card_(card),
      proxy_(std::move(proxy)),
      qtest_(loop, std::move(qtest)),
      config_(card) {
  card_.adapter().use_guest_memory(&iommu_);
  card_.on_interrupt([this](u32 vector) {
    if (config_.msix_enabled()) msix_pending_ |= u64{1} << vector;
    send_pending_interrupts();
  });
}

PciCard::~PciCard() {
  card_.on_interrupt({});
  card_.reset();
  card_.adapter().use_guest_memory(nullptr);
}

Result<> PciCard::start(std::function<void(const Error&)> failed) {
  TRY(qtest_.start());
  return proxy_.start(
      loop_, [this](const ProxyMessage& message) { return handle(message); }, std::move(failed));
}

Result<> PciCard::handle(const ProxyMessage& message) {
  switch (message.command) {
    case ProxyCommand::kMemoryMap:
      return map_memory(message);
    case ProxyCommand::kConfigWrite:
      write_config(from_bytes<ProxyConfigAccess>(message.payload));
      return {};
    case ProxyCommand::kConfigRead: {
      const auto access = from_bytes<ProxyConfigAccess>(message.payload);
      proxy_.reply(config_.read(access.offset, access.length));
      return {};
    }
    case ProxyCommand::kBarWrite:
    case ProxyCommand::kBarRead:
      proxy_.reply(TRY(access_bar(from_bytes<ProxyBarAccess>(message.payload),
                                  message.command == ProxyCommand::kBarWrite)));
      return {};
    case ProxyCommand::kLegacyInterrupt:  // The card has no interrupt pin.
      return {};
    case ProxyCommand::kReset:
      reset_function();
      proxy_.reply(0);
      return {};
    default:
      return fail(EPROTO, "QEMU sent the unknown proxy command {}", raw(message.command));
  }
}

Result<> PciCard::map_memory(const ProxyMessage& message) {
  if (message.descriptors.empty()) return {};
  const auto map = from_bytes<ProxyMemoryMap>(message.payload);
  std::vector<GuestRegion> regions;
  for (size_t i = 0; i < std::min(message.descriptors.size(), ProxyMemoryMap::kMaxRegions); ++i) {
    regions.push_back({map.addresses[i], map.sizes[i], map.file_offsets[i]});
  }
  return iommu_.set_regions(message.descriptors[0], std::move(regions));
}

void PciCard::write_config(const ProxyConfigAccess& access) {
  const bool was_master = config_.bus_master();
  if (config_.write(access.offset, access.length, access.value)) reset_function();
  if (!config_.bus_master()) iommu_.connect(std::nullopt);
  if (was_master || !config_.bus_master()) {
    send_pending_interrupts();
    return proxy_.reply(0);
  }
  // A kernel sets its IOMMU up before it lets any device master the bus.
  qtest_.request(fmt::format("readl {:#x}", IommuRegisters::kStatusAddress),
                 [this](u64 value) { registers_.status = value; });
  qtest_.request(fmt::format("readq {:#x}", IommuRegisters::kRootTableAddress),
                 [this](u64 value) { registers_.root_table = value; });
  qtest_.request(fmt::format("readq {:#x}", IommuRegisters::kInterruptTableAddress),
                 [this](u64 value) {
                   registers_.interrupt_table = value;
                   iommu_.connect(registers_);
                   proxy_.reply(0);
                 });
}

// Guest and host are both little-endian, so a value's bytes are those of the transaction.
Result<u64> PciCard::access_bar(ProxyBarAccess access, bool write) {
  if (access.length > sizeof access.value) {
    return fail(EPROTO, "QEMU sent a BAR access of {} bytes", access.length);
  }
  if (!write) access.value = 0;
  const Bytes data = writable_bytes_of(access.value).first(access.length);
  const u64 offset = access.address - config_.bar_address();
  if (offset >= kMsixTableOffset && offset - kMsixTableOffset <= sizeof msix_table_ - data.size()) {
    const Bytes entry =
        writable_bytes_of(msix_table_).subspan(offset - kMsixTableOffset, data.size());
    std::ranges::copy(write ? data : entry, write ? entry.begin() : data.begin());
    send_pending_interrupts();
  } else if (offset == kMsixPendingOffset) {
    access.value = msix_pending_;
  } else if (write) {
    card_.write_bar(offset, data);
  } else {
    card_.read_bar(offset, data);
  }
  return access.value;
}

void PciCard::reset_function() {
  card_.reset();
  config_ = ConfigSpace(card_);
  iommu_.connect(std::nullopt);
  msix_table_ = {};
  msix_pending_ = 0;
}

void PciCard::send_pending_interrupts() {
  if (!config_.msix_enabled() || config_.msix_masked()) return;
  for (u32 vector = 0; vector < kInterruptVectors; ++vector) {
    const MsixEntry& entry = msix_table_[vector];
    if ((msix_pending_ >> vector & 1) == 0 || (entry.control & PCI_MSIX_ENTRY_CTRL_MASKBIT) != 0) {
      continue;
    }
    msix_pending_ &= ~(u64{1} << vector);
    const MsiMessage message{u64{entry.address_high} << 32 | entry.address_low, entry.data};
    if (const auto remapped = iommu_.remap(message))
      qtest_.request(fmt::format("writel {:#x} {:#x}", remapped->address, remapped->data));
  }
}

}  // namespace uhca::model
