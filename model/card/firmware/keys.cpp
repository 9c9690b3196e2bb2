// Memory keys, and the card's own memory.
#include "model/memory/keys.h"
#include "base/byte_order.h"
#include "hw/layout/key.h"
#include "ib/field_copy.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::Mkc;

constexpr u64 kOctwordBytes = 16;
constexpr u64 kMemicUnit = 64;

void copy_key_context(auto& key, auto copy) {
  copy(Mkc::Mkey70{}, key.variant);
  copy(Mkc::LogPageSize{}, key.log_page_size);
  copy(Mkc::Free{}, key.free);
  copy(Mkc::UmrEn{}, key.umr_enabled);
  copy(Mkc::EnRinval{}, key.remote_invalidate);
  copy(Mkc::Length64{}, key.whole_address_space);
  copy(Mkc::Lw{}, key.local_write);
  copy(Mkc::Rr{}, key.remote_read);
  copy(Mkc::Rw{}, key.remote_write);
  copy(Mkc::A{}, key.remote_atomic);
  copy(Mkc::Pd{}, key.pd);
  copy(Mkc::Qpn{}, key.qp);
  copy(Mkc::TranslationsOctwordSize{}, key.translation_octwords);
  copy(Mkc::StartAddr{}, key.start);
  copy(Mkc::Len{}, key.length);
}

KeyConfig decode_key(ConstBytes context) {
  KeyConfig key{.mode = static_cast<KeyMode>(Mkc::AccessMode42::get(context) << 2 |
                                             Mkc::AccessMode10::get(context))};
  copy_key_context(key, FromFields{context});
  return key;
}

void encode_key(Bytes context, KeyConfig key) {
  if (key.mode == KeyMode::kDeviceMemory) key.start += kDeviceMemoryOffset;
  copy_key_context(key, ToFields{context});
  Mkc::AccessMode42::set(context, raw(key.mode) >> 2);
  Mkc::AccessMode10::set(context, key.mode);
  Mkc::Lr::set(context, true);
}

Checked<> check_key_pages(const KeyConfig& key, ConstBytes translation) {
  if (key.free) return {};
  TRY(in_range("log_page_size", key.log_page_size, 12, 31));
  const u64 page_size = u64{1} << key.log_page_size;
  u64 count =
      key.length == 0 ? 0 : (key.start + key.length - 1) / page_size - key.start / page_size + 1;
  // On the model's own bus, the first page of a followed range stands for all of it.
  if (!translation.empty() && is_followed(Iova{load_be<u64>(translation.data())})) count = 1;
  if (translation.size() / sizeof(u64) < count) {
    return refuse(hw::Status::kBadParameter, "the key spans {} pages, and the command lists {}",
                  count, translation.size() / sizeof(u64));
  }
  for (u64 i = 0; i < count; ++i) {
    const u64 page = load_be<u64>(&translation[i * sizeof(u64)]) & ~(hw::kMttRead | hw::kMttWrite);
    if (page % page_size != 0) {
      return refuse(hw::Status::kBadParameter, "the key's page {:#x} is not aligned to {:#x}", page,
                    page_size);
    }
  }
  return {};
}

// Without pg_access, every page that the command lists is present.
void make_present(Bytes pages) {
  static_assert(hw::kMttRead == kPageReadable && hw::kMttWrite == kPageWritable);
  for (size_t last = sizeof(u64) - 1; last < pages.size(); last += sizeof(u64))
    pages[last] |= hw::kMttRead | hw::kMttWrite;
}

Checked<> check_fixed_entries(const KeyConfig& key, u64 entries) {
  if (key.free) return {};
  TRY(in_range("log_page_size", key.log_page_size, 12, 31));
  if (key.length > entries << key.log_page_size) {
    return refuse(hw::Status::kBadParameter, "{} entries of {:#x} bytes do not cover {} bytes",
                  entries, u64{1} << key.log_page_size, key.length);
  }
  return {};
}

Checked<Use> use_device_memory(Objects& objects, u64 start, u64 length) {
  if (auto block = objects.device_memory.upper_bound(start);
      block != objects.device_memory.begin()) {
    auto& [address, memory] = *--block;
    if (length <= memory.size && start - address <= memory.size - length) return Use(&memory);
  }
  return refuse(hw::Status::kBadParameter, "{} bytes at {:#x} are not allocated device memory",
                length, start);
}

}  // namespace

