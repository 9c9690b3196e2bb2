// The application's pages that now lie in the arena, where its peers reach them by memcpy.
//
// The shim makes the bus give sharing up before the program changes a mapping, so these records are
// the truth. /proc serves only to notice a change that went past the shim. The bus empties a page's
// place in the arena only when the page has moved out, or is known to be destroyed.
#pragma once

#include "base/range_allocator.h"
#include "model/memory/program/page_mover.h"
#include "model/memory/program/process_maps.h"
#include "model/shared/arena.h"

namespace uhca::model {

class SharedPages {
 public:
  // Consecutive pages whose places are consecutive too, and in one chunk of the arena.
  struct Run {
    Range range;
    ArenaAddress place{};
    int protection = 0;

    Run part(Range within) const {
      const Range common = range & within;
      return {common, place + (common.start - range.start), protection};
    }
  };
  using Runs = OwnVector<Run>;

  SharedPages(Arena& arena, u32 window);

  // Shares what it safely can of the range, which `areas` describe and the device must not be
  // using. Returns why it left any out, or null.
  const char* share(Range range, const MappedAreas& areas);

  Runs runs_in(Range range) const;
  bool any_in(Range range) const;

  // Sorts runs into what is still mapped, with its protection, and what is not.
  struct Survey {
    Runs present;
    OwnVector<Range> vanished;
  };
  Survey survey(const Runs& runs, const std::optional<MappedAreas>& areas) const;

  // These make a present run private while the device is held off, or else leave it as it is.
  // make_anonymous() needs a process that is alone, and a run of at most kMostMovedBytes.
  // After make_remnant(), and once the device has been released, call settle_remnants().
  bool make_anonymous(const Run& run);
  bool make_remnant(const Run& run);
  void settle_remnants();

  // Does what MADV_DONTNEED would, for pages that could not be made private.
  void zero(Range range);

  // Forgets pages that are no longer at their address. Unless they were `destroyed`, the program
  // may have moved them, so their place keeps its contents.
  void forget(Range range, bool destroyed);

  // A forked child may still read our remnants, so this keeps the window's next owner off them.
  void retire_remnants() const;

 private:
  const char* share_area(Range range);
  bool prepare_chunk(ArenaAddress place);
  Move move_of(const Run& run) const;
  Runs take(Range range);
  void recycle(const Run& run);

  Arena& arena_;
  u32 window_;
  u64 most_runs_;
  BasicRangeAllocator<OwnHeap> space_;
  OwnMap<u64, Run> runs_;  // The key is the run's start.
  // Remnants are cut from these private mappings of each chunk, so making one needs no descriptor.
  OwnMap<u64, u8*> spares_;
  OwnVector<Move> unsettled_;
  u64 remnant_count_ = 0;
  u64 remnants_end_ = 0;  // The last remnant's place ends here.
};

}  // namespace uhca::model
