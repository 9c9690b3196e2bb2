#include "model/memory/keys.h"

#include <infiniband/mlx5dv.h>

#include <algorithm>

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

// One lookup of a key that has passed its check.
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
  Step extent_at(u64 address, int depth, Extent& extent) {
    const u64 offset = address - config_.start;
    switch (config_.mode) {
      case KeyMode::kPhysical:
        STEP(by_iova(Iova{address}, ~u64{0}, extent));
        break;
      case KeyMode::kPages:
        STEP(by_pages(address, extent));
        break;
      case KeyMode::kIndirect:
        STEP(by_other_keys(offset, depth, extent));
        break;
      case KeyMode::kDeviceMemory:
        // Such a key counts from zero, and `start` says where it lies.
        if (config_.start + address >= kDeviceMemoryBytes) return refuse(Cause::kUnmapped, address);
        extent = {const_cast<u8*>(adapter_.device_memory.data()) + config_.start + address,
                  std::min(config_.length - address, kDeviceMemoryBytes - config_.start - address)};
        return Step::kDone;
    }
    if (!config_.whole_address_space) {
      extent.length = std::min(extent.length, config_.length - offset);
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
    const u64 index = (address - align_down(config_.start, page_size)) / page_size;
    if (index >= pages) return refuse(Cause::kUnmapped, address);
    const Iova page = listed_page(adapter_, entry_.translation, index);
    u64 run = 1;
    while (run < kMostPagesMerged && index + run < pages &&
           listed_page(adapter_, entry_.translation, index + run) == page + run * page_size) {
      ++run;
    }
    return by_iova(page + address % page_size, run * page_size - address % page_size, extent);
  }

  Step by_other_keys(u64 offset, int depth, Extent& extent) {
    for (u32 i = 0; depth < kMostIndirections && i < config_.translation_octwords; ++i) {
      const auto& octword = adapter_.translations[(entry_.translation + i) % kTranslationOctwords];
      const auto part = std::bit_cast<mlx5_wqe_umr_klm_seg>(octword);
      const u64 size = big_endian(part.byte_count);
      if (offset >= size) {
        offset -= size;
        continue;
      }
      // A window's own rights are the remote ones; the region beneath must allow the local access.
      Accessor beneath = accessor_;
      beneath.right = writes(accessor_.right) ? Right::kLocalWrite : Right::kLocalRead;
      const u32 key = big_endian(part.mkey);
      const u64 address = big_endian(part.address) + offset;
      if (is_null_key(key)) {
        extent = {.length = size - offset, .reach = Reach::kNowhere};
        return Step::kDone;
      }
      STEP(check_key(worker_, beneath, key, address, size - offset));
      STEP(KeyWalk(worker_, beneath, key).extent_at(address, depth + 1, extent));
      extent.length = std::min(extent.length, size - offset);
      return Step::kDone;
    }
    return refuse(Cause::kOutOfBounds, config_.start + offset);
  }

  Worker& worker_;
  const Accessor& accessor_;
  const AdapterState& adapter_;
  u32 key_;
  const Key& entry_;
  const KeyConfig& config_;
  bool writable_ = true;
};

u64 first_address(const KeyConfig& config) {
  return config.mode == KeyMode::kDeviceMemory ? 0 : config.start;
}

// A guest's mappings change without notice. An indirect key, or one that is bound to a QP, needs
// more checks than a hit in the cache makes.
bool cacheable(Worker& worker, const AdapterState& adapter, const KeyConfig& config) {
  return config.mode != KeyMode::kIndirect && config.qp == kAnyQp &&
         (worker.privileges() == nullptr || !worker.privileges()->has_guest(adapter));
}

}  // namespace

Step check_key(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length) {
  if (is_built_in(accessor, key)) return Step::kDone;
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
  return Step::kDone;
}

Step resolve_uncached(Worker& worker, const Accessor& accessor, u32 key, u64 address, u64 length,
                      Extent& extent) {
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
  STEP(check_key(worker, accessor, key, address, length));
  const KeyConfig& config = entry_for(adapter, key).config;
  KeyWalk walk(worker, accessor, key);
  if (!cacheable(worker, adapter, config)) {
    STEP(walk.extent_at(address, 0, extent));
    extent.length = std::min(extent.length, length);
    return Step::kDone;
  }

  // A region is commonly a copied head, a shared body and a copied tail. Walking from its start
  // caches the whole of the part that holds the address.
  u64 start = first_address(config);
  bool found = false;
  for (int part = 0; part < 3 && !found && !config.whole_address_space; ++part) {
    if (walk.extent_at(start, 0, extent) != Step::kDone) break;
    found = address - start < extent.length;
    if (!found) start += extent.length;
  }
  if (!found) {
    start = address;
    STEP(walk.extent_at(start, 0, extent));
  }

  if (extent.reach != Reach::kNowhere) {
    constexpr u8 kReads = raw(Right::kLocalRead) | raw(Right::kRemoteRead);
    const u8 rights = rights_of(config) & (walk.writable() ? 0xff : kReads);
    translation_for(worker, adapter.index, key) = {
        translation_tag(adapter.index, key), generation, start, extent, config.pd, rights};
    extent.address += address - start;
  }
  extent.length = std::min(extent.length - (address - start), length);
  return Step::kDone;
}

}  // namespace uhca::model
