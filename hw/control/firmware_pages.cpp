#include "hw/control/firmware_pages.h"

#include "hw/command.h"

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

Result<> FirmwarePages::reclaim_all() {
  while (!lent_.empty()) {
    if (TRY(take(std::min<size_t>(lent_.size(), kPagesPerCommand))) == 0) {
      return fail(EBUSY, "firmware keeps {} pages after teardown", lent_.size());
    }
  }
  return {};
}

Result<> FirmwarePages::give(u32 count) {
  Result<DmaBuffer> memory = DmaBuffer::allocate(bus_, count * kPageSize);
  if (!memory) {
    // Firmware would otherwise wait for ever, and with it the command that needs the pages.
    TRY(Command<ManagePagesIn>().set<ManagePagesIn::OpMod>(PageAction::kCannotGive).run(commands_));
    return Failure(std::move(memory).error());
  }
  const auto block = std::make_shared<DmaBuffer>(*std::move(memory));
  Command<ManagePagesIn> manage(count * sizeof(u64));
  manage.set<ManagePagesIn::OpMod>(PageAction::kGive).set<ManagePagesIn::InputNumEntries>(count);
  // They count as lent even if the command fails: after a time-out, firmware may have them.
  for (u32 i = 0; i < count; ++i) {
    const u64 address = raw(block->iova() + i * kPageSize);
    store_be<u64>(&manage.tail()[i * sizeof(u64)], address);
    lent_.emplace(address, block);
  }
  return manage.perform(commands_);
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
  for (u32 i = 0; i < returned; ++i) {
    const u64 address = load_be<u64>(&ManagePagesOut::Pas::of(reply)[i * sizeof(u64)]);
    if (lent_.erase(address) == 0) {
      return fail(EIO, "firmware returned page {:#x}, which it was not lent", address);
    }
  }
  return returned;
}

}  // namespace uhca::hw
