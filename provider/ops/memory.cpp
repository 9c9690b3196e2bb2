// Memory regions, windows and device memory.
#include "provider/ops/handles.h"
#include "verbs/keys/key.h"

namespace uhca::provider {
namespace {

struct MrHandle final : Handle, abi::Mr {
  MrHandle() : Handle(Rank::kKey), abi::Mr{} {}

  void adopt(std::unique_ptr<verbs::Mr> region, PdHandle& in, int rights) {
    object = std::move(region);
    domain = verbs::Use(&in);
    context = in.context;
    pd = &in;
    access = rights;
    lkey = rkey = object->key();
    handle = issue(lkey >> 8);
  }

  verbs::Use<PdHandle> domain;
  std::unique_ptr<verbs::Mr> object;  // none for the null MR
  u64 start = 0;
};

struct MwHandle final : Handle, ibv_mw {
  MwHandle() : Handle(Rank::kKey), ibv_mw{} {}

  verbs::Use<PdHandle> domain;
  std::unique_ptr<verbs::Mw> object;
};

verbs::DeviceMemory& memory_of(ibv_dm* dm) { return *static_cast<DmHandle&>(*dm).object; }

void inspect_deregistration(Session& session, const ibv_mr& mr) {
  if (StrictContext* strict = session.strict())
    strict->inspector().deregistering(mr.lkey, {static_cast<const u8*>(mr.addr), mr.length});
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, size_t length, u64 start, int access) {
  return run_verb(pd->context, "reg_mr", [&](Session& session) -> Result<ibv_mr*> {
    PdHandle& domain = *TRY(checked(session, pd));
    auto mr = std::make_unique<MrHandle>();
    mr->adopt(
        TRY(verbs::Mr::create(domain.pd(), {static_cast<u8*>(address), length}, start, access)),
        domain, access);
    mr->start = start;
    return session.keep(std::move(mr));
  });
}

ibv_mr* reg_mr_ex(ibv_pd* pd, abi::MrInitAttr* attr) {
  using Attr = abi::MrInitAttr;
  if ((attr->comp_mask & ~Attr::kHasIova) != Attr::kHasAddress) {
    Session::of(pd->context).refuse("reg_mr_ex", kNoNumber, {EOPNOTSUPP, "only by address"});
    return nullptr;
  }
  const u64 start =
      attr->comp_mask & Attr::kHasIova ? attr->iova : reinterpret_cast<u64>(attr->address);
  return reg_mr(pd, attr->address, attr->length, start, attr->access);
}

// A new range takes a new key. If that cannot be made, the old one stays as it was.
int rereg_mr(abi::Mr* mr, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  return run_verb(mr->context, "rereg_mr", mr->lkey, [&](Session& session) -> Result<> {
    auto& handle = static_cast<MrHandle&>(*mr);
    TRY(handle.check(mr->handle));
    if ((flags & IBV_REREG_MR_CHANGE_PD) == 0) pd = handle.domain.get();
    if (pd == nullptr) return fail(EINVAL, "the new protection domain is null");
    if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0) access = mr->access;
    PdHandle& domain = *TRY(checked(session, pd));
    inspect_deregistration(session, *mr);
    u64 start = reinterpret_cast<u64>(address);
    if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) == 0) {
      if (TRY(handle.object->change(domain.pd(), access))) {
        handle.adopt(std::move(handle.object), domain, access);
        return {};
      }
      address = mr->addr;
      length = mr->length;
      start = handle.start;
    }
    auto next =
        TRY(verbs::Mr::create(domain.pd(), {static_cast<u8*>(address), length}, start, access));
    TRY(handle.object->destroy());
    handle.adopt(std::move(next), domain, access);
    handle.start = start;
    return {};
  });
}

int advise_mr(ibv_pd* pd, ibv_advise_mr_advice advice, u32 flags, ibv_sge* ranges, u32 count) {
  return run_verb(pd->context, "advise_mr", [&](Session& session) -> Result<> {
    verbs::Context& context = session.context();
    if (!context.bus().can_follow()) return fail(EOPNOTSUPP, "the device does not page on demand");
    const PdHandle& domain = *TRY(checked(session, pd));
    return context.paged_regions().advise(domain.pd().number(), advice, flags, {ranges, count});
  });
}

ibv_mr* alloc_null_mr(ibv_pd* pd) {
  return run_verb(pd->context, "alloc_null_mr", [&](Session& session) -> Result<ibv_mr*> {
    auto mr = std::make_unique<MrHandle>();
    mr->lkey = session.context().capabilities().null_key;
    if (mr->lkey == 0) return fail(EOPNOTSUPP, "the device has no key that discards data");
    mr->domain = verbs::Use(TRY(checked(session, pd)));
    mr->context = pd->context;
    mr->pd = pd;
    mr->length = SIZE_MAX;
    mr->type = abi::Mr::Type::kNull;
    return session.keep(std::move(mr));
  });
}

