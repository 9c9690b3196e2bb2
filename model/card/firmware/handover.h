#pragma once

#include "hw/barrier.h"
#include "model/card/adapter/adapter.h"

namespace uhca::model {

// For an entry whose last byte hands it to the driver, which may be polling on another processor.
// A write that the IOMMU refuses is lost, as on PCI.
inline void write_with_owner_last(Adapter& adapter, Iova address, ConstBytes entry) {
  adapter.dma_write(address, entry.first(entry.size() - 1));
  hw::order_writes_for_device();
  adapter.dma_write(address + (entry.size() - 1), entry.last(1));
}

}  // namespace uhca::model
