#include "model/state/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/sparse_memory.h"
#include "model/state/raw_memory.h"

namespace uhca::model {

Result<std::unique_ptr<Arena>> Arena::open(Fd file, Fd wake) {
  std::unique_ptr<Arena> arena(new Arena);
  struct stat status{};
  fstat(file.get(), &status);
  arena->device_ = status.st_dev;
  arena->inode_ = status.st_ino;
  arena->daemon_ = fcntl(wake.get(), F_GETOWN);
  arena->file_ = std::move(file);
  arena->wake_ = std::move(wake);
  arena->chunks_ = reinterpret_cast<std::atomic<u8*>*>(map_sparse(kChunks * sizeof(u8*)));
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
    if (chunk.load() != nullptr) raw_munmap(chunk.load(), kChunkBytes);
  }
  raw_munmap(chunks_, kChunks * sizeof(u8*));
}

int Arena::file() const {
  struct stat status{};
  const bool ours = syscall(SYS_fstat, file_.get(), &status) == 0 && status.st_ino == inode_ &&
                    status.st_dev == device_;
  return ours ? file_.get() : -1;
}

bool Arena::has_wake() const { return daemon_ > 0 && fcntl(wake_.get(), F_GETOWN) == daemon_; }

// A new descriptor may have been given the number of its closed predecessor.
void Arena::replace_descriptors(Fd file, Fd wake) {
  if (this->file() < 0 || file.get() == file_.get()) std::exchange(file_, std::move(file)).release();
  if (!has_wake() || wake.get() == wake_.get()) std::exchange(wake_, std::move(wake)).release();
}

u8* Arena::map(ArenaAddress address) {
  const int saved = errno;
  u8* mapped = map_sparse(kChunkBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file(),
                          align_down(raw(address), kChunkBytes));
  if (mapped == nullptr) return nullptr;
  raw_madvise(mapped, kChunkBytes, MADV_DONTDUMP);  // a core dump would fill every hole
  u8* none = nullptr;
  if (!chunks_[raw(address) >> kLogChunkBytes].compare_exchange_strong(none, mapped)) {
    raw_munmap(mapped, kChunkBytes);
  }
  errno = saved;
  return at(address);
}

u8* Arena::page_record(Iova iova, WindowPart table) {
  const u64 window = window_of(iova);
  if (window == 0 || window >= kMaxWindows) return nullptr;
  const u64 page = raw(iova) % kWindowBytes / kPageSize;
  const u64 record_bytes = (table.end - table.start) / kWindowPages;
  return at(ArenaAddress{window_start(window) + table.start + page * record_bytes});
}

std::atomic<PageEntry>* Arena::page_entry(Iova iova) {
  return reinterpret_cast<std::atomic<PageEntry>*>(page_record(iova, kPageTable));
}

Users* Arena::page_users(Iova iova) { return reinterpret_cast<Users*>(page_record(iova, kPageUsers)); }

void Arena::wake_daemon() const {
  const u64 one = 1;
  const int saved = errno;
  // libc's write() is a cancellation point.
  if (has_wake()) syscall(SYS_write, wake_.get(), &one, sizeof one);
  errno = saved;
}

bool Arena::discard(ArenaAddress address, u64 size) {
  if (const int fd = file(); fd >= 0) {
    return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, raw(address), size) == 0;
  }
  u8* memory = size <= kChunkBytes - raw(address) % kChunkBytes ? at(address) : nullptr;
  return memory != nullptr && raw_madvise(memory, size, MADV_REMOVE);
}

}  // namespace uhca::model
