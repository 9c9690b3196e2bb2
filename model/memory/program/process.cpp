#include "model/memory/program/process.h"

#include <pthread.h>

#include <array>
#include <atomic>

#include "base/sparse_memory.h"
#include "model/memory/program/process_maps.h"
#include "model/shared/raw_memory.h"

namespace uhca::model {
namespace {

// The kernel gives a child this page as zeros.
struct Uninherited {
  pthread_mutex_t mutex;
  std::atomic<u32> identity;  // It is zero until the process first takes the lock.
  pid_t pid;
  u32 forks_under_way;
};

// None of these has a destructor, because the program's own destructors may still use a device.
constinit Uninherited* uninherited = nullptr;
constinit u32 last_identity = 0;
constinit RangeMap* notes = nullptr;
constinit std::atomic<bool> changing_notes = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool holds_lock = false;

// Each bit stands for a mebibyte of addresses. Addresses past the last bit wrap round to the first.
constexpr u32 kLogInterestBytes = 20;
constinit std::array<std::atomic<u64>, 1024> interest{};

// Calls `visit(word, bits)` for the range's part of the filter, until that returns true.
template <class Visitor>
bool any_interest_word(Range range, Visitor visit) {
  u64 bit = range.start >> kLogInterestBytes;
  const u64 last = std::min((range.end - 1) >> kLogInterestBytes, bit + 64 * interest.size());
  for (; bit <= last; bit = align_up(bit + 1, 64)) {
    const u64 above_last = bit / 64 == last / 64 ? ~u64{1} << last % 64 : 0;
    if (visit(interest[bit / 64 % interest.size()], ~u64{0} << bit % 64 & ~above_last)) return true;
  }
  return false;
}

void take_over_from_parent() {
  if (last_identity != 0) abandon_free_own_memory();
  if (changing_notes.exchange(false)) notes = nullptr;
  uninherited->pid = getpid();
  uninherited->identity = ++last_identity;
}

RangeMap& own_notes() {
  if (notes == nullptr) notes = new (take_own_memory(sizeof(RangeMap))) RangeMap;
  return *notes;
}

}  // namespace

bool ProcessLock::prepare() {
  uninherited = reinterpret_cast<Uninherited*>(map_sparse(kPageSize));
  if (uninherited != nullptr) raw_madvise(uninherited, kPageSize, MADV_WIPEONFORK);
  return uninherited != nullptr;
}

ProcessLock::ProcessLock() {
  pthread_mutex_lock(&uninherited->mutex);
  holds_lock = true;
  if (uninherited->identity == 0) take_over_from_parent();
}

ProcessLock::~ProcessLock() {
  holds_lock = false;
  pthread_mutex_unlock(&uninherited->mutex);
}

bool ProcessLock::held_here() { return holds_lock; }

void ProcessLock::note_fork_in_child() {
  if (uninherited->pid != getpid()) new (uninherited) Uninherited{};
}

u32 process_identity() { return uninherited->identity.load(std::memory_order_relaxed); }

// A child of vfork has one thread, but the memory of a parent that may have more.
bool is_alone() { return uninherited->pid == getpid() && single_threaded(); }

u32& forks_under_way() { return uninherited->forks_under_way; }

const RangeMap& page_notes() { return own_notes(); }

void note_pages(Range range, u32 set, u32 clear) {
  if (set == 0 && !own_notes().touches(range)) return;
  if (set != 0) take_interest(range);
  changing_notes = true;
  own_notes().update(range, [&](u32 old) { return (old & ~clear) | set; });
  changing_notes = false;
}

bool any_page_has(Range range, u32 wanted) {
  return !own_notes().select(range, [&](u32 has) { return (has & wanted) != 0; }).empty();
}

void take_interest(Range range) {
  any_interest_word(range, [](std::atomic<u64>& word, u64 bits) {
    word.fetch_or(bits);
    return false;
  });
}

bool may_be_of_interest(Range range) {
  return !range.empty() && any_interest_word(range, [](const std::atomic<u64>& word, u64 bits) {
    return (word.load(std::memory_order_relaxed) & bits) != 0;
  });
}

}  // namespace uhca::model
