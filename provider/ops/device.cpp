// Queries, domains and address handles.
#include <rdma/ib_user_ioctl_verbs.h>

#include <cstring>

#include "provider/ops/handles.h"
#include "verbs/address.h"

namespace uhca::provider {
namespace {

struct AhHandle final : Handle, verbs::AddressHandle {
  explicit AhHandle(const verbs::AddressHandle& address)
      : Handle(Rank::kResource), verbs::AddressHandle(address) {}

  verbs::Use<PdHandle> domain;
};

// Allocators that are written for ConnectX cards expect the mlx5 provider's numbers.
u64 resource_type(verbs::RingKind kind) { return u64{RDMA_DRIVER_MLX5} << 32 | raw(kind); }

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attr, size_t size) {
  return run_verb(context, "query_device", [&](Session& session) -> Result<> {
    if (input != nullptr && input->comp_mask != 0) return fail(EINVAL, "comp_mask must be zero");
    if (size < sizeof(ibv_device_attr)) return fail(EINVAL, "the structure is too small");
    std::memset(attr, 0, size);
    std::memcpy(attr, &session.context().capabilities().device, std::min(size, sizeof *attr));
    return {};
  });
}

int query_port(ibv_context* context, u8 port, ibv_port_attr* attr) {
  return run_verb(context, "query_port", [&](Session& session) -> Result<> {
    TRY(session.context().check_port(port));
    *attr = TRY(session.host().query_port(port));
    return {};
  });
}

int query_rt_values(ibv_context* context, ibv_values_ex* values) {
  return run_verb(context, "query_rt_values", [&](Session& session) -> Result<> {
    if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) return fail(EINVAL, "comp_mask is unknown");
    // The raw clock is in the ticks of completion timestamps, and all in one field.
    if (values->comp_mask != 0)
      values->raw_clock = {0, static_cast<long>(session.context().read_clock())};
    return {};
  });
}

ibv_pd* alloc_pd(ibv_context* context) {
  return run_verb(context, "alloc_pd", [&](Session& session) -> Result<ibv_pd*> {
    auto pd = std::make_unique<PdHandle>(Handle::Rank::kDomain);
    pd->object = TRY(verbs::Pd::create(session.context()));
    pd->context = context;
    pd->handle = pd->issue(pd->object->number());
    return session.keep(std::move(pd));
  });
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attr) {
  return run_verb(context, "alloc_parent_domain", [&](Session& session) -> Result<ibv_pd*> {
    if (attr->pd == nullptr) return fail(EINVAL, "it needs a protection domain");
    TRY(check_mask(
        "comp_mask", attr->comp_mask,
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT));
    auto parent = std::make_unique<PdHandle>(Handle::Rank::kParentDomain);
    parent->base = verbs::Use(TRY(checked(session, attr->pd)));
    if (!parent->base->object) return fail(EINVAL, "parent domains do not nest");
    parent->thread_domain = verbs::Use(static_cast<TdHandle*>(attr->td));
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
      if (!attr->alloc || !attr->free) return fail(EINVAL, "it needs both alloc and free");
      parent->callbacks.alloc = attr->alloc;
      parent->callbacks.free = attr->free;
    }
    if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) {
      parent->callbacks.pd_context = attr->pd_context;
    }
    parent->context = context;
    parent->handle = parent->issue(attr->pd->handle);
    return session.keep(std::move(parent));
  });
}

int dealloc_pd(ibv_pd* pd) {
  return run_verb(pd->context, "dealloc_pd", pd->handle, [&](Session& session) -> Result<> {
    PdHandle& handle = *TRY(checked(session, pd));
    TRY(handle.check_unused("MRs, windows, queues, address handles or parent domains"));
    if (handle.object) TRY(handle.object->destroy());
    session.drop(handle);
    return {};
  });
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* attr) {
  return run_verb(context, "alloc_td", [&](Session& session) -> Result<ibv_td*> {
    if (attr->comp_mask != 0) return fail(EINVAL, "comp_mask must be zero");
    auto td = std::make_unique<TdHandle>();
    td->context = context;
    return session.keep(std::move(td));
  });
}

int dealloc_td(ibv_td* td) {
  return run_verb(td->context, "dealloc_td", [&](Session& session) -> Result<> {
    auto& handle = static_cast<TdHandle&>(*td);
    TRY(handle.check_unused("parent domains"));
    session.drop(handle);
    return {};
  });
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* attr) {
  return run_verb(context, "open_xrcd", [&](Session& session) -> Result<ibv_xrcd*> {
    constexpr u32 kBoth = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
    TRY(check_mask("comp_mask", attr->comp_mask, kBoth));
    if (attr->comp_mask != kBoth) return fail(EINVAL, "comp_mask must name both fd and oflags");
    auto xrcd = std::make_unique<XrcdHandle>();
    xrcd->object = TRY(verbs::Xrcd::open(session.context(), {attr->fd, attr->oflags}));
    xrcd->context = context;
    return session.keep(std::move(xrcd));
  });
}

int close_xrcd(ibv_xrcd* xrcd) {
  return run_verb(xrcd->context, "close_xrcd", [&](Session& session) -> Result<> {
    TRY(ours(xrcd).object->destroy());
    session.drop(ours(xrcd));
    return {};
  });
}

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return run_verb(pd->context, "create_ah", [&](Session& session) -> Result<ibv_ah*> {
    const ibv_ah_attr address = TRY(session.address_for(*attr));
    auto ah =
        std::make_unique<AhHandle>(TRY(verbs::make_address_handle(session.context(), address)));
    ah->domain = verbs::Use(TRY(checked(session, pd)));
    return session.keep(std::move(ah));
  });
}

int destroy_ah(ibv_ah* ah) {
  return run_verb(ah->context, "destroy_ah", [&](Session& session) -> Result<> {
    auto& handle = static_cast<AhHandle&>(*ah);
    TRY(handle.check(ah->handle));
    session.drop(handle);
    return {};
  });
}

}  // namespace

Result<void*> PdHandle::allocate(size_t bytes, verbs::RingKind kind) {
  void* memory = callbacks.alloc(this, callbacks.pd_context, bytes, kPageSize, resource_type(kind));
  if (memory == nullptr)
    return fail(ENOMEM, "the parent domain's allocator refused {} bytes", bytes);
  return memory == IBV_ALLOCATOR_USE_DEFAULT ? nullptr : memory;
}

void PdHandle::free(void* memory, verbs::RingKind kind) {
  callbacks.free(this, callbacks.pd_context, memory, resource_type(kind));
}

abi::Ops device_ops() {
  return {{"query_device_ex", query_device_ex},
          {"query_port", query_port},
          {"query_rt_values", query_rt_values},
          {"alloc_pd", alloc_pd},
          {"alloc_parent_domain", alloc_parent_domain},
          {"dealloc_pd", dealloc_pd},
          {"alloc_td", alloc_td},
          {"dealloc_td", dealloc_td},
          {"open_xrcd", open_xrcd},
          {"close_xrcd", close_xrcd},
          {"create_ah", create_ah},
          {"destroy_ah", destroy_ah}};
}

}  // namespace uhca::provider
