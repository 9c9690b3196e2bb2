#include "model/transport/rings/event.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <climits>

namespace uhca::model {
namespace {

// A program sleeps on its CQs for this long, and then on its channel, where it also learns of the
// daemon's death and of its own cancellation.
constexpr u64 kLongestSleepNs = 10'000'000;

// Says whether the daemon has sent an event that the driver has yet to read.
bool is_in_channel(Arming arming, hw::AwaitedCq cq) {
  return !arming.armed && !arming.untaken && arming.sequence == cq.events % 4;
}

void mark_awaited(Cq& cq) {
  for (Arming seen = cq.arming.load(); !seen.awaited;) {
    Arming marked = seen;
    marked.awaited = 1;
    if (cq.arming.compare_exchange_weak(seen, marked)) return;
  }
}

}  // namespace

bool event_due(const Cq& cq, Arming arming, u32 producer) {
  const u32 unseen = (producer - arming.consumed) & kCounterMask;
  const u32 solicited = (cq.solicited_through.load() - arming.consumed) & kCounterMask;
  // A consumer may be one ahead of a producer that has yet to release its claim.
  if (!arming.armed || unseen == 0 || unseen > kCounterMask / 2) return false;
  return !arming.solicited_only || (solicited != 0 && solicited <= unseen);
}

[[gnu::noinline]] void arm_cq(Worker& worker, AdapterState& adapter, u32 uar, u64 stored) {
  const u64 doorbell = big_endian(stored);
  const u32 command = doorbell >> 32;
  const u32 number = doorbell & 0xffffff;
  if (number >= adapter.cqs.size()) return;
  Cq& cq = adapter.cqs[number];
  if (cq.status.load() == CqStatus::kUnusable || cq.config.uar != uar) return;

  Arming wanted{.consumed = command & kCounterMask,
                .sequence = command >> 28 & 3,
                .solicited_only = (command & MLX5_CQ_DB_REQ_NOT_SOL) != 0,
                .armed = 1};
  Arming current = cq.arming.load();
  do {
    // The event for this sequence number has been sent, and the driver has yet to take it.
    if (!current.armed && current.sequence == wanted.sequence) return;
    if (current.armed && !current.solicited_only) wanted.solicited_only = 0;
    // A program that arms before it polls gets no second event for the same completions. A card's
    // last_notified_index has this effect.
    const auto ahead = [command](u32 counter) { return (counter - command) & kCounterMask; };
    const bool announced = ahead(current.consumed) <= ahead(cq.claim.word.load().counter()) &&
                           ahead(current.consumed) <= kCounterMask / 2;
    wanted.awaited = current.awaited;
    wanted.untaken = current.untaken;
    wanted.consumed = announced ? current.consumed : command & kCounterMask;
  } while (!cq.arming.compare_exchange_weak(current, wanted));

  const ClaimWord claim = cq.claim.word.load();
  if (claim.holder() != 0) return alert(worker, adapter, adapter.alerted_cqs, number);
  if (event_due(cq, wanted, claim.counter())) raise_event(worker, adapter, cq, claim.counter());
}

[[gnu::noinline]] void raise_event(Worker& worker, AdapterState& adapter, Cq& cq, u32 producer) {
  Arming seen = cq.arming.load();
  const Arming raised{
      .consumed = producer & kCounterMask, .sequence = seen.sequence, .awaited = 1, .untaken = 1};
  if (!seen.awaited || seen.untaken || cq.daemon_raises.load() || !event_due(cq, seen, producer) ||
      !cq.arming.compare_exchange_strong(seen, raised)) {
    return alert(worker, adapter, adapter.alerted_cqs, adapter.number_of(cq));
  }
  wake_waiters(cq);
  adapter.raised.add(adapter.number_of(cq));
  remind_daemon(worker, adapter);
}

void wake_waiters(Cq& cq) {
  const KeptErrno kept;
  syscall(SYS_futex, &cq.arming, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

// Unlike the older futex call with a time-out, this one meets a signal just as read() does.
int await_event(AdapterState& adapter, std::span<const hw::AwaitedCq> cqs) {
  // A program that polls its channel before it reads comes no further, and so marks nothing.
  for (const hw::AwaitedCq each : cqs) {
    const Cq& cq = adapter.cq(each.number);
    if (cq.daemon_raises.load()) return EAGAIN;
    if (is_in_channel(cq.arming.load(), each)) return EINPROGRESS;
  }
  for (const hw::AwaitedCq each : cqs) mark_awaited(adapter.cq(each.number));

  const u64 end = monotonic_ns() + kLongestSleepNs;
  const timespec deadline{static_cast<time_t>(end / 1'000'000'000),
                          static_cast<long>(end % 1'000'000'000)};
  const KeptErrno kept;
  std::array<futex_waitv, hw::kMostAwaitedCqs> words;
  while (true) {
    bool is_ready = false;
    for (size_t index = 0; index < cqs.size(); ++index) {
      std::atomic<Arming>& word = adapter.cq(cqs[index].number).arming;
      const Arming arming = word.load();
      if (is_in_channel(arming, cqs[index])) return EINPROGRESS;
      if (!arming.awaited) return EAGAIN;
      is_ready |= arming.untaken;
      words[index] = {std::bit_cast<u32>(arming), reinterpret_cast<u64>(&word), FUTEX_32};
    }
    if (is_ready) return 0;
    if (syscall(SYS_futex_waitv, words.data(), cqs.size(), 0, &deadline, CLOCK_MONOTONIC) < 0 &&
        errno != EAGAIN) {
      return errno == EINTR ? EINTR : EAGAIN;
    }
  }
}

bool take_event(Cq& cq) {
  for (Arming seen = cq.arming.load(); seen.untaken;) {
    Arming taken = seen;
    taken.untaken = 0;
    if (cq.arming.compare_exchange_weak(seen, taken)) return true;
  }
  return false;
}

void stop_awaiting(Worker& worker, AdapterState& adapter, Cq& cq) {
  for (Arming seen = cq.arming.load(); seen.awaited;) {
    Arming unmarked = seen;
    unmarked.awaited = 0;
    if (!cq.arming.compare_exchange_weak(seen, unmarked)) continue;
    if (seen.untaken) alert(worker, adapter, adapter.alerted_cqs, adapter.number_of(cq));
    return wake_waiters(cq);
  }
}

}  // namespace uhca::model
