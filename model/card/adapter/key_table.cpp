#include "model/card/adapter/key_table.h"

#include "model/memory/buffer.h"

#include "model/transport/privileged/causes.h"

namespace uhca::model {
namespace {

constexpr u32 kNoList = ~u32{0};

// mlx5dv.h does not name these.
constexpr u8 kUmrCheckInUse = 1 << 6;
constexpr u64 kUmrMaskPageSize = 1 << 1;
constexpr u64 kUmrMaskPd = 1 << 7;
constexpr u64 kUmrMaskRemoteInvalidate = 1 << 8;
constexpr u32 kRemoteInvalidateFlag = 1 << 24;
constexpr u32 kLength64Flag = 1U << 31;

}  // namespace

struct KeyTable::Umr {
  mlx5_wqe_ctrl_seg control;
  mlx5_wqe_umr_ctrl_seg umr;
  std::array<u8, sizeof(mlx5_wqe_mkey_context_seg)> context_bytes;

  u32 key() const { return big_endian(control.imm); }
  bool has(u8 flag) const { return (umr.flags & flag) != 0; }
  u64 first_byte() const {
    if (!has(MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET)) return 0;
    return (u64{load_be<u32>(umr.rsvd1)} << 16 | big_endian(umr.translation_offset)) * 16;
  }

  KeyConfig applied_to(KeyConfig config) const {
    const auto& context = *reinterpret_cast<const mlx5_wqe_mkey_context_seg*>(context_bytes.data());
    const auto set = [mask = big_endian(u64{umr.mkey_mask})](u64 bit, auto& field, auto value) {
      if ((mask & bit) != 0) field = value;
    };
    const auto allows = [&](u8 flag) { return (context.access_flags & flag) != 0; };
    const u32 qp_and_variant = big_endian(context.qpn_mkey);
    const u32 flags_and_pd = big_endian(context.flags_pd);
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN, config.length, big_endian(u64{context.len}));
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN, config.whole_address_space,
        (flags_and_pd & kLength64Flag) != 0);
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR, config.start, big_endian(u64{context.start_addr}));
    set(kUmrMaskPageSize, config.log_page_size, context.log_page_size & 0x1f);
    set(kUmrMaskPd, config.pd, flags_and_pd & 0xffffff);
    set(kUmrMaskRemoteInvalidate, config.remote_invalidate,
        (flags_and_pd & kRemoteInvalidateFlag) != 0);
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY, config.variant, qp_and_variant & 0xff);
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN, config.qp, QpNumber{qp_and_variant >> 8});
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE, config.local_write,
        allows(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_LOCAL_WRITE));
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ, config.remote_read,
        allows(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_READ));
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE, config.remote_write,
        allows(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE));
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC, config.remote_atomic,
        allows(MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_ATOMIC));
    set(MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE, config.free,
        (context.free & MLX5_WQE_MKEY_CONTEXT_FREE) != 0);
    return config;
  }
};

Result<u32> KeyTable::create(const KeyConfig& config, ConstBytes translation) {
  const u32 octwords = std::max<u32>(config.translation_octwords, (translation.size() + 15) / 16);
  // Linux keeps thousands of large free keys in stock, so a free key gets its list at its first
  // UMR.
  const u32 list =
      config.free && translation.empty() ? kNoList : TRY(translations_.allocate(octwords));
  const u32 index = TRY(translations_.take_number(indices_, "memory keys", list));
  if (list != kNoList) std::ranges::copy(translation, translations_.bytes(list).begin());
  Key& key = core_.state.keys[index];
  key.translation = list;
  key.config = config;
  key.config.translation_octwords = octwords;
  key.usable.store(!config.free);
  return index;
}

ConstBytes KeyTable::list(u32 index) {
  const u32 list = core_.state.keys[index].translation;
  return list == kNoList ? ConstBytes{} : translations_.bytes(list);
}

void KeyTable::suspend(Key& key) {
  if (key.usable.exchange(false)) core_.engine.quiesce(key.users.take());
}

void KeyTable::destroy(u32 index) {
  Key& key = core_.state.keys[index];
  suspend(key);
  key.config.free = false;
  translations_.release(key.translation);
  indices_.give_back(index);
}

void KeyTable::destroy_all() {
  indices_.for_each([&](u32 index) { destroy(index); });
}

Result<> KeyTable::check_umr(const Qp& qp, const Umr& umr, const KeyConfig& current) const {
  // Only a privileged QP may rewrite a list of pages.
  const bool privileged = qp.config.service == Service::kUmr;
  if (!current.umr_enabled || (!current.is_indirect() && !privileged && !qp.config.fast_register)) {
    return fail(EINVAL, "key {:#x} is not a memory window", umr.key());
  }
  if (!privileged && current.pd != qp.config.pd) {
    return fail(EINVAL, "key {:#x} belongs to another PD", umr.key());
  }
  if (umr.has(MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE) && !current.free) {
    return fail(EINVAL, "key {:#x} is bound already: invalidate it first", umr.key());
  }
  if (umr.has(kUmrCheckInUse) && current.free) {
    return fail(EINVAL, "key {:#x} is not bound", umr.key());
  }
  if (umr.has(MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN) && !current.free &&
      (raw(current.qp) != qp.number || current.variant != (umr.key() & 0xff))) {
    return fail(EINVAL, "key {:#x} is not a type 2 window bound to this QP", umr.key());
  }
  return {};
}

