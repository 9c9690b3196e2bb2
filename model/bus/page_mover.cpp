#include "model/bus/page_mover.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <csignal>
#include <cstring>

#include "model/bus/process_maps.h"
#include "model/state/raw_memory.h"

namespace uhca::model {
namespace {

// Bounds the memory that exists twice, and how long writers are held.
constexpr u64 kMoveBytes = u64{16} << 20;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// One that is told of the kernel's faults too. UFFD_USER_MODE_ONLY would fail system calls instead.
Fd open_userfaultfd(u64 features) {
  Fd faults(syscall(SYS_userfaultfd, O_CLOEXEC));
  if (!faults) {
    const Fd device(open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
    if (device) faults.reset(ioctl(device.get(), USERFAULTFD_IOC_NEW, O_CLOEXEC));
  }
  uffdio_api api{.api = UFFD_API, .features = features};
  if (faults && ioctl(faults.get(), UFFDIO_API, &api) != 0) faults.reset();
  return faults;
}

// While this lives and is true, nothing stores to the range.
class WritePause {
 public:
  WritePause(Range range, u64 features) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &signals_);
    holding_ = single_threaded() || hold(range, features);
  }
  WritePause(const WritePause&) = delete;
  ~WritePause() {
    // Closing alone would wake the writers, but a forked child may share the descriptor.
    if (faults_) ioctl(faults_.get(), UFFDIO_UNREGISTER, &held_);
    if (faults_) ioctl(faults_.get(), UFFDIO_WAKE, &held_);
    pthread_sigmask(SIG_SETMASK, &signals_, nullptr);
  }

  explicit operator bool() const { return holding_; }

 private:
  bool hold(Range range, u64 features) {
    faults_ = open_userfaultfd(features);
    held_ = {range.start, range.size()};
    uffdio_register registration{.range = held_, .mode = UFFDIO_REGISTER_MODE_WP};
    uffdio_writeprotect protection{.range = held_, .mode = UFFDIO_WRITEPROTECT_MODE_WP};
    // Only a page that is present can be protected.
    return faults_ && raw_madvise(range.pointer(), range.size(), MADV_POPULATE_WRITE) &&
           ioctl(faults_.get(), UFFDIO_REGISTER, &registration) == 0 &&
           ioctl(faults_.get(), UFFDIO_WRITEPROTECT, &protection) == 0;
  }

  sigset_t signals_;
  Fd faults_;
  uffdio_range held_{};
  bool holding_ = false;
};

// Past libc, whose sanitizers would object to the reading of whole pages.
bool transfer_file(long call, const Arena& arena, u8* memory, u64 size, u64 offset) {
  while (size != 0) {
    const long done = syscall(call, arena.file(), memory, size, offset);
    if (done <= 0) return false;
    memory += done;
    offset += done;
    size -= done;
  }
  return true;
}

bool move_piece_in(const Arena& arena, Range piece, ArenaAddress to) {
  // The piece may be part of the heap, so nothing here allocates.
  const WritePause pause(piece, UFFD_FEATURE_PAGEFAULT_FLAG_WP);
  if (!pause) return false;
  std::array<bool, kMoveBytes / kPageSize> storage;
  const std::span touched = std::span(storage).first(piece.size() / kPageSize);
  find_touched_pages(piece, touched);
  for (auto first = std::ranges::find(touched, true); first != touched.end();) {
    const auto last = std::find(first, touched.end(), false);
    const u64 offset = (first - touched.begin()) * kPageSize;
    if (!transfer_file(SYS_pwrite64, arena, piece.pointer() + offset, (last - first) * kPageSize,
                       raw(to) + offset)) {
      return false;
    }
    first = std::find(last, touched.end(), true);
  }
  return raw_mmap(piece.pointer(), piece.size(), kReadWrite, MAP_SHARED | MAP_FIXED, arena.file(),
                  raw(to)) != nullptr;
}

}  // namespace

bool install(u8* copy, Range piece, int protection) {
  if (copy == nullptr) return false;
  if (protection != kReadWrite) syscall(SYS_mprotect, copy, piece.size(), protection);
  if (move_mapping(copy, piece.pointer(), piece.size())) return true;
  raw_munmap(copy, piece.size());
  return false;
}

bool can_hold_writers() {
  return single_threaded() || open_userfaultfd(UFFD_FEATURE_PAGEFAULT_FLAG_WP);
}

u64 move_in(const Arena& arena, Range range, ArenaAddress to) {
  u64 moved = 0;
  while (moved < range.size()) {
    const Range piece = Range{range.start + moved, range.start + moved + kMoveBytes} & range;
    if (!move_piece_in(arena, piece, to + moved)) break;
    moved += piece.size();
  }
  return moved;
}

MovedOut move_out(const Arena& arena, Range range, ArenaAddress from, int protection,
                  bool writers_idle) {
  // In one piece, so that the memory is one mapping again and mremap accepts it.
  const WritePause pause(range, UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_WP_HUGETLBFS_SHMEM);
  if ((pause || writers_idle) && install(copy_of(arena, from, range.size()), range, protection)) {
    return MovedOut::kAnonymous;
  }
  map_privately(arena, range, from, protection);
  return MovedOut::kPrivateMapping;
}

u8* copy_of(const Arena& arena, ArenaAddress from, u64 size) {
  u8* copy = map_anonymous(size);
  const auto end = static_cast<off_t>(raw(from) + size);
  // Holes stay untouched in the copy.
  for (off_t next = raw(from); copy != nullptr && next < end;) {
    const off_t data = lseek(arena.file(), next, SEEK_DATA);
    if (data >= end || (data < 0 && errno == ENXIO)) break;
    // Looking for the next hole might cross a great deal of other memory, so it goes in steps.
    next = std::min<off_t>(end, data + 64 * kPageSize);
    if (data < 0 ||
        !transfer_file(SYS_pread64, arena, copy + (data - raw(from)), next - data, data)) {
      raw_munmap(std::exchange(copy, nullptr), size);
    }
  }
  return copy;
}

void replace_with_copy(Range range, int protection) {
  u8* copy = (protection & PROT_READ) != 0 ? map_anonymous(range.size()) : nullptr;
  if (copy != nullptr) std::memcpy(copy, range.pointer(), range.size());
  install(copy, range, protection);
}

void map_privately(const Arena& arena, Range range, ArenaAddress from, int protection) {
  // A store before this lands in the file, and one after it in a copy of the file's page.
  raw_mmap(range.pointer(), range.size(), kReadWrite, MAP_PRIVATE | MAP_FIXED, arena.file(),
           raw(from));
  if (!raw_madvise(range.pointer(), range.size(), MADV_POPULATE_WRITE)) {
    for (u64 page = range.start; page < range.end; page += kPageSize) {
      __atomic_fetch_or(reinterpret_cast<volatile u8*>(page), 0, __ATOMIC_RELAXED);
    }
  }
  if (protection != kReadWrite) syscall(SYS_mprotect, range.start, range.size(), protection);
}

}  // namespace uhca::model
