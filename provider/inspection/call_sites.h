// Where in the program a verb was called. Nothing here allocates or takes a lock once it is made.
#pragma once

#include "ipc/strict.h"

namespace uhca::provider {

class CallSites {
 public:
  CallSites();

  // Leaves out the frames of uhca and of libibverbs.
  hw::CallSite here() const { return unwind().site; }
  // Does the same, and much sooner for a call that it has seen lately. One thread at a time may use
  // it.
  [[gnu::noinline]] hw::CallSite here_again();
  ipc::CodeAddress locate(uintptr_t return_address) const;

 private:
  struct Library {
    uintptr_t start = 0;
    uintptr_t end = 0;
  };

  // A stack that was unwound. A later one is the same if it is as deep, and has the same return
  // addresses in the same slots.
  struct Stack {
    struct Frame {
      const uintptr_t* slot;
      uintptr_t address;
    };

    const void* top = nullptr;
    std::array<Frame, 8> frames{};
    size_t depth = 0;  // It is beyond the array if the stack is too deep to remember.
    hw::CallSite site{};

    bool stands() const;
  };

  static Library library_of(void* symbol);
  // Remembers the frames above `top`.
  Stack unwind(const void* top = nullptr) const;

  std::array<Library, 3> ours_;
  ipc::CodeAddress program_;  // The loader has no name for the program's own file.
  std::array<Stack, 32> recent_;
  size_t oldest_ = 0;
};

}  // namespace uhca::provider
