// UMEMs and UARs: the memory of the queues that DEVX makes, and their doorbells.
#include "provider/direct/umem.h"

#include "hw/layout/cq.h"
#include "hw/layout/hca.h"
#include "hw/layout/qp.h"
#include "hw/layout/srq.h"

namespace uhca::provider {
namespace {

// The kernel's header lacks these fields. They count from the start of the command.
template <unsigned kRingOffset, unsigned kRingId, unsigned kRecordId>
struct UmemFields {
  using RingOffset = Field<kRingOffset, 64>;
  using RingId = Field<kRingId, 32>;
  using RecordId = Field<kRecordId, 32>;
};
using CqUmems = UmemFields<0x280, 0x2c0, 0xa0>;
using QpUmems = UmemFields<0x800, 0x840, 0x7e0>;
using RmpUmems = UmemFields<0x400, 0x3e0, 0x3c0>;

struct UmemTable {
  std::mutex mutex;
  std::map<u32, UmemHandle*> by_id;
  u32 last_id = 0;
};

// This is never destroyed, because a static object may still close its device at exit.
UmemTable& umems() {
  static auto& table = *new UmemTable;
  return table;
}

struct UarHandle final : mlx5dv_devx_uar, DevxHandle {
  explicit UarHandle(ibv_context* context)
      : mlx5dv_devx_uar{},
        DevxHandle(Rank::kResource, context, static_cast<mlx5dv_devx_uar*>(this)) {}

