// The VFIO bus of the process that owns the card.
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/range_allocator.h"
#include "hw/vfio/container.h"
#include "hw/vfio/process_bus.h"
#include "hw/vfio/vfio.h"

namespace uhca::hw {
namespace {

constexpr u32 kVfioVectors = 2;

Result<vfio_region_info> region_info(int device, u32 index) {
  vfio_region_info region{.argsz = sizeof region, .index = index};
  if (ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &region) != 0) {
    return fail_errno("asking for region {}", index);
  }
  return region;
}

// The kernel wants all of one kind of interrupt at once.
Result<std::vector<Fd>> connect_interrupts(int device, u32 kind, u32 count) {
  std::vector<Fd> events;
  std::vector<u8> request(sizeof(vfio_irq_set) + count * sizeof(int));
  const vfio_irq_set header{.argsz = static_cast<u32>(request.size()),
                            .flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
                            .index = kind,
                            .count = count};
  std::memcpy(request.data(), &header, sizeof header);
  for (u32 i = 0; i < count; ++i) {
    const int fd = events.emplace_back(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)).get();
    if (fd < 0) return fail_errno("creating an eventfd");
    std::memcpy(&request[sizeof header + i * sizeof fd], &fd, sizeof fd);
  }
  if (ioctl(device, VFIO_DEVICE_SET_IRQS, request.data()) != 0) {
    return fail_errno("enabling {} interrupts", count);
  }
  return events;
}

