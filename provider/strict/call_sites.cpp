#include "provider/strict/call_sites.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>

#include "base/memory_hooks.h"

namespace uhca::provider {

CallSites::CallSites()
    : ours_{library_of(reinterpret_cast<void*>(&library_of)),
            library_of(dlsym(RTLD_DEFAULT, kWatchMemorySymbol))} {
  if (void* ibverbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD)) {
    ours_.back() = library_of(dlsym(ibverbs, "ibv_dereg_mr"));
    dlclose(ibverbs);
  }
  dlerror();  // A miss is not the program's error.
  auto& path = program_.file.bytes;
  if (readlink("/proc/thread-self/exe", path.data(), path.size()) < 0)
    program_.file.assign(program_invocation_name);
}

CallSites::Library CallSites::library_of(void* symbol) {
  dl_find_object found{};
  if (_dl_find_object(symbol, &found) != 0) return {};
  return {reinterpret_cast<uintptr_t>(found.dlfo_map_start),
          reinterpret_cast<uintptr_t>(found.dlfo_map_end)};
}

hw::CallSite CallSites::here() const {
  struct Walk {
    const CallSites& sites;
    hw::CallSite frames{};
    size_t count = 0;
  } walk{*this};
  const auto take_frame = [](_Unwind_Context* frame, void* argument) {
    Walk& state = *static_cast<Walk*>(argument);
    const uintptr_t address = _Unwind_GetIP(frame);
    const auto has_it = [&](Library each) { return address >= each.start && address < each.end; };
    if (std::ranges::none_of(state.sites.ours_, has_it)) state.frames[state.count++] = address;
    return state.count < state.frames.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(take_frame, &walk);
  return walk.frames;
}

ipc::CodeAddress CallSites::locate(uintptr_t return_address) const {
  // The call itself is just before the address to which it returns.
  const uintptr_t call = return_address - 1;
  dl_find_object found{};
  if (return_address == 0 || _dl_find_object(reinterpret_cast<void*>(call), &found) != 0) return {};
  const link_map& object = *found.dlfo_link_map;
  ipc::CodeAddress address = object.l_name[0] == '\0' ? program_ : ipc::CodeAddress{};
  address.file.assign(object.l_name);
  address.offset = call - object.l_addr;
  return address;
}

}  // namespace uhca::provider
