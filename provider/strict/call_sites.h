// Where in the program a verb was called. Nothing here allocates or takes a lock once it is made.
#pragma once

#include "ipc/strict.h"

namespace uhca::provider {

class CallSites {
 public:
  CallSites();

  // Leaves out the frames of uhca and of libibverbs.
  hw::CallSite here() const;
  ipc::CodeAddress locate(uintptr_t return_address) const;

 private:
  struct Library {
    uintptr_t start = 0;
    uintptr_t end = 0;
  };

  static Library library_of(void* symbol);

  std::array<Library, 3> ours_;
  ipc::CodeAddress program_;  // The loader has no name for the program's own file.
};

}  // namespace uhca::provider