Result<Fd> duplicate_descriptor(const Fd& fd) {
  Fd copy(fcntl(fd.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_errno("duplicating a VFIO descriptor");
  return copy;
}

class VfioOwnerBus final : public OwnerBus {
 public:
  VfioOwnerBus(PciIdentity identity, VfioDevice vfio)
      : identity_(std::move(identity)),
        vfio_(std::move(vfio)),
        // A 48-bit IOMMU gives about 500 processes 512 GiB each, and a 39-bit one 31 of 16 GiB.
        window_size_(std::max(std::bit_ceil(vfio_.iovas.size) / 512, u64{16} << 30)) {
    windows_.release(vfio_.iovas.start, vfio_.iovas.size);
  }

  // Clients may hold the device open for longer.
  ~VfioOwnerBus() override {
    (void)allow_dma(false);
    own_.reset();
  }

  Result<> start() {
    bar_ = TRY(region_info(vfio_.device.get(), VFIO_PCI_BAR0_REGION_INDEX));
    config_ = TRY(region_info(vfio_.device.get(), VFIO_PCI_CONFIG_REGION_INDEX));
    if ((bar_.flags & VFIO_REGION_INFO_FLAG_MMAP) == 0) {
      return fail(ENOTSUP, "VFIO does not let BAR 0 be mapped");
    }
    TRY(allow_dma(false));
    TRY(read_abilities());
    own_ = TRY(open_vfio_client(TRY(admit(getpid(), Fd()))));
    TRY(own_->map_uar(0));  // the init segment; read32 could not say why it has none
    // The first says that the kernel wants the card back, and the second that its link has failed.
    for (const u32 kind : {VFIO_PCI_REQ_IRQ_INDEX, VFIO_PCI_ERR_IRQ_INDEX}) {
      if (auto event = connect_interrupts(vfio_.device.get(), kind, 1)) {
        alarms_.push_back(std::move(event->front()));
      }
    }
    return {};
  }

  Result<Uar> map_uar(u32 index) override { return own_->map_uar(index); }
  const PciIdentity& identity() const override { return identity_; }
  void idle() override {}

  u32 read32(u64 offset) override { return removed() ? ~u32{0} : own_->read32(offset); }

  void write32(u64 offset, u32 value) override {
    used_ = true;
    own_->write32(offset, value);
  }

  // The kernel has reset the function on opening it, and each reset takes 100 ms.
  Result<> reset() override {
    if (!std::exchange(used_, false)) return {};
    if (ioctl(vfio_.device.get(), VFIO_DEVICE_RESET) != 0) return fail_errno("resetting the card");
    return {};
  }

  Result<ObserverToken> connect(u32 vector, EventLoop& loop,
                                std::function<void()> handler) override {
    if (vector >= kVfioVectors) return fail(EINVAL, "there is no interrupt vector {}", vector);
    if (vectors_.empty()) {
      vectors_ = TRY(connect_interrupts(vfio_.device.get(), VFIO_PCI_MSIX_IRQ_INDEX, kVfioVectors));
    }
    const int fd = vectors_[vector].get();
    return std::make_shared<EventLoop::Handle>(
        TRY(loop.watch(fd, EPOLLIN, [fd, handler = std::move(handler)](u32) {
          eventfd_t count = 0;
          eventfd_read(fd, &count);
          handler();
        })));
  }

  Result<BusGrant> admit(pid_t /*client*/, Fd /*memory*/) override {
    BusGrant grant{.kind = BusKind::kVfio};
    grant.descriptors.push_back(TRY(duplicate_descriptor(vfio_.container)));
    grant.descriptors.push_back(TRY(duplicate_descriptor(vfio_.device)));
    const std::optional<u64> window = windows_.allocate(window_size_, kPageSize);
    if (!window) return fail(EUSERS, "the IOMMU has no addresses left for another client");
    grant.id = *window;
    const VfioGrant parameters{*window, window_size_, bar_.offset, bar_.size};
    grant.parameters = copy_of(bytes_of(parameters));
    return grant;
  }

  // A dead process's pages stay pinned until somebody unmaps them.
  void evict(u64 grant_id) override {
    unmap_iovas(vfio_.container.get(), grant_id, window_size_);
    windows_.release(grant_id, window_size_);
  }

  Result<> allow_dma(bool allow) override {
    const u16 others = TRY(read_config<u16>(PCI_COMMAND)) & ~PCI_COMMAND_MASTER;
    return write_config<u16>(PCI_COMMAND,
                             others | PCI_COMMAND_MEMORY | (allow ? PCI_COMMAND_MASTER : 0));
  }

  Result<u32> read_gateway(GatewayRegister which) override {
    return read_config<u32>(TRY(gateway()) + raw(which));
  }

  Result<> write_gateway(GatewayRegister which, u32 value) override {
    return write_config(TRY(gateway()) + raw(which), value);
  }

 private:
  // Configuration space is little-endian, as are the hosts that uhca runs on.
  template <class Word>
  Result<Word> read_config(u32 offset) const {
    static_assert(std::endian::native == std::endian::little);
    Word value = 0;
    if (pread(vfio_.device.get(), &value, sizeof value, config_.offset + offset) == sizeof value) {
      return value;
    }
    return fail_errno("reading PCI configuration space at {:#x}", offset);
  }

  template <class Word>
  Result<> write_config(u32 offset, Word value) const {
    if (pwrite(vfio_.device.get(), &value, sizeof value, config_.offset + offset) == sizeof value) {
      return {};
    }
    return fail_errno("writing PCI configuration space at {:#x}", offset);
  }

  // Returns zero if the function has no such capability.
  Result<u32> find_capability(u8 id) const {
    constexpr u32 kLongestList = 48;
    u32 place = TRY(read_config<u8>(PCI_CAPABILITY_LIST));
    for (u32 seen = 0; place != 0 && seen < kLongestList; ++seen) {
      if (TRY(read_config<u8>(place + PCI_CAP_LIST_ID)) == id) return place;
      place = TRY(read_config<u8>(place + PCI_CAP_LIST_NEXT));
    }
    return 0;
  }

  Result<> read_abilities() {
    vfio_device_info info{.argsz = sizeof info};
    if (ioctl(vfio_.device.get(), VFIO_DEVICE_GET_INFO, &info) != 0) {
      return fail_errno("asking about the device");
    }
    identity_.has_reset = (info.flags & VFIO_DEVICE_FLAGS_RESET) != 0;
    if (const u32 express = TRY(find_capability(PCI_CAP_ID_EXP)); express != 0) {
      identity_.relaxed_ordering =
          (TRY(read_config<u16>(express + PCI_EXP_DEVCTL)) & PCI_EXP_DEVCTL_RELAX_EN) != 0;
    }
    gateway_ = TRY(find_capability(PCI_CAP_ID_VNDR));
    return {};
  }

  Result<u32> gateway() const {
    if (gateway_ == 0) return fail(ENOTSUP, "the function has no gateway");
    return gateway_;
  }

  bool removed() {
    for (const Fd& alarm : alarms_) {
      eventfd_t count = 0;
      removed_ = removed_ || eventfd_read(alarm.get(), &count) == 0;
    }
    return removed_;
  }

  PciIdentity identity_;
  const VfioDevice vfio_;
  const u64 window_size_;
  RangeAllocator windows_;
  vfio_region_info bar_{};
  vfio_region_info config_{};
  u32 gateway_ = 0;  // This is its place in configuration space, or zero if there is none.
  std::vector<Fd> vectors_;
  std::vector<Fd> alarms_;
  bool used_ = false;
  bool removed_ = false;
};

Result<std::unique_ptr<OwnerBus>> open_vfio_function(const PciFunction& function) {
  auto bus = std::make_unique<VfioOwnerBus>(function.identity, TRY(acquire_vfio_device(function)));
  TRY(bus->start());
  return bus;
}

}  // namespace

Result<std::unique_ptr<OwnerBus>> open_vfio(std::string_view address) {
  const PciFunction function = TRY(read_pci_function(address));
  Result<std::unique_ptr<OwnerBus>> bus = open_vfio_function(function);
  if (bus) return bus;
  return fail(bus.error().code, "{0}: {1}; `uhca doctor {0}` says how to mend this",
              function.identity.address, bus.error().message);
}

}  // namespace uhca::hw