Result<std::vector<u8>> KeyTable::read_entries(const Qp& qp, const Umr& umr, Wqe wqe) {
  const ConstBytes rest(wqe.bytes + sizeof umr, std::max<u64>(wqe.size(), sizeof umr) - sizeof umr);
  u64 size = u64{big_endian(umr.umr.klm_octowords)} * 16;
  if (umr.has(MLX5_WQE_UMR_CTRL_FLAG_INLINE)) {
    return std::vector<u8>(rest.begin(), rest.begin() + std::min<u64>(size, rest.size()));
  }
  const Buffer source{.segments = reinterpret_cast<const mlx5_wqe_data_seg*>(rest.data()),
                      .count = rest.empty() ? 0U : 1U,
                      .accessor = {&core_.state, &qp, qp.config.pd, Right::kLocalRead}};
  if (!rest.empty()) size = std::min<u64>(size, segment_size(*source.segments));
  std::vector<u8> entries(size);
  if (core_.engine.insist([&] {
        return transfer(core_.worker, Buffer::of(entries.data()), 0, source, 0, size);
      }) != Step::kDone) {
    return fail(EFAULT, "{}", describe(core_.state, core_.worker.fault));
  }
  return entries;
}

// A window may not reach past its region, nor allow writes that the region does not.
Result<> KeyTable::check_window(const Qp& qp, const KeyConfig& window, ConstBytes entries) {
  const bool written = window.local_write || window.remote_write || window.remote_atomic;
  const Accessor accessor{&core_.state, &qp, window.pd,
                          written ? Right::kLocalWrite : Right::kLocalRead};
  // Linux pads its entries with whatever was in that memory, so those past the length do not count.
  for (u64 covered = 0; covered < window.length && entries.size() >= sizeof(mlx5_wqe_umr_klm_seg);
       entries = entries.subspan(16)) {
    const u32 size = load_be<u32>(entries.data());
    covered += size;
    if (size != 0 && check_key(core_.worker, accessor, load_be<u32>(&entries[4]),
                               load_be<u64>(&entries[8]), size) != Step::kDone) {
      return fail(EINVAL, "{}", describe(core_.state, core_.worker.fault));
    }
  }
  return {};
}

Result<> KeyTable::execute_umr(const Qp& qp, Wqe wqe) {
  if (wqe.size() < sizeof(Umr)) return fail(EINVAL, "the UMR WQE is too short");
  const Umr& umr = *reinterpret_cast<const Umr*>(wqe.bytes);
  if (!indices_.in_use(umr.key() >> 8)) return fail(EINVAL, "there is no key {:#x}", umr.key());
  Key& key = core_.state.keys[umr.key() >> 8];
  TRY(check_umr(qp, umr, key.config));

  const KeyConfig config = umr.applied_to(key.config);
  const std::vector<u8> entries = TRY(read_entries(qp, umr, wqe));
  if (key.translation == kNoList) {
    key.translation = TRY(translations_.allocate(key.config.translation_octwords));
  }
  Bytes list = translations_.bytes(key.translation);
  if (!entries.empty()) {
    if (umr.first_byte() >= list.size()) {
      return fail(EINVAL, "the entries lie past the end of key {:#x}'s list", umr.key());
    }
    list = list.subspan(umr.first_byte());
    if (config.mode == KeyMode::kIndirect) TRY(check_window(qp, config, entries));
  }

  suspend(key);
  // Drivers pad the entries to 64 bytes, which may be more than the list holds.
  std::copy_n(entries.begin(), std::min(entries.size(), list.size()), list.begin());
  key.config = config;
  key.usable.store(!config.free);
  return {};
}

Step KeyTable::invalidate(const Qp& qp, u32 number) {
  const auto refuse = [&](Cause cause) {
    return core_.worker.refuse({cause, Right::kRemoteWrite, number});
  };
  if (!indices_.in_use(number >> 8)) return refuse(Cause::kUnknownKey);
  Key& key = core_.state.keys[number >> 8];
  if (key.config.variant != (number & 0xff)) return refuse(Cause::kUnknownKey);
  if (key.config.pd != qp.config.pd) return refuse(Cause::kWrongPd);
  if (key.config.qp != kAnyQp && raw(key.config.qp) != qp.number) return refuse(Cause::kWrongQp);
  if (!key.config.remote_invalidate) return refuse(Cause::kNotInvalidatable);
  suspend(key);
  key.config.free = true;
  key.config.qp = kAnyQp;
  return Step::kDone;
}

}  // namespace uhca::model
