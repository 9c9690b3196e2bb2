// Debian's kernels, made ready for a guest and kept for later runs.
#pragma once

#include <string>

#include "base/result.h"

namespace uhca::cli {

// Returns the directory that holds the kernel's vmlinux and base.cpio, which the first use fills.
// `package` is a package's name or the path of a .deb. If it is empty, UHCA_KERNEL_PACKAGE chooses,
// or else Debian's default.
Result<std::string> cached_kernel(std::string package);

}  // namespace uhca::cli