Checked<> Firmware::create_mkey(Exchange command) {
  const ConstBytes context = hw::CreateMkeyIn::MemoryKeyMkeyEntry::of(command.in);
  KeyConfig key = decode_key(context);
  TRY(must_be_zero("bsf_en", Mkc::BsfEn::get(context)));
  TRY(must_be("lr", Mkc::Lr::get(context), 1));
  TRY(must_be("qpn", raw(key.qp), raw(kAnyQp)));
  if (key.length != 0) TRY(at_most("len", key.length - 1, ~key.start));
  if (key.free && !key.umr_enabled) {
    return refuse(hw::Status::kBadParameter, "a free key without umr_en can never be used");
  }

  const u64 octwords = hw::CreateMkeyIn::TranslationsOctwordActualSize::get(command.in);
  TRY(at_most("translations_octword_actual_size", octwords, key.translation_octwords));
  const ConstBytes listed = hw::CreateMkeyIn::KlmPasMtt::of(command.in);
  if (listed.size() < octwords * kOctwordBytes) {
    return refuse(hw::Status::kBadInputLength, "the command is too short for {} octwords",
                  octwords);
  }
  std::vector<u8> translation = copy_of(listed.first(octwords * kOctwordBytes));

  KeyRecord record;
  record.umr_enabled = key.umr_enabled;
  record.pd = TRY(objects.pds.use(key.pd));
  if (key.mode != KeyMode::kPhysical) TRY(must_be_zero("length64", key.whole_address_space));
  switch (key.mode) {
    case KeyMode::kPhysical:
      break;
    case KeyMode::kPages:
      TRY(check_key_pages(key, translation));
      if (hw::CreateMkeyIn::PgAccess::get(command.in) == 0) make_present(translation);
      break;
    case KeyMode::kIndirect:
      TRY(at_most("translations_octword_size", key.translation_octwords,
                  1U << cap<hw::CmdHcaCap::LogMaxKlmListSize>()));
      break;
    case KeyMode::kFixedIndirect:
      TRY(check_fixed_entries(key, octwords));
      break;
    case KeyMode::kDeviceMemory:
      record.memory = TRY(use_device_memory(objects, key.start, key.length));
      key.start -= kDeviceMemoryOffset;
      break;
    default:
      return refuse(hw::Status::kBadParameter, "the card has no access mode {}", raw(key.mode));
  }
  TRY(objects.keys.has_room(1U << cap<hw::CmdHcaCap::LogMaxMkey>()));
  const u32 index = TRY(from_hardware(adapter.keys().create(key, translation)));
  objects.keys.add(index, std::move(record));
  return command.made(index);
}

Checked<> Firmware::destroy_mkey(Exchange command) {
  const u32 index = command.object();
  TRY(objects.keys.remove(index));
  adapter.keys().destroy(index);
  return {};
}

Checked<> Firmware::query_mkey(Exchange command) {
  const u32 index = command.object();
  TRY(objects.keys.find(index));
  encode_key(hw::QueryMkeyOut::MemoryKeyMkeyEntry::of(command.out), adapter.keys().query(index));
  // Linux reads a window's entries to find the region behind a page fault.
  u8* const first = hw::QueryMkeyOut::Bsf0Klm0PasMtt01::of(command.out).data();
  const ConstBytes list = adapter.keys().list(index);
  std::copy_n(list.begin(),
              std::min<size_t>(list.size(), std::to_address(command.out.end()) - first), first);
  return {};
}

Checked<> Firmware::alloc_memic(Exchange command) {
  using In = hw::AllocMemicIn;
  constexpr u64 kEnd = kDeviceMemoryOffset + kDeviceMemoryBytes;
  const u64 size = In::MemicSize::get(command.in);
  const u64 first = In::RangeStartAddr::get(command.in);
  const u32 log_alignment = In::LogMemicAddrAlignment::get(command.in);
  TRY(in_range("memic_size", size, kMemicUnit, kDeviceMemoryBytes));
  TRY(must_be_zero("memic_size modulo 64", size % kMemicUnit));
  TRY(in_range("range_start_addr", first, kDeviceMemoryOffset, kEnd));
  TRY(at_most("log_memic_addr_alignment", log_alignment,
              hw::DeviceMemCap::LogMaxMemicAddrAlignment::get(current.device_memory)));

  auto& blocks = objects.device_memory;
  u64 address = align_up(first, kMemicUnit << log_alignment);
  for (const auto& [start, block] : blocks) {
    if (address + size <= start) break;
    address = std::max(address, align_up(start + block.size, kMemicUnit << log_alignment));
  }
  if (address + size > std::min(kEnd, first + In::RangeSize::get(command.in))) {
    return refuse(hw::Status::kNoResources, "the range has no {} free bytes of device memory",
                  size);
  }
  blocks[address].size = size;
  std::ranges::fill(adapter.device_memory().subspan(address - kDeviceMemoryOffset, size), 0);
  hw::AllocMemicOut::MemicStartAddr::set(command.out, address);
  return {};
}

Checked<> Firmware::dealloc_memic(Exchange command) {
  auto& blocks = objects.device_memory;
  const auto block = blocks.find(hw::DeallocMemicIn::MemicStartAddr::get(command.in));
  if (block == blocks.end() ||
      block->second.size != hw::DeallocMemicIn::MemicSize::get(command.in)) {
    return refuse(hw::Status::kBadResource,
                  "no device memory was allocated with that address and size");
  }
  if (block->second.users != 0) {
    return refuse(hw::Status::kBadResourceState, "a memory key still covers this device memory");
  }
  blocks.erase(block);
  return {};
}

}  // namespace uhca::model
