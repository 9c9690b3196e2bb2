#include "provider/ops/handles.h"

namespace uhca::provider {
namespace {

verbs::ObjectId id_of(const CqHandle& cq) {
  return {verbs::ObjectKind::kCq, raw(cq.object->number())};
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  return run_verb(context, "create_cq",
                  [&](Session& session) { return make_cq(session, *attr, false); });
}

ibv_cq* create_cq(ibv_context* context, int entries, ibv_comp_channel* channel, int vector) {
  ibv_cq_init_attr_ex attr{.cqe = static_cast<u32>(entries),
                           .channel = channel,
                           .comp_vector = static_cast<u32>(vector)};
  return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

int destroy_cq(ibv_cq* cq) {
  return run_verb(cq->context, "destroy_cq", cq->handle, [&](Session& session) -> Result<> {
    CqHandle& handle = *TRY(checked(session, cq));
    if (handle.seat) handle.seat->leave();
    Result<> retired = session.retire(
        handle, id_of(handle),
        {handle.mutex, handle.cond, handle.async_events_completed, &handle.comp_events_completed,
         handle.seat ? handle.seat->events_taken() : 0});
    if (!retired && handle.seat) handle.seat->join();
    return retired;
  });
}

int resize_cq(ibv_cq* cq, int entries) {
  return run_on(cq, "resize_cq", [&](verbs::Cq& object) -> Result<> {
    TRY(object.resize(entries));
    cq->cqe = object.capacity();
    return {};
  });
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* attr) {
  return run_verb(cq->context, "modify_cq", cq->handle, [&](Session& session) -> Result<> {
    if (attr->attr_mask != IBV_CQ_ATTR_MODERATE) {
      return fail(EINVAL, "attr_mask must be IBV_CQ_ATTR_MODERATE");
    }
    return TRY(object_of(session, cq))->moderate(attr->moderate.cq_count, attr->moderate.cq_period);
  });
}

int poll_cq(ibv_cq* cq, int count, ibv_wc* wc) noexcept { return ours(cq).object->poll(count, wc); }

int req_notify_cq(ibv_cq* cq, int solicited_only) noexcept {
  ours(cq).object->arm(solicited_only != 0);
  return 0;
}

void cq_event(ibv_cq* cq) noexcept {
  if (ours(cq).object) ours(cq).object->note_event();
}

}  // namespace

// libibverbs fills in the context, the channel and the event counts afterwards.
Result<ibv_cq_ex*> make_cq(Session& session, const ibv_cq_init_attr_ex& attr, bool wide) {
  TRY(check_mask("comp_mask", attr.comp_mask,
                 IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD));
  const u32 flags = attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr.flags : 0;
  TRY(check_mask("flags", flags,
                 IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN));
  TRY(check_mask("wc_flags", attr.wc_flags,
                 u64{IBV_WC_STANDARD_FLAGS} | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP));
  const bool timestamps = (attr.wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) != 0;
  if (timestamps && session.context().capabilities().device.completion_timestamp_mask == 0) {
    return fail(EOPNOTSUPP, "the card has no free-running clock to stamp completions with");
  }
  if (attr.comp_vector != 0) {
    return fail(EINVAL, "the only completion vector is 0, not {}",
                static_cast<int>(attr.comp_vector));
  }

  auto cq = std::make_unique<CqHandle>();
  verbs::CqOptions options{.entries = attr.cqe,
                           .ignore_overrun = (flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0,
                           .wide = wide,
                           .timestamps = timestamps};
  if (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) {
    cq->domain = verbs::Use(TRY(checked(session, attr.parent_domain)));
    if (!cq->domain || !cq->domain->base)
      return fail(EINVAL, "parent_domain is not a parent domain");
    options.policy = cq->domain->policy();
  }
  if (flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) options.policy.exclusive = true;
  cq->object = TRY(verbs::Cq::create(session.context(), options));
  cq->handle = cq->issue(raw(cq->object->number()));
  cq->cqe = cq->object->capacity();
  install_polling(*cq);
  if (session.strict() != nullptr) inspect_polling(*cq);
  TRY(session.subscribe(id_of(*cq), static_cast<ibv_cq_ex*>(cq.get()),
                        attr.channel != nullptr ? attr.channel->fd : -1));
  if (attr.channel != nullptr)
    cq->seat.emplace(*attr.channel, *cq->object, static_cast<ibv_cq_ex*>(cq.get()));
  return session.keep(std::move(cq));
}

abi::Ops cq_ops() {
  return {{"create_cq", create_cq},         {"create_cq_ex", create_cq_ex},
          {"destroy_cq", destroy_cq},       {"resize_cq", resize_cq},
          {"modify_cq", modify_cq},         {"poll_cq", poll_cq},
          {"req_notify_cq", req_notify_cq}, {"cq_event", cq_event}};
}

}  // namespace uhca::provider
