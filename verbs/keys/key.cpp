#include "verbs/keys/key.h"

#include "hw/layout/key.h"
#include "verbs/keys/key_editor.h"

namespace uhca::verbs {
namespace {

using hw::CreateMkeyIn;
using hw::Mkc;

constexpr u32 kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

constexpr u32 kWrites = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;  // a window may allow them

Result<> check_access(u32 access) {
  constexpr u32 kKnown = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | kRemoteChanges |
                         IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                         IBV_ACCESS_ON_DEMAND | IBV_ACCESS_OPTIONAL_RANGE;
  if (access & ~kKnown) return fail(EINVAL, "access flags {:#x} are unknown", access & ~kKnown);
  if ((access & kRemoteChanges) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return fail(EINVAL, "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
  }
  return {};
}

// The bus makes a range contiguous, so a few large pages describe it. The device splits an address
// into page and offset, so the key's addresses and the memory's must agree in their low bits.
u32 log_page_bytes(u64 length, u64 displacement) {
  const int by_length = std::clamp<int>(std::bit_width(length - 1) - 2, 12, 30);
  return std::min(by_length, std::countr_zero(displacement));
}

// Completes the context and creates the key.
Result<u32> run_create_key(Pd& pd, hw::Command<CreateMkeyIn>& command, hw::AccessMode mode,
                           FirmwareObject& owner) {
  const u8 variant = pd.context().next_key_variant();
  const Bytes mkc = command.section<CreateMkeyIn::MemoryKeyMkeyEntry>();
  Mkc::AccessMode10::set(mkc, raw(mode) & 3);
  Mkc::AccessMode42::set(mkc, raw(mode) >> 2);
  Mkc::Lr::set(mkc, true);
  Mkc::Pd::set(mkc, pd.number());
  Mkc::Qpn::set(mkc, Mkc::Qpn::kMax);
  Mkc::Mkey70::set(mkc, variant);
  owner = TRY(FirmwareObject::create<hw::DestroyMkeyIn>(pd.context().host(), command));
  return owner.number() << 8 | variant;
}

}  // namespace

struct Mr::Extent {
  u64 start = 0;
  u64 length = 0;
  KeyDirectory::Place place;
  PageRun pages;  // for the host's memory
};

Result<std::unique_ptr<Mr>> Mr::create(Pd& pd, Bytes memory, u64 start, u32 access) {
  TRY(check_access(access));
  const auto address = reinterpret_cast<u64>(memory.data());
  if (memory.empty()) return fail(EINVAL, "the length is zero");
  if (address + memory.size() < address || start + memory.size() - 1 < start) {
    return fail(EINVAL, "{} bytes from {:#x} wrap around the address space", memory.size(), start);
  }
  if ((start - address) % kPageSize != 0) {
    return fail(EINVAL, "IOVA {:#x} and address {:#x} differ in their offset within a page", start,
                address);
  }
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) return create_paged(pd, memory, start, access);
  Context& context = pd.context();
  const u32 log_page = log_page_bytes(memory.size(), start - address);
  std::unique_ptr<Mr> mr(new Mr(pd));
  mr->mapping_ =
      TRY(Mapping::create(context.bus(), {.address = memory.data(),
                                          .length = memory.size(),
                                          .writable = (access & kWrites) != 0,
                                          .alignment = u64{1} << log_page,
                                          .for_peers = (access & IBV_ACCESS_REMOTE_READ) != 0}));
  const Iova iova = mr->mapping_.iova();
  TRY(mr->create_key({start,
                      memory.size(),
                      {KeyDirectory::Backing::kHost, address},
                      PageRun::covering(iova, memory.size(), log_page)},
                     access));
  context.host().annotate({ObjectKind::kKey, mr->object_.number()}, context.bus().describe(iova));
  return mr;
}

Result<std::unique_ptr<Mr>> Mr::create_paged(Pd& pd, Bytes memory, u64 start, u32 access) {
  const bool implicit = memory.data() == nullptr && memory.size() == SIZE_MAX;
  if (implicit && (start != 0 || (access & IBV_ACCESS_HUGETLB) != 0))
    return fail(EINVAL, "an implicit region takes neither an IOVA nor IBV_ACCESS_HUGETLB");
  if (implicit) memory = memory.first(hw::kUserAddressEnd);
  Context& context = pd.context();
  std::unique_ptr<Mr> mr(new Mr(pd));
  mr->followed_ = TRY(FollowedRange::create(context.bus(), memory));
  // The device puts no message for such memory in a CQE, so a poll has no need to find it.
  TRY(mr->create_key({start,
                      memory.size(),
                      {KeyDirectory::Backing::kNothing, 0},
                      PageRun::covering(mr->followed_.iova(), 1, 12)},
                     access));
  context.host().annotate({ObjectKind::kKey, mr->object_.number()},
                          implicit ? "on demand, implicit" : "on demand");
  return mr;
}

Result<std::unique_ptr<Mr>> Mr::create(Pd& pd, const hw::DmaBuffer& buffer, u32 access) {
  TRY(check_access(access));
  const auto address = reinterpret_cast<u64>(buffer.data());
  const u32 log_page = log_page_bytes(buffer.size(), raw(buffer.iova()) - address);
  std::unique_ptr<Mr> mr(new Mr(pd));
  TRY(mr->create_key({address,
                      buffer.size(),
                      {KeyDirectory::Backing::kHost, address},
                      PageRun::covering(buffer.iova(), buffer.size(), log_page)},
                     access));
  return mr;
}

Result<std::unique_ptr<Mr>> Mr::create(Pd& pd, DeviceMemory& memory, u64 offset, u64 length,
                                       u32 access) {
  TRY(check_access(access));
  if ((access & IBV_ACCESS_ZERO_BASED) == 0 ||
      (access & (IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND)) != 0) {
    return fail(EINVAL,
                "device memory needs IBV_ACCESS_ZERO_BASED, and takes no windows or paging");
  }
  const Result<u64> bar_offset = memory.locate(offset, length);
  if (!bar_offset) return fail(EINVAL, "{}", bar_offset.error().message);
  std::unique_ptr<Mr> mr(new Mr(pd));
  mr->device_memory_ = Use(&memory);
  TRY(mr->create_key({0, length, {KeyDirectory::Backing::kDevice, *bar_offset}, {}}, access));
  pd.context().host().annotate({ObjectKind::kKey, mr->object_.number()}, "device memory");
  return mr;
}

Result<> Mr::create_key(const Extent& extent, u32 access) {
  Context& context = pd_->context();
  const bool on_device = extent.place.backing == KeyDirectory::Backing::kDevice;
  const u64 octwords = (extent.pages.count + 1) / 2;
  hw::Command<CreateMkeyIn> command(octwords * 16);
  const Bytes mkc = command.section<CreateMkeyIn::MemoryKeyMkeyEntry>();
  Mkc::Lw::set(mkc, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  Mkc::Rr::set(mkc, (access & IBV_ACCESS_REMOTE_READ) != 0);
  Mkc::Rw::set(mkc, (access & IBV_ACCESS_REMOTE_WRITE) != 0);
  Mkc::A::set(mkc, (access & IBV_ACCESS_REMOTE_ATOMIC) != 0);
  if ((access & IBV_ACCESS_RELAXED_ORDERING) != 0) {
    Mkc::RelaxedOrderingWrite::set(mkc, context.capabilities().relaxed_writes);
    Mkc::RelaxedOrderingRead::set(mkc, context.capabilities().relaxed_reads);
  }
  Mkc::StartAddr::set(mkc, on_device ? extent.place.address : extent.start);
  Mkc::Len::set(mkc, extent.length);
  if (!on_device) {
    Mkc::UmrEn::set(mkc, true);
    Mkc::LogPageSize::set(mkc, extent.pages.log_bytes);
    Mkc::TranslationsOctwordSize::set(mkc, octwords);
    command.set<CreateMkeyIn::TranslationsOctwordActualSize>(octwords);
    extent.pages.write(command.tail());
  }
  key_ = TRY(run_create_key(*pd_.get(), command,
                            on_device ? hw::AccessMode::kMemic : hw::AccessMode::kMtt, object_));
  access_ = access;
  start_ = extent.start;
  length_ = extent.length;
  context.keys().add(key_, extent.start, 0, extent.place);
  publish();
  return {};
}

// Tells polls and advice what the key allows now.
void Mr::publish() {
  Context& context = pd_->context();
  if (followed_) {
    context.paged_regions().set(
        key_, {pd_->number(), start_, followed_.addresses(), (access_ & kWrites) != 0});
  } else {
    context.keys().set_length(key_, (access_ & IBV_ACCESS_LOCAL_WRITE) != 0 ? length_ : 0);
  }
}

Result<bool> Mr::change(Pd& pd, u32 access) {
  TRY(check_access(access));
  Context& context = pd.context();
  const u32 changed = access ^ access_;
  const bool change_atomic = (changed & IBV_ACCESS_REMOTE_ATOMIC) != 0;
  if (followed_ && (changed & IBV_ACCESS_ON_DEMAND) != 0)
    return fail(EOPNOTSUPP, "a region loses IBV_ACCESS_ON_DEMAND only with a new range");
  // Pinned memory may be mapped read-only.
  if ((!followed_ && (access & kWrites) != 0 && (access_ & kWrites) == 0) ||
      (changed & (IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_ON_DEMAND)) != 0 ||
      (change_atomic && !context.capabilities().edits_atomic_right)) {
    return false;
  }
  TRY(edit_key(context, key_, pd.number(), access, change_atomic));
  pd_ = Use(&pd);
  access_ = access;
  publish();
  return true;
}

Result<> Mr::destroy() {
  if (!object_) return {};
  // First, because another thread may be given the key's index the moment that it is free.
  pd_->context().keys().set_length(key_, 0);
  if (followed_) pd_->context().paged_regions().remove(key_);
  Result<> destroyed = object_.destroy();
  if (!destroyed) publish();
  return destroyed;
}

Result<std::unique_ptr<Mw>> Mw::create(Pd& pd, ibv_mw_type type) {
  if (pd.context().limits().max_mw == 0) return fail(EOPNOTSUPP, "the device has no windows");
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
    return fail(EINVAL, "a window's type is 1 or 2, not {}", static_cast<int>(type));
  }
  hw::Command<CreateMkeyIn> command;
  const Bytes mkc = command.section<CreateMkeyIn::MemoryKeyMkeyEntry>();
  Mkc::Free::set(mkc, true);
  Mkc::UmrEn::set(mkc, true);
  Mkc::EnRinval::set(mkc, type == IBV_MW_TYPE_2);
  Mkc::TranslationsOctwordSize::set(mkc, 4);  // the block of entries that a bind writes
  std::unique_ptr<Mw> window(new Mw(pd));
  window->key_ = TRY(run_create_key(pd, command, hw::AccessMode::kKlm, window->object_));
  return window;
}

}  // namespace uhca::verbs
