#include "model/card/adapter/cq_table.h"

#include "model/transport/rings/event.h"

namespace uhca::model {
namespace {

u64 cq_bytes(const CqConfig& config) { return u64{1} << (config.log_size + config.log_stride); }

}  // namespace

Result<CqNumber> CqTable::create(const CqConfig& config, const PageList& pages) {
  const Record record = TRY(translations_.make_record(config.doorbell_record));
  const Ring ring = TRY(translations_.make_ring(pages, cq_bytes(config)));
  const u32 number = TRY(translations_.take_number(numbers_, "CQs", ring.pages));
  Cq& cq = core_.state.cqs[number];
  wipe(cq);
  cq.config = config;
  cq.ring = ring;
  cq.record = record;
  cq.arming.store({.sequence = 3});  // A driver's first sequence number is 0.
  cq.status.store(CqStatus::kReady);
  return CqNumber{number};
}

Result<> CqTable::resize(CqNumber number, const CqConfig& config, const PageList& pages) {
  Cq& cq = core_.state.cq(number);
  if (cq.status.load() != CqStatus::kReady) return fail(EINVAL, "the CQ has overrun");
  if (!stages_.close(raw(number))) return fail(EFAULT, "the CQ's messages cannot be delivered");
  const Ring ring = TRY(translations_.make_ring(pages, cq_bytes(config)));
  cq.status.store(CqStatus::kResizing);
  core_.engine.quiesce(cq.users.take());

  const Step step = core_.engine.insist([&] {
    u32 consumed = 0;
    STEP(read_record(core_.worker, core_.state, cq.record, 0, consumed));
    return with_cq(core_.worker, core_.state, cq, [&](const auto& writer) {
      if (unpolled(writer.producer(), consumed) >> config.log_size != 0) return Step::kRefused;
      return writer.add({.op_own = MLX5_CQE_RESIZE_CQ << 4});
    });
  });
  // If the daemon's lease ended just after the marker, only the old ring can tell that it is there.
  settled_producer(cq);
  translations_.release(step == Step::kDone ? std::exchange(cq.ring, ring).pages : ring.pages);
  if (step == Step::kDone) {
    cq.config.log_size = config.log_size;
    cq.config.log_stride = config.log_stride;
  }
  cq.status.store(CqStatus::kReady);
  if (step != Step::kDone) return fail(EINVAL, "the CQ holds too many unpolled entries");
  return {};
}

void CqTable::moderate(CqNumber number, CqModeration moderation) {
  moderators_.erase(raw(number));
  if (moderation.count > 1 && moderation.period_us != 0) {
    moderators_[raw(number)].limits = moderation;
    core_.state.cq(number).daemon_raises.store(true);
  }
  review(raw(number));
}

void CqTable::destroy(CqNumber number) {
  Cq& cq = core_.state.cq(number);
  cq.status.store(CqStatus::kUnusable);
  if (stop_awaiting(core_.worker, core_.state, cq)) wake_waiters(cq);
  core_.engine.quiesce(cq.users.take());
  stages_.forget(raw(number));
  translations_.release(cq.ring.pages);
  moderators_.erase(raw(number));
  numbers_.give_back(raw(number));
}

void CqTable::destroy_all() {
  numbers_.for_each([&](u32 number) { destroy(CqNumber{number}); });
}

// A worker that holds the claim may have made a CQE visible without counting it yet.
std::optional<u32> CqTable::settled_producer(Cq& cq) {
  ClaimWord claim = cq.claim.word.load();
  if (claim.holder() == 0) return claim.counter();
  const Step step = core_.engine.insist([&] {
    STEP(claim_cq(core_.worker, core_.state, cq));
    claim = cq.claim.word.load();
    return core_.worker.store(cq.claim.word, claim.held_by(0));
  });
  return step == Step::kDone ? std::optional(claim.counter()) : std::nullopt;
}

void CqTable::review(u32 number) {
  Cq& cq = core_.state.cqs[number];
  if (!numbers_.in_use(number)) return;
  stages_.review(number);
  if (take_neglected_event(core_.worker, core_.state, cq))
    core_.events.completion(CqNumber{number});
  if (!cq.arming.load().armed) return;
  const auto producer = settled_producer(cq);
  const Arming arming = cq.arming.load();
  if (!producer || !event_due(cq, arming, *producer)) return;

  const auto moderator = moderators_.find(number);
  if (moderator != moderators_.end()) {
    auto& [limits, timer] = moderator->second;
    if (((*producer - arming.consumed) & kCounterMask) < limits.count) {
      if (timer.pending()) return;
      timer = core_.engine.loop().after(std::chrono::microseconds(limits.period_us),
                                        [this, number] { fire(number); });
      return;
    }
    timer.cancel();
  }
  fire(number);
}

void CqTable::review_all() {
  numbers_.for_each([&](u32 number) { review(number); });
}

void CqTable::fire(u32 number) {
  Cq& cq = core_.state.cqs[number];
  Arming current = cq.arming.load();
  const std::optional<u32> producer = settled_producer(cq);
  // Until the next arming, `consumed` remembers which completions this event has announced.
  Arming fired{.consumed = producer.value_or(+current.consumed)};
  do {
    // A sender may have raised the event meanwhile, and the program may have armed the CQ again.
    if (!current.armed || (producer && !event_due(cq, current, *producer))) return;
    fired.sequence = current.sequence;
    fired.awaited = current.awaited;
    fired.untaken = current.untaken;
    fired.sent = current.sent + 1;
  } while (!cq.arming.compare_exchange_weak(current, fired));
  if (fired.awaited) wake_waiters(cq);
  core_.events.completion(CqNumber{number});
}

}  // namespace uhca::model