int dereg_mr(abi::Mr* mr) {
  return run_verb(mr->context, "dereg_mr", mr->lkey, [&](Session& session) -> Result<> {
    auto& handle = static_cast<MrHandle&>(*mr);
    TRY(handle.check(mr->handle));
    if (handle.object) {
      inspect_deregistration(session, *mr);
      TRY(handle.object->destroy());
    }
    session.drop(handle);
    return {};
  });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return run_verb(pd->context, "alloc_mw", [&](Session& session) -> Result<ibv_mw*> {
    auto mw = std::make_unique<MwHandle>();
    mw->domain = verbs::Use(TRY(checked(session, pd)));
    mw->object = TRY(verbs::Mw::create(mw->domain->pd(), type));
    mw->context = pd->context;
    mw->pd = pd;
    mw->type = type;
    mw->rkey = mw->object->first_key();
    mw->handle = mw->issue(mw->rkey >> 8);
    return session.keep(std::move(mw));
  });
}

int dealloc_mw(ibv_mw* mw) {
  return run_verb(mw->context, "dealloc_mw", mw->rkey, [&](Session& session) -> Result<> {
    auto& handle = static_cast<MwHandle&>(*mw);
    TRY(handle.check(mw->handle));
    TRY(handle.object->destroy());
    session.drop(handle);
    return {};
  });
}

int memcpy_to_dm(ibv_dm* dm, u64 offset, const void* from, size_t length) {
  return run_verb(dm->context, "memcpy_to_dm", [&](Session&) {
    return memory_of(dm).write(offset, {static_cast<const u8*>(from), length});
  });
}

int memcpy_from_dm(void* to, ibv_dm* dm, u64 offset, size_t length) {
  return run_verb(dm->context, "memcpy_from_dm", [&](Session&) {
    return memory_of(dm).read(offset, {static_cast<u8*>(to), length});
  });
}

ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* attr) {
  return run_verb(context, "alloc_dm", [&](Session& session) -> Result<ibv_dm*> {
    if (attr->comp_mask != 0) return fail(EINVAL, "comp_mask must be zero");
    auto dm = std::make_unique<DmHandle>();
    dm->object =
        TRY(verbs::DeviceMemory::allocate(session.context(), attr->length, attr->log_align_req));
    dm->context = context;
    dm->memcpy_to_dm = memcpy_to_dm;
    dm->memcpy_from_dm = memcpy_from_dm;
    return session.keep(std::move(dm));
  });
}

int free_dm(ibv_dm* dm) {
  return run_verb(dm->context, "free_dm", [&](Session& session) -> Result<> {
    TRY(memory_of(dm).destroy());
    session.drop(static_cast<DmHandle&>(*dm));
    return {};
  });
}

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, u64 offset, size_t length, unsigned access) {
  return run_verb(pd->context, "reg_dm_mr", [&](Session& session) -> Result<ibv_mr*> {
    PdHandle& domain = *TRY(checked(session, pd));
    if (dm->context != pd->context) return fail(EINVAL, "the memory belongs to another context");
    auto mr = std::make_unique<MrHandle>();
    mr->adopt(TRY(verbs::Mr::create(domain.pd(), memory_of(dm), offset, length, access)), domain,
              access);
    mr->length = length;
    // Not ordinary, so libibverbs refuses to re-register it and leaves fork protection alone.
    mr->type = abi::Mr::Type::kNull;
    return session.keep(std::move(mr));
  });
}

}  // namespace

// For a window of type 1, whose keys the driver chooses.
int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) noexcept {
  verbs::SendQueue& queue = ours(qp).object->send_queue();
  if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) {
    return queue.refuse(EINVAL, "only a window of type 2 can be zero-based");
  }
  ibv_send_wr wr{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  wr.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
  ibv_send_wr* bad_wr = nullptr;
  if (const int error = queue.post(&wr, &bad_wr)) return error;
  mw->rkey = wr.bind_mw.rkey;
  return 0;
}

abi::Ops memory_ops() {
  return {{"reg_mr", reg_mr},         {"reg_mr_ex", reg_mr_ex},
          {"rereg_mr", rereg_mr},     {"alloc_null_mr", alloc_null_mr},
          {"dereg_mr", dereg_mr},     {"alloc_mw", alloc_mw},
          {"dealloc_mw", dealloc_mw}, {"bind_mw", bind_mw},
          {"alloc_dm", alloc_dm},     {"free_dm", free_dm},
          {"reg_dm_mr", reg_dm_mr},   {"advise_mr", advise_mr}};
}

}  // namespace uhca::provider
