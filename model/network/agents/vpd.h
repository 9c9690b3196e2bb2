// Vital product data: the two small memories in which a module and its chassis describe themselves.
#pragma once

#include "model/network/agents/unit.h"

namespace uhca::model {

ib::CommandStatus read_vpd(const Unit& unit, u8 device, size_t offset, Bytes to);
ib::CommandStatus write_vpd(const Unit& unit, u8 device, size_t offset, ConstBytes from);

}  // namespace uhca::model
