#include "model/transport/rings/event.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <climits>

namespace uhca::model {
namespace {

// A program that has been woken comes for its event in far less time than this.
constexpr u64 kEventPatienceNs = 100'000;
constexpr u32 kMostWaitsToSitOut = 4096;
constexpr u32 kWaitsAfterDaemonsEvent = 64;

// Counts down, and returns whether the count was above zero.
bool spend(std::atomic<u32>& count) {
  const u32 left = count.load(std::memory_order_relaxed);
  if (left != 0) count.store(left - 1, std::memory_order_relaxed);
  return left != 0;
}

void note_untaken(Worker& worker, AdapterState& adapter, const Cq& cq) {
  adapter.raised.add(adapter.number_of(cq));
  remind_daemon(worker, adapter);
}

Arming mark_awaited(Cq& cq) {
  Arming seen = cq.arming.load();
  while (!seen.awaited) {
    Arming marked = seen;
    marked.awaited = 1;
    if (cq.arming.compare_exchange_weak(seen, marked)) return marked;
  }
  return seen;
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
    wanted.sent = current.sent;
    wanted.consumed = announced ? current.consumed : command & kCounterMask;
  } while (!cq.arming.compare_exchange_weak(current, wanted));

  const ClaimWord claim = cq.claim.word.load();
  if (claim.holder() != 0) return alert(worker, adapter, adapter.alerted_cqs, number);
  if (event_due(cq, wanted, claim.counter())) raise_event(worker, adapter, cq, claim.counter());
}

[[gnu::noinline]] void raise_event(Worker& worker, AdapterState& adapter, Cq& cq, u32 producer) {
  Arming seen = cq.arming.load();
  const Arming raised{.consumed = producer & kCounterMask,
                      .sequence = seen.sequence,
                      .awaited = 1,
                      .untaken = 1,
                      .sent = seen.sent};
  // The daemon raises no event directly, since the woken peer could answer before the sender had
  // its CQE. More events will probably come from the daemon, so the program's next waits read the
  // channel.
  const bool in_daemon = worker.privileges() != nullptr;
  if (in_daemon && seen.awaited) cq.waits_to_sit_out.store(kWaitsAfterDaemonsEvent);
  // Without its lease, the worker may be looking at a later CQ with the same number.
  const bool direct = !in_daemon && seen.awaited && !seen.untaken && !cq.daemon_raises.load() &&
                      event_due(cq, seen, producer) && worker.has_lease();
  if (direct) cq.raised_ns.store(worker.now_ns(), std::memory_order_relaxed);
  if (!direct || !cq.arming.compare_exchange_strong(seen, raised))
    return alert(worker, adapter, adapter.alerted_cqs, adapter.number_of(cq));
  wake_waiters(cq);
  note_untaken(worker, adapter, cq);
}

void wake_waiters(Cq& cq) {
  const KeptErrno kept;
  syscall(SYS_futex, &cq.arming, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

bool take_neglected_event(Worker& worker, AdapterState& adapter, Cq& cq) {
  Arming seen = cq.arming.load();
  Arming sent{};
  do {
    if (!seen.untaken) return false;
    if (const u64 raised = cq.raised_ns.load();
        seen.awaited && worker.now_ns() - raised < kEventPatienceNs) {
      note_untaken(worker, adapter, cq);
      return false;
    }
    sent = seen;
    sent.awaited = sent.untaken = 0;
    ++sent.sent;
  } while (!cq.arming.compare_exchange_weak(seen, sent));
  if (!seen.awaited) return true;
  const u32 penalty = std::min(8 * cq.last_penalty.load() + 8, kMostWaitsToSitOut);
  cq.last_penalty.store(penalty);
  cq.waits_to_sit_out.store(penalty);
  wake_waiters(cq);
  return true;
}

// The daemon may have destroyed the CQ behind its program's back, and given its number to another.
hw::EventState look_for_event(DeathFlag& alarm, Cq& cq, u32 uar, u32 from_eq,
                              hw::EventSleep* sleep) {
  if (sleep != nullptr) sleep->failure = alarm.prepare_sleep();
  if (alarm.raised() || cq.config.uar != uar || cq.daemon_raises.load() ||
      (sleep != nullptr && spend(cq.waits_to_sit_out))) {
    return hw::EventState::kByEqOnly;
  }
  const Arming arming = sleep != nullptr ? mark_awaited(cq) : cq.arming.load();
  if (cq.status.load() == CqStatus::kUnusable) return hw::EventState::kByEqOnly;
  if (sleep != nullptr)
    sleep->event = {std::bit_cast<u32>(arming), reinterpret_cast<u64>(&cq.arming), FUTEX_32};
  if (arming.sent != from_eq % 4) return hw::EventState::kInChannel;
  return arming.untaken ? hw::EventState::kReady : hw::EventState::kNone;
}

bool take_event(Cq& cq) {
  for (Arming seen = cq.arming.load(); seen.untaken;) {
    Arming taken = seen;
    taken.untaken = 0;
    if (!cq.arming.compare_exchange_weak(seen, taken)) continue;
    spend(cq.last_penalty);
    return true;
  }
  return false;
}

bool stop_awaiting(Worker& worker, AdapterState& adapter, Cq& cq) {
  for (Arming seen = cq.arming.load(); seen.awaited;) {
    Arming unmarked = seen;
    unmarked.awaited = 0;
    if (!cq.arming.compare_exchange_weak(seen, unmarked)) continue;
    if (seen.untaken) alert(worker, adapter, adapter.alerted_cqs, adapter.number_of(cq));
    return true;
  }
  return false;
}

}  // namespace uhca::model
