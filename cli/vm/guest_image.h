// What a guest boots: Debian's kernel, and an initial file system that holds its job.
#pragma once

#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace uhca::cli {

struct GuestJob {
  bool has_card() const { return driver != "rxe"; }

  std::string driver;  // linux, vfio or rxe
  std::string kernel_package;
  bool network = false;
  std::vector<std::string> program;
};

struct GuestImage {
  std::string kernel;
  Fd initrd;
};

// The first use downloads the kernel into a cache.
Result<GuestImage> make_guest_image(const GuestJob& job);

}  // namespace uhca::cli
