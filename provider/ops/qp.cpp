// Queue pairs and multicast.
#include "provider/ops/handles.h"

namespace uhca::provider {
namespace {

using verbs::QpType;

constexpr u64 kWindowOps = IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV;

Result<QpType> type_of(ibv_qp_type type, const DirectQpOptions& direct) {
  if (direct.dynamic_type && type != IBV_QPT_DRIVER)
    return fail(EINVAL, "a DC QP has the type IBV_QPT_DRIVER");
  switch (type) {
    case IBV_QPT_RC:
      return QpType::kRc;
    case IBV_QPT_UC:
      return QpType::kUc;
    case IBV_QPT_UD:
      return QpType::kUd;
    case IBV_QPT_XRC_SEND:
      return QpType::kXrcSend;
    case IBV_QPT_XRC_RECV:
      return QpType::kXrcReceive;
    case IBV_QPT_RAW_PACKET:
      return QpType::kRawPacket;
    case IBV_QPT_DRIVER:
      if (direct.dynamic_type) return *direct.dynamic_type;
      return fail(EINVAL, "IBV_QPT_DRIVER needs mlx5dv_create_qp, and MLX5DV_QP_INIT_ATTR_MASK_DC");
  }
  return fail(EINVAL, "QP type {} is unknown", static_cast<int>(type));
}

u64 send_ops_of(QpType type) {
  constexpr u64 kSends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr u64 kConnected = kSends | IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE |
                             IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | kWindowOps;
  if (type == QpType::kRawPacket) return IBV_QP_EX_WITH_SEND;
  if (type == QpType::kUd) return kSends;
  if (type == QpType::kUc) return kConnected;
  constexpr u64 kReliable = kConnected | IBV_QP_EX_WITH_RDMA_READ |
                            IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  return type == QpType::kDci ? kReliable & ~kWindowOps : kReliable;
}

Result<verbs::QpOptions> options_of(Session& session, const ibv_qp_init_attr_ex& attr,
                                    const DirectQpOptions& direct, PdHandle* pd) {
  verbs::QpOptions options{.type = TRY(type_of(attr.qp_type, direct)),
                           .capacity = attr.cap,
                           .signal_all = attr.sq_sig_all != 0,
                           .scatter_to_cqe = direct.scatter_to_cqe,
                           .raw_wqes = direct.raw_wqes,
                           .access_key = direct.access_key};
  if (pd != nullptr) {
    options.pd = &pd->pd();
    options.policy = pd->policy();
  }
  if (options.type == QpType::kXrcReceive) {
    if (attr.comp_mask & IBV_QP_INIT_ATTR_XRCD) options.xrcd = TRY(object_of(session, attr.xrcd));
    return options;
  }
  options.send_cq = TRY(object_of(session, attr.send_cq));
  if (options.type != QpType::kXrcSend) {
    options.receive_cq = TRY(object_of(session, attr.recv_cq));
    options.srq = TRY(object_of(session, attr.srq));
  }
  if (attr.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) {
    TRY(check_mask("create_flags", attr.create_flags, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB));
    options.block_own_multicast = attr.create_flags != 0;
  }
  if (attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) {
    TRY(check_mask("send_ops_flags", attr.send_ops_flags, send_ops_of(options.type)));
    options.windows = (attr.send_ops_flags & kWindowOps) != 0;
  }
  return options;
}

Result<ibv_qp*> publish(Session& session, std::unique_ptr<QpHandle> qp, ibv_qp_type type,
                        void* qp_context) {
  ibv_qp& base = qp->qp_base;
  base.context = session.handle();
  base.qp_context = qp_context;
  base.qp_type = type;
  base.qp_num = base.handle = qp->issue(raw(qp->object->number()));
  pthread_mutex_init(&base.mutex, nullptr);
  pthread_cond_init(&base.cond, nullptr);
  // A DC target has no events, and no number before RTR.
  if (qp->object->type() != QpType::kDct) TRY(session.subscribe(qp->object->id(), &base));
  return &session.keep(std::move(qp))->qp_base;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attr) {
  return run_verb(context, "create_qp",
                  [&](Session& session) { return make_qp(session, *attr, {}); });
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp_init_attr_ex extended{attr->qp_context, attr->send_cq,       attr->recv_cq,
                               attr->srq,        attr->cap,           attr->qp_type,
                               attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  ibv_qp* qp = create_qp_ex(pd->context, &extended);
  attr->cap = extended.cap;
  return qp;
}

ibv_qp* open_qp(ibv_context* context, ibv_qp_open_attr* attr) {
  return run_verb(context, "open_qp", attr->qp_num, [&](Session& session) -> Result<ibv_qp*> {
    constexpr u32 kNeeded = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    TRY(check_mask("comp_mask", attr->comp_mask, kNeeded | IBV_QP_OPEN_ATTR_CONTEXT));
    if ((attr->comp_mask & kNeeded) != kNeeded || attr->xrcd == nullptr ||
        attr->qp_type != IBV_QPT_XRC_RECV) {
      return fail(EINVAL, "it needs a QP number, an XRC domain and the type IBV_QPT_XRC_RECV");
    }
    verbs::Xrcd& xrcd = *TRY(object_of(session, attr->xrcd));
    auto qp = std::make_unique<QpHandle>();
    qp->object = TRY(verbs::Qp::open(session.context(), xrcd, QpNumber{attr->qp_num}));
    qp->qp_base.state = IBV_QPS_UNKNOWN;
    return publish(session, std::move(qp), attr->qp_type,
                   attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : nullptr);
  });
}

int destroy_qp(ibv_qp* qp) {
  return run_on(qp, "destroy_qp", [&](verbs::Qp& object) {
    Session& session = Session::of(qp->context);
    if (StrictContext* strict = session.strict(); strict != nullptr && !object.is_attached())
      strict->inspector().remove_qp(object.number());
    return session.retire(ours(qp), object.id(), {qp->mutex, qp->cond, qp->events_completed});
  });
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  return run_on(qp, "modify_qp", [&](verbs::Qp& object) -> Result<> {
    const Session& session = Session::of(qp->context);
    ibv_qp_attr wanted = *attr;
    if ((mask & IBV_QP_AV) != 0) wanted.ah_attr = TRY(session.address_for(attr->ah_attr));
    const StrictContext* strict = session.strict();
    if (strict == nullptr) {
      TRY(object.modify(wanted, mask));
      if (object.type() == QpType::kDct)
        qp->qp_num = qp->handle = ours(qp).issue(raw(object.number()));
      return {};
    }
    const ibv_qp_state state = (mask & IBV_QP_STATE) != 0 ? attr->qp_state : IBV_QPS_UNKNOWN;
    strict->inspector().changing_qp(object.number(),
                                    state == IBV_QPS_RESET || state == IBV_QPS_ERR);
    TRY(object.modify(wanted, mask));
    if (state == IBV_QPS_RESET) strict->inspector().reset_qp(object.number());
    return {};
  });
}

int query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*mask*/, ibv_qp_init_attr* init_attr) {
  return run_on(qp, "query_qp", [&](verbs::Qp& object) -> Result<> {
    *attr = TRY(object.query());
    *init_attr = {qp->qp_context, qp->send_cq, qp->recv_cq,         qp->srq,
                  attr->cap,      qp->qp_type, object.signals_all()};
    return {};
  });
}

int attach_mcast(ibv_qp* qp, const ibv_gid* group, u16 lid) {
  return run_on(qp, "attach_mcast",
                [&](verbs::Qp& object) { return object.attach(*group, Lid{lid}); });
}

int detach_mcast(ibv_qp* qp, const ibv_gid* group, u16 lid) {
  return run_on(qp, "detach_mcast",
                [&](verbs::Qp& object) { return object.detach(*group, Lid{lid}); });
}

int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) noexcept {
  return ours(qp).object->post_send(wr, bad_wr);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) noexcept {
  return ours(qp).object->post_receive(wr, bad_wr);
}

}  // namespace

