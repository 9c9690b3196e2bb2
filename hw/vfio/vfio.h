// The bus to a card that is bound to vfio-pci.
#pragma once

#include <memory>
#include <string_view>

#include "hw/bus.h"

namespace uhca::hw {

// `address` is the card's on the PCI bus, with or without its domain: 0000:3b:00.0 or 3b:00.0.
Result<std::unique_ptr<OwnerBus>> open_vfio(std::string_view address);

// A client's bus, from a grant of kind BusKind::kVfio.
Result<std::unique_ptr<Bus>> open_vfio_client(BusGrant grant);

}  // namespace uhca::hw
