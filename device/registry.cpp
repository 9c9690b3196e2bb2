#include "device/registry.h"

#include <sys/stat.h>

#include "hw/command.h"
#include "hw/layout/cq.h"
#include "hw/layout/dct.h"
#include "hw/layout/hca.h"
#include "hw/layout/key.h"
#include "hw/layout/qp.h"
#include "hw/layout/raw_queues.h"
#include "hw/layout/srq.h"

namespace uhca::device {
namespace {

// Other clients are served between slices, however much a dead one left.
constexpr int kReleasesPerTurn = 64;

// A DC target's connections end within their time-outs, and it cannot be destroyed before.
Result<> drain_target(hw::Device& device, u32 number) {
  constexpr auto kPatience = 5s;
  TRY(hw::Command<hw::DrainDctIn>().about(number).perform(device));
  for (const auto deadline = Clock::now() + kPatience; Clock::now() < deadline;) {
    const hw::Reply reply = TRY(hw::Command<hw::QueryDctIn>().about(number).run(device));
    const u32 state = hw::Dctc::State::get(hw::QueryDctOut::DctContextEntry::of(reply));
    if (state == raw(hw::DctState::kDrained)) return {};
  }
  return fail(ETIMEDOUT, "DC target {:#x} has not drained in {} s", number, kPatience.count());
}

}  // namespace

const char* name_of(ObjectType type) {
  static constexpr std::array kNames{
      "flow rule",     "TIR",        "SQ",         "RQ",  "TIS",     "transport domain",
      "DC target",     "QP",         "memory key", "SRQ", "XRC SRQ", "CQ",
      "device memory", "XRC domain", "PD",         "UAR"};
  return kNames.at(raw(type));
}

Registry::~Registry() {
  while (sweep()) {
  }
  for (Remains& remains : remains_) remains.done();
}

Object* Registry::find(ObjectKey key) {
  const auto found = objects_.find(key);
  return found == objects_.end() ? nullptr : &found->second;
}

Result<> Registry::release(ObjectKey key) {
  Object& object = objects_.at(key);
  if (object.holders > 1) {
    --object.holders;
    return {};
  }
  TRY(destroy(key, object));
  device_.drain_events();
  objects_.erase(key);
  if (key.type == ObjectType::kXrcd) xrcd_files_.erase(key.number);
  destroyed_any_ = true;
  if (!remains_.empty()) schedule_sweep();
  return {};
}

Result<> Registry::destroy(ObjectKey key, Object& object) {
  using namespace hw;
  using enum ObjectType;
  const auto send = [&](auto command) { return command.about(key.number).perform(device_); };
  switch (key.type) {
    case kFlowRule:
      steering_.remove(key.number);
      return {};
    case kTir:
      return send(Command<DestroyTirIn>());
    case kSq:
      TRY(send(Command<DestroySqIn>()));
      forget_half(kRq, object);
      return {};
    case kRq:
      TRY(send(Command<DestroyRqIn>()));
      forget_half(kSq, object);
      return {};
    case kTis:
      return send(Command<DestroyTisIn>());
    case kTransportDomain:
      TRY(send(Command<DeallocTransportDomainIn>()));
      steering_.count_domains(-1);
      return {};
    case kDct:
      TRY(drain_target(device_, key.number));
      return send(Command<DestroyDctIn>());
    case kQp:
      for (; !object.groups.empty(); object.groups.erase(object.groups.begin())) {
        TRY(send(
            Command<DetachFromMcgIn>().set<DetachFromMcgIn::MulticastGid>(*object.groups.begin())));
      }
      // In RESET the card has stopped work on the rings. If that fails, so will the destruction.
      if (object.left_reset) (void)send(Command<Qp2rstIn>());
      return send(Command<DestroyQpIn>());
    case kKey:
      return send(Command<DestroyMkeyIn>());
    case kSrq:
      return send(Command<DestroyRmpIn>());
    case kXrcSrq:
      return send(Command<DestroyXrcSrqIn>());
    case kCq:
      return send(Command<DestroyCqIn>());
    case kDeviceMemory:
      return Command<DeallocMemicIn>()
          .set<DeallocMemicIn::MemicStartAddr>(key.number)
          .set<DeallocMemicIn::MemicSize>(object.bytes)
          .perform(device_);
    case kXrcd:
      return send(Command<DeallocXrcdIn>());
    case kPd:
      return send(Command<DeallocPdIn>());
    case kUar:
      return send(Command<DeallocUarIn>());
  }
  std::unreachable();
}

void Registry::forget_half(ObjectType other_type, const Object& half) {
  if (half.other_half) objects_.at({other_type, *half.other_half}).other_half.reset();
}

void Registry::abandon(Holdings holdings, std::function<void()> done) {
  remains_.push_back({.untried = std::move(holdings), .done = std::move(done)});
  if (sweep()) schedule_sweep();
}

void Registry::schedule_sweep() {
  if (sweeping_.pending()) return;
  sweeping_ = loop_.after(Duration::zero(), [this] {
    if (sweep()) schedule_sweep();
  });
}

// Returns whether there is more to try.
bool Registry::sweep() {
  int budget = kReleasesPerTurn;
  for (Remains& remains : remains_) {
    while (!remains.untried.empty()) {
      if (budget-- == 0) return true;
      const auto next = remains.untried.begin();
      if (!release(next->first)) ++remains.busy[next->first];
      if (--next->second == 0) remains.untried.erase(next);
    }
  }
  remains_.remove_if([](Remains& remains) {
    if (remains.busy.empty()) remains.done();
    return remains.busy.empty();
  });
  if (!std::exchange(destroyed_any_, false)) return false;
  for (Remains& remains : remains_) remains.untried.swap(remains.busy);
  return !remains_.empty();
}

std::optional<u32> Registry::xrcd_of(int file) const {
  struct stat wanted{};
  if (fstat(file, &wanted) != 0) return std::nullopt;
  for (const auto& [xrcd, held] : xrcd_files_) {
    struct stat status{};
    if (fstat(held.get(), &status) == 0 && status.st_dev == wanted.st_dev &&
        status.st_ino == wanted.st_ino) {
      return xrcd;
    }
  }
  return std::nullopt;
}

}  // namespace uhca::device
