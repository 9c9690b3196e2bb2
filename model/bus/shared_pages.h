// The application's pages that now lie in the arena, where its peers reach them by memcpy.
#pragma once

#include "base/range_allocator.h"
#include "model/bus/process_maps.h"
#include "model/state/arena.h"

namespace uhca::model {

class SharedPages {
 public:
  struct Run {
    Range range;
    ArenaAddress place{};
  };

  SharedPages(const Arena& arena, u64 arena_inode, ArenaAddress space, u64 space_bytes);

  // Shares what it safely can of whole pages that no registration covers. Returns why it left any
  // out, or null.
  const char* share(Range range);
  // Makes the pages ordinary again. The device has lost its way to them.
  void unshare(Range range, bool writers_idle = false);

  std::vector<Run> runs_in(Range range) const { return cut(shared_, range); }
  // Shared pages that the application has unmapped or replaced without the shim's knowledge.
  std::vector<Range> vanished_in(Range range) const;

  // What the application's own calls need.
  void drop(Range range);            // munmap: the contents no longer matter
  bool zero(Range range);            // MADV_DONTNEED; true if any of the range maps the arena
  void make_anonymous(Range range);  // mremap, for what unshare left as a private mapping

  // Around fork: the child gets the contents as they were at that moment.
  void take_snapshots();
  void drop_snapshots();
  void install_snapshots();
  void forget_all();

 private:
  using Runs = std::map<u64, Run>;  // by start
  struct Snapshot {
    Run run;
    int protection;
    u8* copy;
  };

  static std::vector<Run> cut(const Runs& runs, Range range);
  static std::vector<Run> take(Runs& runs, Range range);
  std::vector<MappedArea> still_mapped(const Run& run, bool shared) const;
  std::vector<Snapshot> list_snapshots() const;
  const char* share_area(const MappedArea& area);
  void recycle(ArenaAddress place, u64 size);

  const Arena& arena_;
  u64 arena_inode_;
  u64 most_runs_;
  RangeAllocator space_;
  Runs shared_;
  Runs private_mappings_;
  // In a mapping of their own: until the child has installed them, its heap may be the parent's.
  std::span<Snapshot> snapshots_;
};

}  // namespace uhca::model
