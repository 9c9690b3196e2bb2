// glibc's allocator unmaps memory by calls that no shim sees: a large block's own mapping when it
// is freed or resized, and the top of the main heap. So the shim watches the calls that lead to
// those. Other allocators go through libc's functions, and need none of this.
#include <gnu/libc-version.h>
#include <malloc.h>

#include "provider/shim/memory/watch.h"

extern "C" void* __curbrk;

namespace uhca::shim {
namespace {

constexpr u64 kHeaderBytes = 2 * sizeof(size_t);

constinit std::atomic<void (*)(void*)> next_free = nullptr;

// dlsym itself frees the text of its last error, which is then left unfreed.
[[gnu::noinline]] void resolve_and_free(void* block) {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local bool resolving = false;
  if (std::exchange(resolving, true)) return;
  next_free = UHCA_NEXT(free);
  resolving = false;
  next_free.load()(block);
}

[[gnu::constructor]] void resolve_allocator() {
  resolve_and_free(nullptr);
  UHCA_NEXT(realloc);
}

bool has_own_mapping(const void* block) {
  constexpr size_t kIsMapped = 2;  // in the size that precedes the block
  return block != nullptr && (static_cast<const size_t*>(block)[-1] & kIsMapped) != 0;
}

struct Pages {
  u64 address;
  u64 length;
};

Pages mapping_of(void* block) {
  const auto start = reinterpret_cast<u64>(block);
  const u64 first = align_down(start - kHeaderBytes, kPageSize);
  return {first, align_up(start + malloc_usable_size(block), kPageSize) - first};
}

// Reports what the main heap loses at its top while this lives.
class HeapWatch {
 public:
  explicit HeapWatch(const MemoryHooks* hooks)
      : hooks_(hooks), registrations_(hooks != nullptr ? hooks->registrations->load() : 0) {}
  HeapWatch(const HeapWatch&) = delete;
  ~HeapWatch() {
    if (const u64 now = top(); now < top_ && now != 0 && hooks_ != nullptr) [[unlikely]]
      hooks_->changed(now, top_ - now, MemoryChange::kUnmapped, 0, registrations_);
  }

 private:
  static u64 top() {
    return align_up(reinterpret_cast<u64>(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED)), kPageSize);
  }

  const MemoryHooks* hooks_;
  u64 registrations_;
  u64 top_ = top();
};

[[gnu::noinline]] void free_mapping(void* block) {
  const auto [address, length] = mapping_of(block);
  PendingChange change(address, length);
  next_free.load()(block);
  change.report(MemoryChange::kUnmapped);
}

[[gnu::noinline]] void* resize_mapping(void* block, size_t size) {
  const auto [address, length] = mapping_of(block);
  PendingChange change(address, length);
  if (size > malloc_usable_size(block) && change.prepare_to_remap(size, true) == Remap::kNoMemory) {
    errno = ENOMEM;
    return nullptr;
  }
  void* resized = UHCA_NEXT(realloc)(block, size);
  if (has_own_mapping(resized)) {
    const Pages now = mapping_of(resized);
    change.remapped(now.address, now.length, false);
  } else if (resized != nullptr || size == 0) {
    change.report(MemoryChange::kUnmapped);
  }
  return resized;
}

template <class Function>
const void* library_of(Function* function) {
  Dl_info found{};
  dladdr(reinterpret_cast<void*>(function), &found);
  return found.dli_fbase;
}

}  // namespace

bool allocator_is_glibcs() {
  const void* glibc = library_of(UHCA_NEXT(gnu_get_libc_version));
  return library_of(UHCA_NEXT(free)) == glibc && library_of(UHCA_NEXT(realloc)) == glibc;
}

}  // namespace uhca::shim

using namespace uhca::shim;

UHCA_INTERPOSE void free(void* block) noexcept {
  auto* const release = next_free.load(std::memory_order_relaxed);
  if (release == nullptr) [[unlikely]]
    return resolve_and_free(block);
  const MemoryHooks* hooks = allocator_hooks.load(std::memory_order_acquire);
  if (hooks == nullptr) return release(block);
  if (has_own_mapping(block)) [[unlikely]]
    return free_mapping(block);
  const HeapWatch watch(hooks);
  release(block);
}

UHCA_INTERPOSE void* realloc(void* block, size_t size) noexcept {
  const MemoryHooks* hooks = allocator_hooks.load(std::memory_order_acquire);
  if (hooks == nullptr) return UHCA_NEXT(realloc)(block, size);
  if (has_own_mapping(block)) return resize_mapping(block, size);
  const HeapWatch watch(hooks);
  return UHCA_NEXT(realloc)(block, size);
}

UHCA_INTERPOSE int malloc_trim(size_t pad) noexcept {
  const HeapWatch watch(memory_hooks.load());
  return UHCA_NEXT(malloc_trim)(pad);
}

UHCA_INTERPOSE int brk(void* top) noexcept {
  const HeapWatch watch(memory_hooks.load());
  return UHCA_NEXT(brk)(top);
}

UHCA_INTERPOSE void* sbrk(intptr_t growth) noexcept {
  const HeapWatch watch(memory_hooks.load());
  return UHCA_NEXT(sbrk)(growth);
}
