#include "model/memory/keys.h"

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <optional>

namespace uhca::model {
namespace {

constexpr int kMostIndirections = 4;
constexpr u64 kMostPagesMerged = 64;

u8 rights_of(const KeyConfig& config) {
  return raw(Right::kLocalRead) | (config.local_write ? raw(Right::kLocalWrite) : 0) |
         (config.remote_read ? raw(Right::kRemoteRead) : 0) |
         (config.remote_write ? raw(Right::kRemoteWrite) : 0) |
         (config.remote_atomic ? raw(Right::kRemoteAtomic) : 0);
}

bool is_local(Right right) { return right == Right::kLocalRead || right == Right::kLocalWrite; }
bool is_null_key(u32 key) { return key == kNullKey || key == kDumpFillKey; }

bool is_built_in(const Accessor& accessor, u32 key) {
  return is_local(accessor.right) &&
         (is_null_key(key) || (key == kReservedLkey && accessor.qp->config.reserved_lkey));
}

const Key& entry_for(const AdapterState& adapter, u32 key) {
  return adapter.keys[(key >> 8) % adapter.keys.size()];
}

u64 first_address(const KeyConfig& config) {
  return config.mode == KeyMode::kDeviceMemory ? 0 : config.start;
}

// One lookup in a key that names memory itself, and that has passed its check.
class KeyWalk {
 public:
  KeyWalk(Worker& worker, const Accessor& accessor, u32 key)
      : worker_(worker),
        accessor_(accessor),
        adapter_(*accessor.adapter),
        key_(key),
        entry_(entry_for(adapter_, key)),
        config_(entry_.config) {}

  // Finds the contiguous memory from `address` on, within the key.
  Step extent_at(u64 address, Extent& extent) {
    if (config_.mode == KeyMode::kDeviceMemory) {
      // Such a key counts from zero, and `start` says where it lies.
      if (config_.start + address >= kDeviceMemoryBytes) return refuse(Cause::kUnmapped, address);
      extent = {const_cast<u8*>(adapter_.device_memory.data()) + config_.start + address,
                std::min(config_.length - address, kDeviceMemoryBytes - config_.start - address)};
      return Step::kDone;
    }
    STEP(config_.mode == KeyMode::kPhysical ? by_iova(Iova{address}, ~u64{0}, extent)
                                            : by_pages(address, extent));
    if (!config_.whole_address_space) {
      extent.length = std::min(extent.length, config_.length - (address - config_.start));
    }
    return Step::kDone;
  }

  bool writable() const { return writable_; }

 private:
  Step refuse(Cause cause, u64 address) {
    return worker_.refuse({cause, accessor_.right, key_, address});
  }

  Step by_iova(Iova iova, u64 most, Extent& extent) {
    STEP(translate_iova(worker_, adapter_, iova, writes(accessor_.right), extent, &writable_));
    extent.length = std::min(extent.length, most);
    return Step::kDone;
  }

  Step by_pages(u64 address, Extent& extent) {
    const u64 page_size = u64{1} << config_.log_page_size;
    const u64 pages = u64{config_.translation_octwords} * 2;
    const u64 offset = address - align_down(config_.start, page_size);
    const auto listed = [&](u64 index) {
      return listed_entry(adapter_, entry_.translation, index);
    };
    if (const Iova first = page_in(listed(0)); is_followed(first))
      return by_iova(first + offset, ~u64{0}, extent);

    const u64 index = offset / page_size;
    if (index >= pages) return refuse(Cause::kUnmapped, address);
    const u64 page = listed(index);
    if ((page & (writes(accessor_.right) ? kPageWritable : kPageReadable)) == 0)
      return refuse(Cause::kPageFault, address);
    u64 run = 1;
    while (run < kMostPagesMerged && index + run < pages &&
           listed(index + run) == page + run * page_size) {
      ++run;
    }
    STEP(by_iova(page_in(page) + offset % page_size, run * page_size - offset % page_size, extent));
    writable_ &= (page & kPageWritable) != 0;
    return Step::kDone;
  }

