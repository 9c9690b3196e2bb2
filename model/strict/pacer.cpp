#include "model/strict/pacer.h"

#include "model/transport/doorbell.h"

namespace uhca::model {
namespace {

// Only the daemon sends packets and makes errors. The caller waits for that as the engine waits for
// its own work, so that the outcome is the seed's and not the scheduler's. A distant peer, or one
// that is not ready, is not waited for.
void run_to_rest(Worker& worker, SendRecord& record, u16 last_start) {
  constexpr u64 kLongestWaitNs = 20'000'000;
  Qp& qp = record.qp;
  const Allowance allowed = record.published;
  const u32 rnr_naks = qp.strictness.rnr_naks.load();
  const bool was_waiting = record.left_waiting && qp.send.holder.load() == kDaemon;
  ring_doorbell(worker, record.adapter, qp.config.uar, hw::kUarSendDoorbell,
                big_endian(u64{qp.number} << 8));

  const auto rests = [&] {
    // The daemon keeps the queue until the fabric has delivered its packets.
    if (qp.send.holder.load() == kDaemon ||
        std::atomic_ref(qp.send.epoch).load() != qp.epoch.load())
      return false;
    const u16 head = std::atomic_ref(qp.send.head).load();
    return head == allowed.sendable || (allowed.withholds && head == last_start &&
                                        std::atomic_ref(qp.send.delivered).load() != 0);
  };
  record.left_waiting = was_waiting;
  if (was_waiting || rests()) return;
  const u64 deadline = monotonic_ns() + kLongestWaitNs;
  while (!rests() && record.is_sending() && qp.strictness.rnr_naks.load() == rnr_naks &&
         !worker.fabric().daemon_dead.raised() && monotonic_ns() < deadline) {
    sched_yield();
  }
  record.left_waiting = !rests();
}

}  // namespace

void Pacer::add(Worker& worker, SendRecord& record) {
  const Send& send = record.at(record.paced++);
  record.paced_end = send.end;
  backlog_.receives += send.takes_receive ? 1 : 0;
  backlog_.completions += send.signalled ? 1 : 0;
  advance(worker, record, polls_);
}

void Pacer::count_poll(Worker& worker) {
  ++polls_;
  for (auto next = holding_.begin(); next != holding_.end();)
    advance(worker, *next++->second, polls_);
}

void Pacer::release_all(Worker& worker) {
  while (!holding_.empty()) release(worker, *holding_.begin()->second);
}

void Pacer::pass(SendRecord& record, u64 end) {
  for (; record.released < end; ++record.released) {
    const Send& send = record.at(record.released);
    backlog_.receives -= send.takes_receive ? 1 : 0;
    backlog_.completions -= send.signalled ? 1 : 0;
    record.withheld_until = 0;
  }
}

void Pacer::forget(SendRecord& record) {
  holding_.erase(record.ordinal);
  record.withheld_until = 0;
  record.paced_end = 0;
  record.published = {};
}

// Releases what is due when the process has made this many polls.
Allowance Pacer::allow(SendRecord& record, u64 polls) {
  bool as_packets = false;
  if (record.withheld_until <= polls) record.withheld_until = 0;
  while (record.withheld_until == 0 && record.released < record.paced &&
         record.at(record.released).starts_at <= polls) {
    Send& send = record.at(record.released);
    send.receives_taken = record.qp.cursor.load().taken();
    as_packets = send.lets_others_pass && record.released + 1 < record.paced;
    pass(record, as_packets ? record.paced : record.released + 1);
    if (!as_packets && send.signalled && send.completes_at > polls)
      record.withheld_until = send.completes_at;
  }
  const u16 posted = record.paced_end;
  return {.posted = posted,
          .sendable = record.released < record.paced ? record.at(record.released).start : posted,
          .withholds = record.withheld_until != 0,
          .as_packets = as_packets};
}

void Pacer::advance(Worker& worker, SendRecord& record, u64 polls) {
  Strictness& shared = record.qp.strictness;
  Allowance before = shared.allowance.load();
  Allowance after;
  do {
    if (before != record.published) {  // The daemon has taken over what it knew of.
      pass(record, record.announced);
      record.withheld_until = 0;
      record.published = before;
    }
    after = allow(record, record.is_sending() ? polls : kNever);
    if (after != before) shared.allowed_at.store(monotonic_ns());
  } while (after != before && !shared.allowance.compare_exchange_strong(before, after));
  record.published = after;
  record.announced = record.paced;

  if (after.sendable != before.sendable || after.withholds != before.withholds) {
    const bool has_last = record.released > record.retired;
    run_to_rest(worker, record, has_last ? record.at(record.released - 1).start : after.sendable);
  }
  if (!after.holds_back()) {
    holding_.erase(record.ordinal);
  } else if (after != before) {
    holding_.try_emplace(record.ordinal, &record);
    shared.poster.store(worker.lease() % kMaxWorkers);
    stall(worker, record.adapter, record.qp);
  }
}

}  // namespace uhca::model
