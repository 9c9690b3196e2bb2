#include "model/card/adapter/stage_table.h"

#include "model/transport/rings/stage.h"

namespace uhca::model {
namespace {

constexpr Duration kStageTick = 4ms;
constexpr u32 kMostQuietTicks = 250ms / kStageTick;

// A program that watches its buffer and not its CQ would wait a tick for each message. So after
// this many landings by the daemon alone, the CQ goes without a stage for a time that doubles.
constexpr u32 kMostLandings = 3;
constexpr Duration kFirstBan = 100ms;
constexpr Duration kLongestBan = 60s;

u64 stage_bytes(Stage stage) { return align_up(sizeof(StageSlot) << stage.log_slots, kPageSize); }

}  // namespace

u32 StageTable::consumed(const Cq& cq) const {
  u32 count = 0;
  read_record(core_.worker, core_.state, cq.record, 0, count);
  return count;
}

bool StageTable::can_stage(const Cq& cq) const {
  return cq.status.load() == CqStatus::kReady && cq.config.log_stride == 6 &&
         !cq.config.ignore_overrun && direct_address(core_.worker, cq.ring.direct) != nullptr &&
         direct_address(core_.worker, cq.record.direct) != nullptr;
}

void StageTable::review(u32 number) {
  Cq& cq = core_.state.cqs[number];
  const auto banned = bans_.find(number);
  if (!cq.wants_stage.load() || watches_.contains(number) || !can_stage(cq) ||
      forbidden_.contains(number) || (banned != bans_.end() && banned->second.end.pending())) {
    return;
  }
  // Just after a resize the driver has yet to move to the new ring, where landing could not find
  // its way. The next message asks again.
  const u32 next = consumed(cq);
  const u32 log_size = cq.config.log_size;
  const auto* entries = reinterpret_cast<mlx5_cqe64*>(direct_address(core_.worker, cq.ring.direct));
  if (next != cq.claim.word.load().counter() &&
      !is_written(entries[next % (1U << log_size)].op_own, next >> log_size & 1)) {
    return cq.wants_stage.store(false);
  }

  Stage stage{.log_slots = std::min(log_size, kLogMostStageSlots), .open = 1};
  const auto place = core_.engine.stage_space(owner_of(cq)).allocate(stage_bytes(stage));
  if (!place) return ban(number);
  stage.page = *place / kPageSize;
  watches_[number] = {};
  core_.state.staging.add(number);
  cq.stage.store(stage);
  core_.engine.invalidate_caches();
  if (!timer_.pending()) timer_ = core_.engine.loop().after(kStageTick, [this] { tick(); });
}

bool StageTable::land(Cq& cq) {
  return core_.engine.insist([&] { return land_staged(core_.worker, core_.state, cq); }) ==
         Step::kDone;
}

void StageTable::tick() {
  for (auto next = watches_.begin(); next != watches_.end();) {
    auto& [number, watch] = *next++;
    attend(number, watch);
  }
  if (!watches_.empty()) timer_ = core_.engine.loop().after(kStageTick, [this] { tick(); });
}

void StageTable::attend(u32 number, Watch& watch) {
  Cq& cq = core_.state.cqs[number];
  const Watch last = watch;
  watch.produced = cq.claim.word.load().counter();
  watch.consumed = consumed(cq);
  watch.quiet_ticks = watch.produced == last.produced ? last.quiet_ticks + 1 : 0;
  if (cq.landed_by_poll.exchange(false)) watch.landings = 0;

  const bool neglected = watch.consumed != watch.produced && watch.consumed == last.consumed;
  if (neglected && has_withheld(core_.worker, core_.state, cq) && land(cq)) ++watch.landings;
  if (watch.landings >= kMostLandings) {
    if (close(number)) ban(number);
  } else if (watch.quiet_ticks >= kMostQuietTicks && !close(number)) {
    watch.quiet_ticks = 0;
  }
}

void StageTable::ban(u32 number) {
  Cq& cq = core_.state.cqs[number];
  Ban& ban = bans_[number];
  ban.length = std::clamp(2 * ban.length, kFirstBan, kLongestBan);
  // While this is set, senders take it that they have asked already.
  cq.wants_stage.store(true);
  ban.end = core_.engine.loop().after(ban.length, [&cq] { cq.wants_stage.store(false); });
}

bool StageTable::close(u32 number) {
  if (!watches_.contains(number)) return true;
  Cq& cq = core_.state.cqs[number];
  Stage stage = cq.stage.load();
  stage.open = 0;
  cq.stage.store(stage);
  core_.engine.quiesce(cq.users.take());
  if (!land(cq)) return false;
  free_stage(number);
  return true;
}

void StageTable::forbid(u32 number) {
  forbidden_.insert(number);
  close(number);
}

void StageTable::forget(u32 number) {
  forbidden_.erase(number);
  if (watches_.contains(number)) free_stage(number);
  bans_.erase(number);
}

void StageTable::free_stage(u32 number) {
  Cq& cq = core_.state.cqs[number];
  const Stage stage = cq.stage.exchange({});
  core_.engine.quiesce(cq.users.take());
  core_.state.staging.remove(number);
  core_.worker.arena().discard(ArenaAddress{stage.page * kPageSize}, stage_bytes(stage));
  core_.engine.stage_space(owner_of(cq)).release(stage.page * kPageSize, stage_bytes(stage));
  watches_.erase(number);
  cq.wants_stage.store(false);
}

}  // namespace uhca::model
