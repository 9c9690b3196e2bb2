#include "model/memory/dma.h"

#include <algorithm>

#include "model/shared/clock.h"
#include "model/shared/thread_state.h"

namespace uhca::model {
namespace {

constexpr std::array<u8, kPageSize> kZeroPage{};

Step refuse_iova(Worker& worker, Iova iova, bool write, Cause cause = Cause::kUnmapped) {
  return worker.refuse({.cause = cause,
                        .right = write ? Right::kLocalWrite : Right::kLocalRead,
                        .address = raw(iova)});
}

// A process holds pages for one system call or one short copy. A client leaves the waiting to the
// daemon, which does not wait for a process that has been stopped meanwhile.
[[gnu::cold, gnu::noinline]] Step await_release(Worker& worker, Iova iova, bool write) {
  constexpr u64 kLongestHoldNs = 1'000'000'000;
  if (worker.privileges() == nullptr) return worker.refuse({Cause::kOutOfReach});
  const pid_t owner = worker.fabric().processes[window_of(iova)].load();
  const u64 deadline = monotonic_ns() + kLongestHoldNs;
  // The holder may be waiting for this worker to notice that its lease is gone.
  while (worker.has_lease() && worker.arena().page_entry(iova)->load().held) {
    if (monotonic_ns() > deadline || state_of(owner, owner) == ThreadState::kHalted) {
      return refuse_iova(worker, iova, write, Cause::kOwnerHalted);
    }
    const timespec pause{.tv_nsec = 20'000};
    nanosleep(&pause, nullptr);
  }
  return Step::kRevoked;
}

Step translate_followed(Worker& worker, Iova iova, bool write, Extent& extent) {
  constexpr u64 kEnd = u64{1} << kFollowedAddressBits;
  const u64 window = (raw(iova) - raw(followed_iova(0, 0))) >> kFollowedAddressBits;
  if (window == 0 || window >= kMaxWindows) return refuse_iova(worker, iova, write);
  const u64 address = raw(iova) % kEnd;
  extent = {reinterpret_cast<u8*>(address), kEnd - address, Reach::kFollowed,
            static_cast<u32>(window)};
  return Step::kDone;
}

Extent advanced(Extent extent, u64 by) {
  if (extent.reach != Reach::kNowhere) extent.address += by;
  return extent;
}

// Calls `copy(extent, done, size)` for each contiguous part of a range of IOVAs.
template <class Copy>
Step for_each_extent(Worker& worker, const AdapterState& adapter, Iova iova, u64 size, bool write,
                     Copy copy) {
  for (u64 done = 0; done < size;) {
    Extent extent;
    STEP(translate_iova(worker, adapter, iova + done, write, extent));
    const u64 part = std::min(extent.length, size - done);
    STEP(copy(extent, done, part));
    done += part;
  }
  return Step::kDone;
}

// Calls `copy(iova, done, size)` for each page that a range of a ring touches.
template <class Copy>
Step for_each_ring_page(Worker& worker, const AdapterState& adapter, const Ring& ring, u64 offset,
                        u64 size, Copy copy) {
  if (worker.privileges() == nullptr) return worker.refuse({Cause::kOutOfReach});
  const u64 page_size = u64{1} << ring.log_page_size;
  for (u64 done = 0; done < size;) {
    const u64 position = ring.offset + offset + done;
    const u64 part = std::min(page_size - position % page_size, size - done);
    STEP(copy(
        page_in(listed_entry(adapter, ring.pages, position / page_size)) + position % page_size,
        done, part));
    done += part;
  }
  return Step::kDone;
}

}  // namespace

Step translate_iova(Worker& worker, const AdapterState& adapter, Iova iova, bool write,
                    Extent& extent, bool* writable) {
  if (Privileges* daemon = worker.privileges(); daemon != nullptr && daemon->has_guest(adapter)) {
    const Bytes bytes = daemon->guest_memory(adapter, iova, write);
    extent = {bytes.data(), bytes.size(), Reach::kShared};
    return bytes.empty() ? refuse_iova(worker, iova, write) : Step::kDone;
  }

  if (is_followed(iova)) return translate_followed(worker, iova, write, extent);
  if (window_of(iova) == 0 || window_of(iova) >= kMaxWindows)
    return refuse_iova(worker, iova, write);
  const Users* users = worker.arena().page_users(iova);
  if (users == nullptr) return refuse_iova(worker, iova, write, Cause::kNoAddressSpace);
  worker.join(*users);
  const PageEntry entry = worker.arena().page_entry(iova)->load();
  if (entry.backing == Backing::kUnmapped || (write && !entry.writable)) {
    return refuse_iova(worker, iova, write);
  }
  if (entry.held) return await_release(worker, iova, write);
  if (writable != nullptr) *writable = entry.writable;

  const u32 window = window_of(iova);
  const u64 within = raw(iova) % kPageSize;
  const u64 target = u64{entry.page} * kPageSize + within;
  extent = {.length = (u64{entry.following} + 1) * kPageSize - within, .window = window};
  if (entry.backing == Backing::kShared) {
    extent.address = worker.arena().at(ArenaAddress{window_start(window) + target});
    extent.length = std::min(extent.length, kChunkBytes - target % kChunkBytes);
    if (extent.address == nullptr) return refuse_iova(worker, iova, write, Cause::kNoAddressSpace);
  } else if (entry.backing == Backing::kProtected) {
    extent.address = reinterpret_cast<u8*>(target);
    extent.reach = Reach::kProtected;
  } else if (entry.backing == Backing::kCopied) {
    extent.address = reinterpret_cast<u8*>(target);
    extent.reach = window == worker.window() ? Reach::kPrivate : Reach::kRemote;
  } else {
    extent.reach = Reach::kNowhere;
  }
  return Step::kDone;
}

Step copy_extent_slowly(Worker& worker, const Extent& to, const Extent& from, u64 size) {
  if (to.reach == Reach::kNowhere) return Step::kDone;
  if (from.reach <= Reach::kPrivate) return worker.write_remote(to, from.address, size);

  if (from.reach == Reach::kNowhere) {
    for (u64 done = 0; done < size; done += kPageSize) {
      const u64 part = std::min(kPageSize, size - done);
      STEP(copy_extent(worker, advanced(to, done), local_extent(kZeroPage.data(), part), part));
    }
    return Step::kDone;
  }
  // A system call that sleeps in a page fault outlives its lease, so what it reads from a followed
  // source waits in the bounce buffer for a store that checks the lease.
  if (from.reach != Reach::kFollowed) {
    // A system call is as safe with a program's own followed end as with the other. If it fails,
    // the daemon finds out which end is to blame.
    const bool client = worker.privileges() == nullptr;
    const bool own = client && to.reach == Reach::kFollowed && to.window == worker.window();
    if (to.reach <= Reach::kPrivate || own) return worker.read_remote(to.address, from, size);
    if (client) return worker.refuse({Cause::kOutOfReach});
  }
  const Bytes bounce = worker.bounce_buffer();
  for (u64 done = 0; done < size; done += bounce.size()) {
    const u64 part = std::min<u64>(bounce.size(), size - done);
    STEP(worker.read_remote(bounce.data(), advanced(from, done), part));
    STEP(copy_extent(worker, advanced(to, done), local_extent(bounce.data(), part), part));
  }
  return Step::kDone;
}

Step dma_read(Worker& worker, const AdapterState& adapter, Iova from, Bytes to) {
  return for_each_extent(
      worker, adapter, from, to.size(), false, [&](const Extent& extent, u64 done, u64 size) {
        return copy_extent(worker, local_extent(to.data() + done, size), extent, size);
      });
}

Step dma_write(Worker& worker, const AdapterState& adapter, Iova to, ConstBytes from) {
  return for_each_extent(
      worker, adapter, to, from.size(), true, [&](const Extent& extent, u64 done, u64 size) {
        return copy_extent(worker, extent, local_extent(from.data() + done, size), size);
      });
}

u64 listed_entry(const AdapterState& adapter, u32 list, u64 index) {
  const auto& octword = adapter.translations[(list + index / 2) % kTranslationOctwords];
  return load_be<u64>(octword.data() + index % 2 * 8);
}

Step read_ring_slowly(Worker& worker, const AdapterState& adapter, const Ring& ring, u64 offset,
                      Bytes to) {
  return for_each_ring_page(worker, adapter, ring, offset, to.size(),
                            [&](Iova iova, u64 done, u64 size) {
                              return dma_read(worker, adapter, iova, to.subspan(done, size));
                            });
}

Step write_ring_slowly(Worker& worker, const AdapterState& adapter, const Ring& ring, u64 offset,
                       ConstBytes from) {
  return for_each_ring_page(worker, adapter, ring, offset, from.size(),
                            [&](Iova iova, u64 done, u64 size) {
                              return dma_write(worker, adapter, iova, from.subspan(done, size));
                            });
}

Step read_record_slowly(Worker& worker, const AdapterState& adapter, Iova iova, u32& value) {
  if (worker.privileges() == nullptr) return worker.refuse({Cause::kOutOfReach});
  // A system call may copy the word a byte at a time, so two reads in a row must agree.
  std::optional<u32> previous;
  if (worker.just_read.first == iova) previous = worker.just_read.second;
  for (int attempt = 0; attempt < 64; ++attempt) {
    be32 word{0};
    STEP(dma_read(worker, adapter, iova, writable_bytes_of(word)));
    value = word.value();
    if (std::exchange(previous, value) == value) break;
  }
  return Step::kDone;
}

}  // namespace uhca::model
