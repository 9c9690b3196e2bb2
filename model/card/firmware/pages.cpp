// The pages that firmware borrows. It stamps each with its address, and so finds out if the
// driver lent one that is not mapped, or used one again while it was lent.
#include "base/byte_order.h"
#include "hw/layout/hca.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

constexpr u32 kPagesPerRequest = 4;

u32 pages_needed(const Firmware& firmware) {
  return firmware.phase == kRunning ? kBootPages + kInitPages + firmware.pages.for_objects : 0;
}

// Firmware wants kPagesPerRequest pages for each batch of objects, be the batch full or not.
u32 pages_for_objects(const Firmware& firmware, size_t objects) {
  const u32 batch = firmware.quirks.objects_per_page_request;
  return batch == 0 ? 0 : (objects + batch - 1) / batch * kPagesPerRequest;
}

u32 pages_short_of(const Firmware& firmware, size_t wanted) {
  return wanted - std::min(wanted, firmware.pages.held.size());
}

void request_pages(Firmware& firmware, std::int32_t count) {
  firmware.pages.requested = true;
  firmware.events.post(
      EventEntry(hw::EventType::kPageRequest).with<hw::PagesReqEvent::NumPages>(count));
}

Checked<> receive_pages(Firmware& firmware, ConstBytes list, u64 count) {
  if (list.size() < count * sizeof(u64)) {
    return refuse(hw::Status::kBadInputLength, "the command is too short for {} pages", count);
  }
  std::set<u64> pages;
  for (u64 i = 0; i < count; ++i) {
    const u64 page = load_be<u64>(&list[i * sizeof(u64)]);
    if (page % kPageSize != 0 || firmware.pages.held.contains(page) || !pages.insert(page).second) {
      return refuse(hw::Status::kBadParameter, "page {:#x} is unaligned or lent twice", page);
    }
    if (!firmware.adapter.dma_write(Iova{page}, bytes_of(page))) {
      return refuse(hw::Status::kBadParameter, "page {:#x} is not mapped for DMA", page);
    }
  }
  firmware.pages.held.merge(pages);
  return {};
}

Checked<> return_pages(Firmware& firmware, Bytes out, u64 asked) {
  const Bytes list = hw::ManagePagesOut::Pas::of(out);
  if (list.size() < asked * sizeof(u64)) {
    return refuse(hw::Status::kBadOutputLength, "the reply is too short for {} pages", asked);
  }
  if (std::exchange(firmware.pages.busy, false)) return {};
  auto& held = firmware.pages.held;
  // The pages that firmware no longer needs are scattered among the others.
  std::vector<u64> order(held.begin(), held.end());
  std::ranges::stable_partition(order, [](u64 page) { return page / kPageSize % 2 != 0; });
  u32 count = 0;
  for (; count < asked && held.size() > pages_needed(firmware); ++count) {
    const u64 page = held.extract(order[count]).value();
    u64 stamp = 0;
    if (!firmware.adapter.dma_read(Iova{page}, writable_bytes_of(stamp)) || stamp != page) {
      return refuse(hw::Status::kInternalError, "page {:#x} was unmapped or changed while lent",
                    page);
    }
    store_be<u64>(&list[count * sizeof(u64)], page);
  }
  hw::ManagePagesOut::OutputNumEntries::set(out, count);
  return {};
}

}  // namespace

Checked<> require_pages(const Firmware& firmware, size_t wanted) {
  if (pages_short_of(firmware, wanted) == 0) return {};
  return refuse(hw::Status::kNoResources, "firmware needs {} pages, and has been lent {}", wanted,
                firmware.pages.held.size());
}

bool has_pages_for_another_object(Firmware& firmware) {
  PageAccount& pages = firmware.pages;
  if (pages.denied || !firmware.events.anyone_wants(hw::EventType::kPageRequest)) return true;
  pages.for_objects = pages_for_objects(firmware, firmware.objects.count() + 1);
  const u32 missing = pages_short_of(firmware, pages_needed(firmware));
  if (missing != 0 && !pages.requested) request_pages(firmware, missing);
  return missing == 0;
}

void offer_spare_pages(Firmware& firmware) {
  PageAccount& pages = firmware.pages;
  const u32 enough = pages_for_objects(firmware, firmware.objects.count() + 1);
  if (pages.requested || pages.for_objects <= enough) return;
  pages.for_objects = enough;
  const auto spare = static_cast<std::int32_t>(pages.held.size() - pages_needed(firmware));
  if (spare > 0) request_pages(firmware, -spare);
}

Checked<> Firmware::query_pages(Exchange command) {
  TRY(must_be_zero("function_id", hw::QueryPagesIn::FunctionId::get(command.in)));
  const u32 stage = hw::QueryPagesIn::OpMod::get(command.in);
  TRY(in_range("op_mod", stage, raw(hw::PageStage::kBoot), raw(hw::PageStage::kRegular)));
  const std::array<u32, 3> wanted{kBootPages, kBootPages + kInitPages, pages_needed(*this)};
  hw::QueryPagesOut::NumPages::set(command.out, pages_short_of(*this, wanted[stage - 1]));
  return {};
}

Checked<> Firmware::manage_pages(Exchange command) {
  TRY(must_be_zero("function_id", hw::ManagePagesIn::FunctionId::get(command.in)));
  const u32 count = hw::ManagePagesIn::InputNumEntries::get(command.in);
  const bool was_requested = std::exchange(pages.requested, false);
  switch (static_cast<hw::PageAction>(hw::ManagePagesIn::OpMod::get(command.in))) {
    case hw::PageAction::kCannotGive:
      pages.denied = was_requested;
      return {};
    case hw::PageAction::kGive:
      pages.refused = was_requested && quirks.fickle && !pages.refused;
      if (pages.refused) return refuse(hw::Status::kBadResourceState, "it wants other pages now");
      return receive_pages(*this, hw::ManagePagesIn::Pas::of(command.in), count);
    case hw::PageAction::kTake:
      return return_pages(*this, command.out, count);
  }
  return refuse(hw::Status::kBadParameter, "op_mod is no action on pages");
}

}  // namespace uhca::model
