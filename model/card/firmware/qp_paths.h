// The two address paths of a QP context, and its migration state.
#pragma once

#include "model/card/firmware/firmware.h"

namespace uhca::model {

PortPath decode_path(ConstBytes path);
Migration migration_in(ConstBytes context);
// The engine arms a QP and migrates it with no command. This brings a context up to date.
void follow_migration(Bytes context, Migration now);
void forget_alternate_path(Bytes context);

// These check what is set in INIT, and what is set from RTR on.
Checked<> check_place(const Firmware& firmware, ConstBytes path);
Checked<> check_address(const Firmware& firmware, ConstBytes path, bool connected);
// Checks a command with these optional parameters, which would leave the context as it is given.
Checked<> check_migration(const Firmware& firmware, Migration before, u32 options,
                          ConstBytes context);

}  // namespace uhca::model
