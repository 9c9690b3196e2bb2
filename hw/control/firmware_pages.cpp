#include "hw/control/firmware_pages.h"

#include "hw/command.h"
#include "hw/control/init_segment.h"

namespace uhca::hw {
namespace {

constexpr u32 kPagesPerCommand = 512;  // one huge page

}  // namespace

Result<> FirmwarePages::satisfy(PageStage stage) {
  const Reply reply = TRY(Command<QueryPagesIn>().set<QueryPagesIn::OpMod>(stage).run(commands_));
  return answer(static_cast<std::int32_t>(QueryPagesOut::NumPages::get(reply)));
}

Result<> FirmwarePages::answer(std::int32_t count) {
  const u32 magnitude = count < 0 ? -static_cast<u32>(count) : count;
  for (u32 done = 0; done < magnitude; done += kPagesPerCommand) {
    const u32 batch = std::min(magnitude - done, kPagesPerCommand);
    if (count > 0) {
      TRY(give(batch));
    } else if (TRY(take(batch)) == 0) {
      break;
    }
  }
  return {};
}

// Firmware may still be emptying its pages, and returns none until it has.
Result<> FirmwarePages::reclaim_all(Duration timeout) {
  while (!lent_.empty()) {
    Patience patience(bus_, timeout);
    while (TRY(take(std::min<size_t>(lent_.size(), kPagesPerCommand))) == 0) {
      if (!patience.wait()) {
        return fail(EBUSY, "firmware keeps {} pages after teardown", lent_.size());
      }
    }
  }
  return {};
}

Result<> FirmwarePages::stock(u32 count) {
  if (spare_.size() >= count) return {};
  const size_t missing = count - spare_.size();
  const auto block = std::make_shared<Block>(TRY(DmaBuffer::allocate(bus_, missing * kPageSize)));
  for (size_t i = 0; i < missing; ++i)
    spare_.emplace(raw(block->memory.iova() + i * kPageSize), block);
  return {};
}

Result<> FirmwarePages::give(u32 count) {
  if (const Result<> stocked = stock(count); !stocked) return decline(stocked.error());
  Command<ManagePagesIn> manage(count * sizeof(u64));
  manage.set<ManagePagesIn::OpMod>(PageAction::kGive).set<ManagePagesIn::InputNumEntries>(count);
  for (u32 i = 0; i < count; ++i) {
    auto page = spare_.extract(spare_.begin());
    store_be<u64>(&manage.tail()[i * sizeof(u64)], page.key());
    ++page.mapped()->lent;
    lent_.insert(std::move(page));
  }
  Reply reply(ManagePagesOut::kBytes);
  Result<> given = commands_.execute(manage.bytes(), reply);
  // Firmware that is late or has failed may have the pages, so then they stay lent.
  if (given || given.error().code == ETIMEDOUT || !check_health(bus_)) return given;
  TRY(put_back(manage.tail()));
  const bool refused = MboxOut::Status::get(reply) != 0;
  return refused ? given : decline(given.error());
}

// Firmware would otherwise wait for ever, and with it the command that needs the pages.
Result<> FirmwarePages::decline(const Error& cause) {
  TRY(Command<ManagePagesIn>().set<ManagePagesIn::OpMod>(PageAction::kCannotGive).run(commands_));
  return Failure(cause);
}

Result<u32> FirmwarePages::take(u32 count) {
  const Reply reply = TRY(Command<ManagePagesIn>()
                              .set<ManagePagesIn::OpMod>(PageAction::kTake)
                              .set<ManagePagesIn::InputNumEntries>(count)
                              .run(commands_, count * sizeof(u64)));
  const u32 returned = ManagePagesOut::OutputNumEntries::get(reply);
  if (returned > count) {
    return fail(EIO, "firmware returned {} pages when asked for {}", returned, count);
  }
  TRY(put_back(ManagePagesOut::Pas::of(reply).first(returned * sizeof(u64))));
  return returned;
}

Result<> FirmwarePages::put_back(ConstBytes list) {
  for (; !list.empty(); list = list.subspan(sizeof(u64))) {
    const u64 address = load_be<u64>(list.data());
    auto page = lent_.extract(address);
    if (!page) return fail(EIO, "firmware returned page {:#x}, which it was not lent", address);
    const std::shared_ptr<Block> block = page.mapped();
    spare_.insert(std::move(page));
    if (--block->lent != 0) continue;
    const u64 first = raw(block->memory.iova());
    spare_.erase(spare_.lower_bound(first), spare_.lower_bound(first + block->memory.size()));
  }
  return {};
}

}  // namespace uhca::hw