  Worker& worker_;
  const Accessor& accessor_;
  const AdapterState& adapter_;
  u32 key_;
  const Key& entry_;
  const KeyConfig& config_;
  bool writable_ = true;
};

// One entry of an indirect key: `size` bytes from `start` on are those at `address` in `key`.
struct Part {
  u64 start;
  u64 size;
  u32 key;
  u64 address;
};

std::optional<Part> part_at(const AdapterState& adapter, const Key& entry, u64 address) {
  const KeyConfig& config = entry.config;
  const auto listed = [&](u64 index, u64 start) {
    const auto part = std::bit_cast<mlx5_wqe_umr_klm_seg>(
        adapter.translations[(entry.translation + index) % kTranslationOctwords]);
    const u64 size = config.mode == KeyMode::kFixedIndirect ? u64{1} << config.log_page_size
                                                            : big_endian(part.byte_count);
    const u64 rest = config.whole_address_space ? size : config.length - (start - config.start);
    return Part{start, std::min(size, rest), big_endian(part.mkey), big_endian(part.address)};
  };
  if (config.mode == KeyMode::kFixedIndirect) {
    const u64 index = (address - config.start) >> config.log_page_size;
    if (index >= config.translation_octwords) return std::nullopt;
    return listed(index, config.start + (index << config.log_page_size));
  }
  u64 start = config.start;
  for (u32 index = 0; index < config.translation_octwords; ++index) {
    const Part part = listed(index, start);
    if (address - start < part.size) return part;
    start += part.size;
  }
  return std::nullopt;
}

// An indirect key's own rights are the remote ones. The key beneath must allow the local access.
Accessor beneath(Accessor accessor) {
  accessor.right = writes(accessor.right) ? Right::kLocalWrite : Right::kLocalRead;
  return accessor;
}

Step check_at_depth(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length,
                    Entries entries, int depth) {
  const auto refuse = [&](Cause cause) {
    return worker.refuse({cause, accessor.right, key, address, length});
  };
  if (key >> 8 >= accessor.adapter->keys.size()) return refuse(Cause::kUnknownKey);
  const Key& entry = entry_for(*accessor.adapter, key);
  const KeyConfig& config = entry.config;
  worker.join(entry.users);
  if (!entry.usable.load())
    return refuse(config.free ? Cause::kInvalidatedKey : Cause::kUnknownKey);
  if (config.variant != (key & 0xff)) return refuse(Cause::kUnknownKey);
  if (config.pd != accessor.pd) return refuse(Cause::kWrongPd);
  if (config.qp != kAnyQp && raw(config.qp) != accessor.qp->number) return refuse(Cause::kWrongQp);
  if ((rights_of(config) & raw(accessor.right)) == 0) return refuse(Cause::kNoRight);
  const u64 offset = address - first_address(config);
  if (!config.whole_address_space && (offset > config.length || length > config.length - offset)) {
    return refuse(Cause::kOutOfBounds);
  }
  // An entry may claim more than the key beneath it has, so only the bytes in use are checked.
  for (u64 done = 0; config.is_indirect() && done < length;) {
    const auto part = part_at(*accessor.adapter, entry, address + done);
    if (!part || depth == kMostIndirections) return refuse(Cause::kOutOfBounds);
    const u64 within = address + done - part->start;
    const u64 size = std::min(part->size - within, length - done);
    if (!is_null_key(part->key)) {
      STEP(check_at_depth(worker, beneath(accessor), part->key, part->address + within, size,
                          entries, depth + 1));
    }
    // Finding an entry of unequal size takes a search, so a later one is checked when it is used.
    if (config.mode == KeyMode::kIndirect || entries == Entries::kFirst) break;
    done += size;
  }
  return Step::kDone;
}

// The contiguous memory around an address of a key.
struct Run {
  u64 start = 0;  // The key gives the extent this address.
  Extent extent;
  bool writable = true;
  bool cacheable = true;

