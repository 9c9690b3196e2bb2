#pragma once

#include "model/card/card.h"

namespace uhca::model {

// The bus between a card and a driver in the same process.
Result<std::unique_ptr<hw::OwnerBus>> open_owner_bus(Card& card, Machine& machine,
                                                     hw::PciIdentity identity);

}  // namespace uhca::model
