// Shared receive queues, plain and XRC.
#include "provider/ops/handles.h"

namespace uhca::provider {
namespace {

verbs::ObjectId id_of(const SrqHandle& srq) {
  return {verbs::ObjectKind::kSrq, raw(srq.object->number())};
}

Result<ibv_srq*> make_srq(Session& session, ibv_srq_init_attr_ex& attr) {
  constexpr u32 kXrcParts = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  TRY(check_mask("comp_mask", attr.comp_mask,
                 IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | kXrcParts));
  const ibv_srq_type type =
      attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr.srq_type : IBV_SRQT_BASIC;
  if (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC) {
    return fail(EOPNOTSUPP, "tag matching is not supported");
  }
  if ((attr.comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr.pd == nullptr) {
    return fail(EINVAL, "it needs a protection domain");
  }

  auto srq = std::make_unique<SrqHandle>();
  srq->domain = verbs::Use(TRY(checked(session, attr.pd)));
  verbs::SrqOptions options{.pd = &srq->domain->pd(),
                            .max_wr = attr.attr.max_wr,
                            .max_sge = attr.attr.max_sge,
                            .policy = srq->domain->policy()};
  if (type == IBV_SRQT_XRC) {
    if ((attr.comp_mask & kXrcParts) != kXrcParts || attr.xrcd == nullptr || attr.cq == nullptr) {
      return fail(EINVAL, "an XRC SRQ needs an XRC domain and a CQ");
    }
    options.xrcd = TRY(object_of(session, attr.xrcd));
    options.cq = TRY(object_of(session, attr.cq));
  }
  srq->object = TRY(verbs::Srq::create(session.context(), options));
  srq->context = session.handle();
  srq->srq_context = attr.srq_context;
  srq->pd = attr.pd;
  srq->handle = srq->issue(raw(srq->object->number()));
  pthread_mutex_init(&srq->mutex, nullptr);
  pthread_cond_init(&srq->cond, nullptr);
  TRY(session.subscribe(id_of(*srq), static_cast<ibv_srq*>(srq.get())));
  attr.attr.max_wr = srq->object->datapath().depth();
  attr.attr.max_sge = srq->object->datapath().max_sge();
  return session.keep(std::move(srq));
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* attr) {
  return run_verb(context, "create_srq",
                  [&](Session& session) { return make_srq(session, *attr); });
}

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* attr) {
  ibv_srq_init_attr_ex extended{.srq_context = attr->srq_context,
                                .attr = attr->attr,
                                .comp_mask = IBV_SRQ_INIT_ATTR_PD,
                                .pd = pd};
  ibv_srq* srq = create_srq_ex(pd->context, &extended);
  attr->attr = extended.attr;
  return srq;
}

int destroy_srq(ibv_srq* srq) {
  return run_verb(srq->context, "destroy_srq", srq->handle, [&](Session& session) -> Result<> {
    SrqHandle& handle = *TRY(checked(session, srq));
    if (StrictContext* strict = session.strict(); strict != nullptr && handle.object->users == 0)
      strict->inspector().remove_srq(handle.object->number());
    return session.retire(handle, id_of(handle), {srq->mutex, srq->cond, srq->events_completed});
  });
}

int modify_srq(ibv_srq* srq, ibv_srq_attr* attr, int mask) {
  return run_on(srq, "modify_srq", [&](verbs::Srq& object) -> Result<> {
    if (mask & ~IBV_SRQ_LIMIT) return fail(EINVAL, "a ConnectX changes only an SRQ's limit");
    return mask != 0 ? object.arm(attr->srq_limit) : Result<>();
  });
}

int query_srq(ibv_srq* srq, ibv_srq_attr* attr) {
  return run_on(srq, "query_srq", [&](verbs::Srq& object) -> Result<> {
    *attr = TRY(object.query());
    return {};
  });
}

int get_srq_num(ibv_srq* srq, u32* number) noexcept {
  *number = raw(ours(srq).object->number());
  return 0;
}

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  return ours(srq).object->post(wr, bad_wr);
}

}  // namespace

abi::Ops srq_ops() {
  return {{"create_srq", create_srq},      {"create_srq_ex", create_srq_ex},
          {"destroy_srq", destroy_srq},    {"modify_srq", modify_srq},
          {"query_srq", query_srq},        {"get_srq_num", get_srq_num},
          {"post_srq_recv", post_srq_recv}};
}

}  // namespace uhca::provider
