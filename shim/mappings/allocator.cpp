// glibc's allocator unmaps memory by calls that no shim sees: a large block's own mapping when it
// is freed or resized, the top of the main heap, and a thread's heaps. So the shim watches the
// calls that lead to those. Other allocators go through libc's functions, and need none of this.
#include <gnu/libc-version.h>
#include <malloc.h>
#include <sys/syscall.h>

#include "shim/libraries.h"
#include "shim/mappings/watch.h"

extern "C" void* __curbrk;

// A block must go back to the allocator whose malloc the program has bound to.
#define UHCA_NEXT_ALLOCATOR(function) \
  ::uhca::shim::next<#function, decltype(::function), ::uhca::shim::next_of_any_version>()

namespace uhca::shim {
namespace {

constexpr u64 kHeaderBytes = 2 * sizeof(size_t);

constinit std::atomic<void (*)(void*)> next_free = nullptr;

// dlsym itself frees the text of its last error, which is then left unfreed.
[[gnu::noinline]] void resolve_and_free(void* block) {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local bool resolving = false;
  if (std::exchange(resolving, true)) return;
  next_free = UHCA_NEXT_ALLOCATOR(free);
  resolving = false;
  next_free.load()(block);
}

void tell_of_block(void* block, const char* how) {
  if (FreeHook* hook = free_hook.load(std::memory_order_acquire);
      hook != nullptr && block != nullptr)
    hook(reinterpret_cast<u64>(block), malloc_usable_size(block), how);
}

// This takes the place of `next_free` under --strict, so other programs pay nothing for it.
void tell_and_free(void* block) {
  tell_of_block(block, "freed");
  UHCA_NEXT_ALLOCATOR(free)(block);
}

[[gnu::constructor]] void resolve_allocator() {
  resolve_and_free(nullptr);
  UHCA_NEXT_ALLOCATOR(realloc);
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

// The start of glibc's record of an arena. A wrong guess at `top` only makes its changes go unseen.
struct MallocArena {
  std::array<u64, 12> before_top;
  std::atomic<u64> top;  // the free space at the end of its newest heap
};

// The head of a heap of an arena other than the main one. Such a heap is aligned to its greatest
// size.
struct ThreadHeap {
  static constexpr u64 kBytes = u64{64} << 20;

  const MallocArena* arena;
  const ThreadHeap* previous;
  std::atomic<u64> size;

  u64 address() const { return reinterpret_cast<u64>(this); }
};

// This tunable changes the heaps' size, so that their heads could not be found.
constinit bool uses_huge_heaps = false;

// Null unless freeing the block may give some of a thread's heap back to the kernel.
const ThreadHeap* thread_heap_of(const void* block) {
  constexpr size_t kInThreadHeap = 4;
  constexpr size_t kLongestFastBlock = 128;  // Shorter ones are only put on a list.
  const size_t size = block != nullptr ? static_cast<const size_t*>(block)[-1] : 0;
  if ((size & kInThreadHeap) == 0 || size <= kLongestFastBlock || uses_huge_heaps) return nullptr;
  return reinterpret_cast<const ThreadHeap*>(
      align_down(reinterpret_cast<u64>(block), ThreadHeap::kBytes));
}

// An arena's first heap may shrink, but stays. Its newest heaps are unmapped once they are empty.
[[gnu::noinline]] void free_in_thread_heap(const MemoryHooks& hooks, const ThreadHeap& heap,
                                           void* block) {
  const u64 registrations = hooks.registrations->load();
  const MallocArena& arena = *heap.arena;
  const auto newest = [&] {
    return align_down(arena.top.load(std::memory_order_relaxed), ThreadHeap::kBytes);
  };
  // The block keeps its own heap and the older ones mapped, so these can be read until it is freed.
  std::array<u64, 16> mortal;
  mortal[0] = newest();
  size_t count = 1;
  for (const ThreadHeap* each = &heap; each->previous != nullptr && count < mortal.size();
       each = each->previous) {
    mortal[count++] = each->address();
  }
  const u64 size = heap.size.load(std::memory_order_relaxed);

  next_free.load()(block);

  if (const u64 now = count == 1 ? heap.size.load(std::memory_order_relaxed) : size; now < size)
    hooks.changed(heap.address() + now, size - now, MemoryChange::kTrimmed, 0, registrations);
  if (newest() == mortal[0]) [[likely]]
    return;
  const KeptErrno kept;
  for (const u64 address : std::span(mortal).first(count)) {
    // The call fails only if the page is not mapped.
    if (syscall(SYS_msync, address, 1, MS_ASYNC) != 0 && errno == ENOMEM && address != 0)
      hooks.changed(address, ThreadHeap::kBytes, MemoryChange::kUnmapped, 0, registrations);
  }
}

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
  void* resized = UHCA_NEXT_ALLOCATOR(realloc)(block, size);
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
  const char* tunables = getenv("GLIBC_TUNABLES");
  uses_huge_heaps = tunables != nullptr && std::strstr(tunables, "hugetlb") != nullptr;
  const void* glibc = library_of(UHCA_NEXT(gnu_get_libc_version));
  return library_of(UHCA_NEXT_ALLOCATOR(free)) == glibc &&
         library_of(UHCA_NEXT_ALLOCATOR(realloc)) == glibc;
}

}  // namespace uhca::shim

using namespace uhca::shim;

UHCA_INTERPOSE void free(void* block) noexcept {
  auto* const release = next_free.load(std::memory_order_relaxed);
  if (release == nullptr) [[unlikely]]
    return resolve_and_free(block);
  const uhca::MemoryHooks* hooks = allocator_hooks.load(std::memory_order_acquire);
  if (hooks == nullptr) return release(block);
  if (has_own_mapping(block)) [[unlikely]]
    return free_mapping(block);
  if (const ThreadHeap* heap = thread_heap_of(block))
    return free_in_thread_heap(*hooks, *heap, block);
  const HeapWatch watch(hooks);
  release(block);
}

UHCA_INTERPOSE void uhca_watch_frees(uhca::FreeHook* hook) {
  resolve_and_free(nullptr);
  free_hook.store(hook);
  next_free.store(tell_and_free);
}

UHCA_INTERPOSE void* realloc(void* block, size_t size) noexcept {
  tell_of_block(block, "reallocated");
  const uhca::MemoryHooks* hooks = allocator_hooks.load(std::memory_order_acquire);
  if (hooks == nullptr) return UHCA_NEXT_ALLOCATOR(realloc)(block, size);
  if (has_own_mapping(block)) return resize_mapping(block, size);
  const HeapWatch watch(hooks);
  return UHCA_NEXT_ALLOCATOR(realloc)(block, size);
}

UHCA_INTERPOSE int malloc_trim(size_t pad) noexcept {
  const HeapWatch watch(memory_hooks.load());
  return UHCA_NEXT_ALLOCATOR(malloc_trim)(pad);
}

UHCA_INTERPOSE int brk(void* top) noexcept {
  const HeapWatch watch(memory_hooks.load());
  return UHCA_NEXT(brk)(top);
}

UHCA_INTERPOSE void* sbrk(intptr_t growth) noexcept {
  const HeapWatch watch(memory_hooks.load());
  return UHCA_NEXT(sbrk)(growth);
}