Result<ibv_qp*> make_qp(Session& session, ibv_qp_init_attr_ex& attr,
                        const DirectQpOptions& direct) {
  TRY(check_mask("comp_mask", attr.comp_mask,
                 IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                     IBV_QP_INIT_ATTR_SEND_OPS_FLAGS));
  auto qp = std::make_unique<QpHandle>();
  if ((attr.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && attr.qp_type != IBV_QPT_XRC_RECV) {
    qp->domain = verbs::Use(TRY(checked(session, attr.pd)));
  }
  verbs::QpOptions options = TRY(options_of(session, attr, direct, qp->domain.get()));
  // UCX finds the ring by mlx5dv_init_obj, and asserts that it is no larger than its CQ.
  options.spare_receives = !session.has_used_direct_verbs;
  qp->object = TRY(verbs::Qp::create(session.context(), options));
  qp->qp_base.pd = qp->domain.get();
  qp->qp_base.send_cq = options.send_cq != nullptr ? attr.send_cq : nullptr;
  qp->qp_base.recv_cq = options.receive_cq != nullptr ? attr.recv_cq : nullptr;
  qp->qp_base.srq = options.srq != nullptr ? attr.srq : nullptr;
  if ((attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 || direct.raw_wqes) {
    install_work_requests(*qp, direct.raw_wqes);
    if (session.strict() != nullptr) inspect_work_requests(*qp);
    session.layout().mark_extended(*qp);
  }
  attr.cap = qp->object->capacity();
  ibv_qp* made = TRY(publish(session, std::move(qp), attr.qp_type, attr.qp_context));
  if (StrictContext* strict = session.strict()) {
    strict->inspector().add_qp(QpNumber{made->qp_num}, attr.cap.max_send_wr,
                               made->send_cq != made->recv_cq && made->send_cq->channel != nullptr);
  }
  return made;
}

abi::Ops qp_ops() {
  return {{"create_qp", create_qp},       {"create_qp_ex", create_qp_ex}, {"open_qp", open_qp},
          {"destroy_qp", destroy_qp},     {"modify_qp", modify_qp},       {"query_qp", query_qp},
          {"attach_mcast", attach_mcast}, {"detach_mcast", detach_mcast}, {"post_send", post_send},
          {"post_recv", post_recv}};
}

}  // namespace uhca::provider
