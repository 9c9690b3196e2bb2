// The registers that describe a node's baseboard. A host's driver reads the same ones by command.
#pragma once

#include "model/network/agents/unit.h"

namespace uhca::model {

// `contents` selects what to read, or holds what to write, and the register's value replaces it.
// It may be shorter than the register, since an SMP has room for only 44 bytes.
ib::RegisterStatus access_baseboard_register(const Unit& unit, u16 id, bool write, Bytes contents);

// Fills in what GeneralInfo and MGIR have in common.
void describe_general_info(const Unit& unit, Bytes out);

}  // namespace uhca::model
