#pragma once

#include "cli/vm/qemu.h"

namespace uhca::cli {

// The error's code if QEMU crashed before the program had started or been given any input.
inline constexpr int kCrashedInBoot = ERESTART;

// Carries the program's input and output until it has ended, and returns its status in waitpid's
// form. A signal that ends uhca is returned in the same way. `daemon` is watched for its end.
Result<int> relay(Qemu& qemu, int daemon, bool show_console);

}  // namespace uhca::cli
