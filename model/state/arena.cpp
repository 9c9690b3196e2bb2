#include "model/state/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "model/state/raw_memory.h"

namespace uhca::model {

Result<std::unique_ptr<Arena>> Arena::open(Fd file, Fd wake) {
  std::unique_ptr<Arena> arena(new Arena);
  arena->file_ = std::move(file);
  arena->wake_ = std::move(wake);
  arena->chunks_ = reinterpret_cast<std::atomic<u8*>*>(map_anonymous(kChunks * sizeof(u8*)));
  if (arena->chunks_ != nullptr) {
    arena->fabric_ = reinterpret_cast<FabricState*>(arena->at(ArenaAddress{0}));
  }
  if (arena->fabric_ == nullptr) {
    return fail_errno("cannot map the fabric's shared memory (is `ulimit -v` set?)");
  }
  return arena;
}

Arena::~Arena() {
  if (chunks_ == nullptr) return;
  for (const auto& chunk : std::span(chunks_, kChunks)) {
    if (chunk.load() != nullptr) munmap(chunk.load(), kChunkBytes);
  }
  raw_munmap(chunks_, kChunks * sizeof(u8*));
}

void Arena::replace_descriptors(Fd file, Fd wake) {
  std::exchange(file_, std::move(file)).release();
  std::exchange(wake_, std::move(wake)).release();
}

u8* Arena::map(ArenaAddress address) {
  void* mapped = mmap(nullptr, kChunkBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
                      file_.get(), align_down(raw(address), kChunkBytes));
  if (mapped == MAP_FAILED) return nullptr;
  madvise(mapped, kChunkBytes, MADV_DONTDUMP);  // a core dump would fill every hole
  u8* none = nullptr;
  if (!chunks_[raw(address) >> kLogChunkBytes].compare_exchange_strong(none,
                                                                       static_cast<u8*>(mapped))) {
    munmap(mapped, kChunkBytes);
  }
  return at(address);
}

std::atomic<PageEntry>* Arena::page_entry(Iova iova) {
  const u64 window = window_of(iova);
  if (window == 0 || window >= kMaxWindows) return nullptr;
  const u64 page = (raw(iova) & (kWindowBytes - 1)) / kPageSize;
  return reinterpret_cast<std::atomic<PageEntry>*>(
      at(ArenaAddress{window_start(window) + page * sizeof(PageEntry)}));
}

void Arena::wake_daemon() const {
  const u64 one = 1;
  const int saved = errno;
  syscall(SYS_write, wake_.get(), &one, sizeof one);  // write() is a cancellation point
  errno = saved;
}

void Arena::discard(ArenaAddress address, u64 size) const {
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, raw(address), size);
}

}  // namespace uhca::model
