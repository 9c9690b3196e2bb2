#include "model/shared/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/sparse_memory.h"
#include "model/shared/raw_memory.h"

namespace uhca::model {

Result<std::unique_ptr<Arena>> Arena::open(Fd file, Fd wake) {
  struct stat status{};
  fstat(file.get(), &status);
  std::unique_ptr<Arena> arena(new Arena(std::move(file), std::move(wake)));
  arena->inode_ = status.st_ino;
  arena->chunks_ = reinterpret_cast<std::atomic<u8*>*>(map_sparse(kChunks * sizeof(u8*)));
  if (arena->chunks_ != nullptr) {
    arena->fabric_ = reinterpret_cast<FabricState*>(arena->at(ArenaAddress{0}));
  }
  if (arena->fabric_ == nullptr) {
    return fail(ENOMEM, "cannot map the fabric's shared memory (is `ulimit -v` set?)");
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

void Arena::replace_descriptors(Fd file, Fd wake) {
  for (const auto& [old, fresh] : {std::pair{&file_, &file}, {&wake_, &wake}}) {
    // A new descriptor may have been given the number of its closed predecessor.
    if (old->get() == fresh->get()) fresh->release();
    if (old->get() < 0) *old = CheckedFd(std::move(*fresh));
  }
}

u8* Arena::map(ArenaAddress address) {
  const KeptErrno kept;  // A post or a poll may come here.
  u8* mapped = map_sparse(kChunkBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file(),
                          align_down(raw(address), kChunkBytes));
  if (mapped == nullptr) return nullptr;
  raw_madvise(mapped, kChunkBytes, MADV_DONTDUMP);  // A core dump would fill every hole.
  u8* none = nullptr;
  if (!chunks_[raw(address) >> kLogChunkBytes].compare_exchange_strong(none, mapped)) {
    raw_munmap(mapped, kChunkBytes);
  }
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

Users* Arena::page_users(Iova iova) {
  return reinterpret_cast<Users*>(page_record(iova, kPageUsers));
}

void Arena::wake_daemon() const {
  const u64 one = 1;
  const KeptErrno kept;
  syscall(SYS_write, wake_.get(), &one, sizeof one);  // libc's write() can be cancelled.
}

bool Arena::discard(ArenaAddress address, u64 size) {
  if (const int fd = file(); fd >= 0) {
    return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, raw(address), size) == 0;
  }
  u8* memory = size <= kChunkBytes - raw(address) % kChunkBytes ? at(address) : nullptr;
  return memory != nullptr && raw_madvise(memory, size, MADV_REMOVE);
}

}  // namespace uhca::model