  verbs::FirmwareObject object;
};

mlx5dv_devx_umem* umem_reg(ibv_context* context, void* address, size_t size, u32 access) {
  return run_direct(context, "umem_reg", [&](Session& session) -> Result<mlx5dv_devx_umem*> {
    constexpr u32 kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    TRY(check_mask("access", access,
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | kRemoteChanges |
                       IBV_ACCESS_OPTIONAL_RANGE));
    auto umem = std::make_unique<UmemHandle>(context);
    umem->start = static_cast<u8*>(address);
    umem->size = size;
    umem->writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
    if (size == 0) return fail(EINVAL, "the size is zero");
    if ((access & kRemoteChanges) != 0 && !umem->writable)
      return fail(EINVAL, "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
    umem->mapping = TRY(verbs::Mapping::create(
        session.host().bus(),
        {.address = address, .length = size, .writable = umem->writable, .for_peers = true}));
    {
      const std::lock_guard lock(umems().mutex);
      do {
        umem->umem_id = ++umems().last_id;
      } while (umem->umem_id == 0 || !umems().by_id.emplace(umem->umem_id, umem.get()).second);
    }
    return session.keep(std::move(umem));
  });
}

int umem_dereg(mlx5dv_devx_umem* umem) {
  auto& handle = static_cast<UmemHandle&>(*umem);
  return run_verb(handle.context(), "dereg_umem", umem->umem_id, [&](Session& session) -> Result<> {
    TRY(handle.check_unused("queues"));
    session.drop(handle);
    return {};
  });
}

// The page is not write-combined, whichever kind is asked for. A BlueFlame copy to it is then only
// a doorbell.
mlx5dv_devx_uar* alloc_uar(ibv_context* context, u32 flags) {
  return run_direct(context, "alloc_uar", [&](Session& session) -> Result<mlx5dv_devx_uar*> {
    constexpr u32 kDedicated = 1U << 31;  // Older headers have no name for it.
    if (flags != MLX5DV_UAR_ALLOC_TYPE_BF && flags != MLX5DV_UAR_ALLOC_TYPE_NC &&
        flags != kDedicated)
      return fail(EOPNOTSUPP, "there is no UAR of type {:#x}", flags);
    auto uar = std::make_unique<UarHandle>(context);
    uar->object = TRY(verbs::FirmwareObject::create<hw::DeallocUarIn>(
        session.host(), hw::Command<hw::AllocUarIn>()));
    uar->page_id = uar->object.number();
    u8* page = TRY(session.host().bus().map_uar(uar->page_id)).page_for_program();
    uar->base_addr = page;
    uar->reg_addr = page + hw::kUarSendDoorbell;
    return session.keep(std::move(uar));
  });
}

void free_uar(mlx5dv_devx_uar* uar) {
  auto& handle = static_cast<UarHandle&>(*uar);
  run_verb(handle.context(), "free_uar", uar->page_id, [&](Session& session) -> Result<> {
    TRY(handle.object.destroy());
    session.drop(handle);
    return {};
  });
}

// Rewrites one command. `Umems` has its fields, and `queue` is its context.
template <class Umems>
class Resolver {
 public:
  Resolver(ibv_context* context, std::vector<u8>& command, size_t fixed_bytes)
      : context_(context), command_(command), fixed_bytes_(fixed_bytes) {}

  template <class Address>
  Result<> place_record(Bytes queue) {
    constexpr u64 kRecordBytes = 8;
    const u64 offset = Address::get(queue);
    Address::set(queue, TRY(locate<typename Umems::RecordId>("the doorbell record", uses.of_record,
                                                             offset, kRecordBytes)));
    return {};
  }

  // This comes last, since it moves the command's bytes.
  template <class LogPageSize, class PageOffset>
  Result<> place_ring(Bytes queue, u64 bytes) {
    constexpr u64 kOffsetUnit = kPageSize / 64;
    const Iova start = TRY(locate<typename Umems::RingId>("the ring", uses.of_ring,
                                                          Umems::RingOffset::get(command_), bytes));
    const u64 offset = raw(start) % kPageSize;
    if (offset % kOffsetUnit != 0 || offset / kOffsetUnit > PageOffset::kMax)
      return fail(EINVAL, "the ring cannot start at byte {} of a page", offset);
    Umems::RingOffset::set(command_, 0);
    LogPageSize::set(queue, 0);
    PageOffset::set(queue, offset / kOffsetUnit);
    const auto pages = bytes != 0 ? hw::PageRun::covering(start, bytes, 12) : hw::PageRun{};
    command_.resize(fixed_bytes_ + pages.list_bytes());
    pages.write(Bytes(command_).subspan(fixed_bytes_));
    return {};
  }

  UmemUses uses;

 private:
  template <class Id>
  Result<Iova> locate(std::string_view what, verbs::Use<UmemHandle>& use, u64 offset, u64 bytes) {
    const u32 id = Id::get(command_);
    Id::set(command_, 0);
    const std::lock_guard lock(umems().mutex);
    const auto found = umems().by_id.find(id);
    if (found == umems().by_id.end() || found->second->context() != context_)
      return fail(EINVAL, "{} is in UMEM {:#x}, which this context does not have", what, id);
    const UmemHandle& umem = *found->second;
    if (offset > umem.size || bytes > umem.size - offset) {
      return fail(EINVAL, "{}, of {} bytes at {}, overruns the {} bytes of UMEM {:#x}", what, bytes,
                  offset, umem.size, id);
    }
    use = verbs::Use(found->second);
    return umem.mapping.iova() + offset;
  }

  ibv_context* context_;
  std::vector<u8>& command_;
  size_t fixed_bytes_;
};

Result<UmemUses> resolve_cq(ibv_context* context, std::vector<u8>& command) {
  using hw::Cqc;
  Resolver<CqUmems> resolver(context, command, hw::CreateCqIn::kBytes);
  const Bytes cqc = hw::CreateCqIn::CqContext::of(command);
  TRY(resolver.place_record<Cqc::DbrAddr>(cqc));
  TRY(resolver.place_ring<Cqc::LogPageSize, Cqc::PageOffset>(
      cqc, u64{64} << (Cqc::CqeSz::get(cqc) + Cqc::LogCqSize::get(cqc))));
  if (!resolver.uses.of_ring->writable)
    return fail(EINVAL, "the CQ's ring is in a UMEM that lacks IBV_ACCESS_LOCAL_WRITE");
  return std::move(resolver.uses);
}

Result<UmemUses> resolve_qp(ibv_context* context, std::vector<u8>& command) {
  using hw::Qpc;
  Resolver<QpUmems> resolver(context, command, hw::CreateQpIn::kBytes);
  const Bytes qpc = hw::CreateQpIn::Qpc::of(command);
  // Firmware would let such a QP reach any IOVA, or take a port's management packets.
  if (Qpc::Rlky::get(qpc) != 0 || Qpc::Fre::get(qpc) != 0 ||
      Qpc::St::get(qpc) > raw(hw::ServiceType::kDci)) {
    return fail(EPERM, "a QP of this service, or with rlky or fre, is for the driver alone");
  }
  if (Qpc::St::get(qpc) == raw(hw::ServiceType::kXrc))
    return fail(EOPNOTSUPP, "DEVX has no XRC domains, so it makes no XRC QP");
  u64 bytes = Qpc::NoSq::get(qpc) == 0 ? u64{64} << Qpc::LogSqSize::get(qpc) : 0;
  if (Qpc::RqType::get(qpc) == raw(hw::RqType::kRegular))
    bytes += u64{16} << (Qpc::LogRqSize::get(qpc) + Qpc::LogRqStride::get(qpc));
  const u64 counter = Qpc::DbrAddr::get(qpc) + sizeof(u32) * MLX5_SND_DBR;
  TRY(resolver.place_record<Qpc::DbrAddr>(qpc));
  if (Qpc::NoSq::get(qpc) == 0)
    resolver.uses.send_counter = resolver.uses.of_record->start + counter;
  TRY(resolver.place_ring<Qpc::LogPageSize, Qpc::PageOffset>(qpc, bytes));
  return std::move(resolver.uses);
}

Result<UmemUses> resolve_rmp(ibv_context* context, std::vector<u8>& command) {
  using hw::Wq;
  Resolver<RmpUmems> resolver(context, command, hw::CreateRmpIn::kBytes);
  const Bytes wq = hw::Rmpc::Wq::of(hw::CreateRmpIn::Ctx::of(command));
  TRY(resolver.place_record<Wq::DbrAddr>(wq));
  TRY(resolver.place_ring<Wq::LogWqPgSz, Wq::PageOffset>(
      wq, u64{1} << (Wq::LogWqSz::get(wq) + Wq::LogWqStride::get(wq))));
  return std::move(resolver.uses);
}

}  // namespace

UmemHandle::~UmemHandle() {
  const std::lock_guard lock(umems().mutex);
  umems().by_id.erase(umem_id);
}

Result<UmemUses> resolve_umems(ibv_context* context, std::vector<u8>& command) {
  switch (hw::opcode_of(command)) {
    case hw::Opcode::kCreateCq:
      return resolve_cq(context, command);
    case hw::Opcode::kCreateQp:
      return resolve_qp(context, command);
    case hw::Opcode::kCreateRmp:
      return resolve_rmp(context, command);
    default:
      return UmemUses{};
  }
}

void add_memory_calls(ipc::DirectVerbs& verbs) {
  verbs.devx_umem_reg = umem_reg;
  verbs.devx_umem_dereg = umem_dereg;
  verbs.devx_alloc_uar = alloc_uar;
  verbs.devx_free_uar = free_uar;
}

}  // namespace uhca::provider
