#include "provider/inspection/call_sites.h"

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

CallSites::Stack CallSites::unwind(const void* top) const {
  struct Walk {
    const CallSites& sites;
    Stack stack;
    size_t found = 0;
  } walk{*this, {top}};
  const auto take_frame = [](_Unwind_Context* frame, void* argument) {
    auto& [sites, stack, found] = *static_cast<Walk*>(argument);
    const uintptr_t address = _Unwind_GetIP(frame);
    // x86-64 keeps a return address here. Where another CPU does not, the stack never stands.
    const auto* slot = reinterpret_cast<const uintptr_t*>(_Unwind_GetCFA(frame)) - 1;
    if (slot > stack.top && stack.depth++ < stack.frames.size())
      stack.frames[stack.depth - 1] = {slot, address};
    const auto has_it = [&](Library each) { return address >= each.start && address < each.end; };
    if (std::ranges::none_of(sites.ours_, has_it)) stack.site[found++] = address;
    return found < stack.site.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  _Unwind_Backtrace(take_frame, &walk);
  return walk.stack;
}

// The innermost frame is first, so each slot is read only once its frame is known to be there.
[[gnu::no_sanitize_address]] bool CallSites::Stack::stands() const {
  for (size_t index = 0; index < depth; ++index) {
    if (index == frames.size() || *frames[index].slot != frames[index].address) return false;
  }
  return depth != 0;
}

hw::CallSite CallSites::here_again() {
  const void* top = __builtin_frame_address(0);
  for (const Stack& stack : recent_) {
    if (stack.top == top && stack.stands()) return stack.site;
  }
  return (recent_[oldest_++ % recent_.size()] = unwind(top)).site;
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