  void drop_before(u64 address) {
    if (extent.reach != Reach::kNowhere) extent.address += address - start;
    extent.length -= address - start;
    start = address;
  }
};

Step find_direct_run(Worker& worker, const Accessor& accessor, u32 key, u64 address, Run& run) {
  const KeyConfig& config = entry_for(*accessor.adapter, key).config;
  KeyWalk walk(worker, accessor, key);
  // A region is commonly a copied head, a shared body and a copied tail. Walking from its start
  // caches the whole of the part that holds the address.
  run.start = first_address(config);
  bool found = false;
  for (int part = 0; part < 3 && !found && run.cacheable && !config.whole_address_space; ++part) {
    if (walk.extent_at(run.start, run.extent) != Step::kDone) break;
    found = address - run.start < run.extent.length;
    if (!found) run.start += run.extent.length;
  }
  if (!found) {
    run.start = address;
    STEP(walk.extent_at(address, run.extent));
  }
  run.writable &= walk.writable();
  return Step::kDone;
}

// The key and those beneath it have passed their check, which made the worker a user of each.
Step find_run(Worker& worker, const Accessor& accessor, u32 key, u64 address, int depth, Run& run) {
  const Key& entry = entry_for(*accessor.adapter, key);
  // A hit in the cache does not ask which QP a key is bound to.
  run.cacheable &= entry.config.qp == kAnyQp;
  if (depth != 0) run.writable &= entry.config.local_write;
  if (!entry.config.is_indirect()) return find_direct_run(worker, accessor, key, address, run);

  const auto part = part_at(*accessor.adapter, entry, address);
  if (!part || depth == kMostIndirections) {
    return worker.refuse({Cause::kOutOfBounds, accessor.right, key, address});
  }
  // Linux marks each part of an implicit region that has no pages yet in this way.
  if (part->key == kNullKey && entry.config.mode == KeyMode::kFixedIndirect)
    return worker.refuse({Cause::kPageFault, accessor.right, key, address});
  if (is_null_key(part->key)) {
    run.start = part->start;
    run.extent = {.length = part->size, .reach = Reach::kNowhere};
    return Step::kDone;
  }
  const u64 within = address - part->start;
  STEP(find_run(worker, beneath(accessor), part->key, part->address + within, depth + 1, run));
  if (part->address + within - run.start > within) run.drop_before(part->address);
  run.start += part->start - part->address;
  run.extent.length = std::min(run.extent.length, part->size - (run.start - part->start));
  return Step::kDone;
}

}  // namespace

Step check_key(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length) {
  if (is_built_in(accessor, key)) return Step::kDone;
  return check_at_depth(worker, accessor, key, address, length, Entries::kAll, 0);
}

Step resolve_uncached(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length,
                      Extent& extent, Entries entries) {
  const AdapterState& adapter = *accessor.adapter;
  if (is_built_in(accessor, key)) {
    extent = {.length = length, .reach = Reach::kNowhere};
    if (key == kReservedLkey) {
      STEP(translate_iova(worker, adapter, Iova{address}, writes(accessor.right), extent));
      extent.length = std::min(extent.length, length);
    }
    return Step::kDone;
  }

  const u64 generation = worker.fabric().generation.load();
  STEP(check_at_depth(worker, accessor, key, address, length, entries, 0));
  // A guest's mappings change without notice.
  Run run{.cacheable = worker.privileges() == nullptr || !worker.privileges()->has_guest(adapter)};
  STEP(find_run(worker, accessor, key, address, 0, run));
  if (run.cacheable && run.extent.reach != Reach::kNowhere) {
    constexpr u8 kReads = raw(Right::kLocalRead) | raw(Right::kRemoteRead);
    const KeyConfig& config = entry_for(adapter, key).config;
    const u8 rights = rights_of(config) & (run.writable ? 0xff : kReads);
    translation_for(worker, adapter.index, key) = {
        translation_tag(adapter.index, key), generation, run.start, run.extent, config.pd, rights};
  }
  run.drop_before(address);
  extent = run.extent;
  extent.length = std::min(extent.length, length);
  return Step::kDone;
}

}  // namespace uhca::model
