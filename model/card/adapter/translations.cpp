#include "model/card/adapter/translations.h"

#include "model/memory/dma.h"
#include "model/transport/privileged/causes.h"

namespace uhca::model {

Result<u32> Translations::allocate(u32 octwords) {
  octwords = std::max(octwords, 1U);
  const auto list = space_.allocate(octwords);
  if (!list) return fail(ENOMEM, "the adapter has no room for {} more page entries", 2 * octwords);
  sizes_[*list] = octwords;
  std::ranges::fill(bytes(*list), 0);
  return *list;
}

void Translations::release(u32 list) {
  if (const auto entry = sizes_.extract(list)) space_.release(list, entry.mapped());
}

Bytes Translations::bytes(u32 list) {
  return {core_.state.translations[list].data(), sizes_[list] * sizeof core_.state.translations[0]};
}

Result<ArenaAddress> Translations::locate(Iova iova, u64 size) {
  Extent extent;
  const auto translate = [&] {
    return translate_iova(core_.worker, core_.state, iova, false, extent);
  };
  if (core_.engine.insist(translate) != Step::kDone) {
    if (core_.worker.fault.cause == Cause::kNoAddressSpace) {
      return fail(ENOMEM, "{}", describe(core_.state, core_.worker.fault));
    }
    return fail(EFAULT, "IOVA {:#x} is not mapped", raw(iova));
  }
  if (core_.worker.privileges()->has_guest(core_.state) || extent.reach != Reach::kShared ||
      extent.length < size) {
    return ArenaAddress{};
  }
  const PageEntry entry = core_.worker.arena().page_entry(iova)->load();
  // Shared pages of the application's own may leave the arena at any time.
  if (entry.backing != Backing::kShared || entry.page * kPageSize >= kQueues.end)
    return ArenaAddress{};
  return ArenaAddress{window_start(window_of(iova)) + entry.page * kPageSize +
                      raw(iova) % kPageSize};
}

Result<Ring> Translations::make_ring(const PageList& pages, u64 size) {
  const u64 page_size = u64{1} << pages.log_page_size;
  const u64 needed = size == 0 ? 0 : (pages.offset + size + page_size - 1) / page_size;
  if (pages.pages.size() < needed) {
    return fail(EFAULT, "a ring of {} bytes needs {} pages, and has {}", size, needed,
                pages.pages.size());
  }
  Ring ring{.offset = pages.offset, .log_page_size = pages.log_page_size};
  bool contiguous = true;
  for (u64 i = 0; i < needed; ++i) {
    contiguous &= pages.pages[i] == pages.pages[0] + i * page_size;
    const ArenaAddress place =
        TRY(locate(Iova{pages.pages[i]} + (i == 0 ? pages.offset : 0), size));
    if (i == 0) ring.direct = place;
  }
  if (!contiguous) ring.direct = {};

  ring.pages = TRY(allocate((needed + 1) / 2));
  for (u64 i = 0; i < needed; ++i) store_be<u64>(&bytes(ring.pages)[i * 8], pages.pages[i]);
  return ring;
}

Result<Record> Translations::make_record(Iova iova) {
  if (raw(iova) % 4 != 0) return fail(EFAULT, "doorbell record {:#x} is misaligned", raw(iova));
  return Record{TRY(locate(iova, 8)), iova};
}

}  // namespace uhca::model
