// Taking a device from the kernel: its IOMMU group, a container for it, and its descriptor.
#pragma once

#include "hw/vfio/pci_function.h"

namespace uhca::hw {

struct IovaRange {
  u64 start = 0;
  u64 size = 0;
};

struct VfioDevice {
  Fd container;
  Fd group;
  Fd device;
  IovaRange iovas;  // the largest stretch that the IOMMU can map
};

Result<VfioDevice> acquire_vfio_device(const PciFunction& function);

}  // namespace uhca::hw
