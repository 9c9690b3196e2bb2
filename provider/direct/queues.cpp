// The direct verbs' ways to make the ordinary queues, and to find their rings.
#include "provider/direct/direct.h"

namespace uhca::provider {
namespace {

ibv_cq_ex* create_direct_cq(ibv_context* context, ibv_cq_init_attr_ex* attr,
                            mlx5dv_cq_init_attr* direct) {
  return run_direct(context, "mlx5dv_create_cq", [&](Session& session) -> Result<ibv_cq_ex*> {
    const u64 mask = direct != nullptr ? direct->comp_mask : 0;
    constexpr u64 kTaken = MLX5DV_CQ_INIT_ATTR_MASK_FLAGS | MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE;
    if ((mask & ~(kTaken | MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE)) != 0)
      return fail(EINVAL, "comp_mask {:#x} has unknown bits", mask);
    TRY(check_mask("comp_mask", mask, kTaken));
    if ((mask & MLX5DV_CQ_INIT_ATTR_MASK_FLAGS) != 0) TRY(check_mask("flags", direct->flags, 0));
    const u32 size = (mask & MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE) != 0 ? direct->cqe_size : 64;
    if (size != 64 && size != 128) return fail(EINVAL, "cqe_size is 64 or 128, not {}", size);

    ibv_cq_ex* cq = TRY(make_cq(session, *attr, size == 128));
    // This does what libibverbs does for the CQs that are made through it.
    cq->context = context;
    cq->channel = attr->channel;
    cq->cq_context = attr->cq_context;
    pthread_mutex_init(&cq->mutex, nullptr);
    pthread_cond_init(&cq->cond, nullptr);
    if (cq->channel != nullptr) {
      pthread_mutex_lock(&context->mutex);
      ++cq->channel->refcnt;
      pthread_mutex_unlock(&context->mutex);
    }
    return cq;
  });
}

Result<DirectQpOptions> direct_options_of(const mlx5dv_qp_init_attr& attr) {
  DirectQpOptions options;
  TRY(check_mask("comp_mask", attr.comp_mask,
                 MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | MLX5DV_QP_INIT_ATTR_MASK_DC |
                     MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS));
  if ((attr.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) != 0) {
    constexpr u32 kBoth =
        MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE | MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE;
    TRY(check_mask("create_flags", attr.create_flags, kBoth));
    if (attr.create_flags == kBoth)
      return fail(EINVAL, "create_flags both allows and disables scattering to CQEs");
    options.scatter_to_cqe = attr.create_flags != MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE;
  }
  if ((attr.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) != 0) {
    TRY(check_mask("send_ops_flags", attr.send_ops_flags, MLX5DV_QP_EX_WITH_RAW_WQE));
    options.raw_wqes = attr.send_ops_flags != 0;
  }
  if ((attr.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC) == 0) return options;
  const mlx5dv_dc_init_attr& dynamic = attr.dc_init_attr;
  const auto type = std::bit_cast<u32>(dynamic.dc_type);
  if (type != MLX5DV_DCTYPE_DCT && type != MLX5DV_DCTYPE_DCI)
    return fail(EINVAL, "dc_type {} is unknown", type);
  options.dynamic_type = type == MLX5DV_DCTYPE_DCT ? verbs::QpType::kDct : verbs::QpType::kDci;
  if (type == MLX5DV_DCTYPE_DCT) options.access_key = dynamic.dct_access_key;
  return options;
}

ibv_qp* create_direct_qp(ibv_context* context, ibv_qp_init_attr_ex* attr,
                         mlx5dv_qp_init_attr* direct) {
  return run_direct(context, "mlx5dv_create_qp", [&](Session& session) -> Result<ibv_qp*> {
    return make_qp(session, *attr,
                   direct != nullptr ? TRY(direct_options_of(*direct)) : DirectQpOptions{});
  });
}

Result<> describe_objects(Session& session, const mlx5dv_obj& objects, u64 kinds) {
  TRY(check_mask("obj_type", kinds,
                 MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_SRQ | MLX5DV_OBJ_DM | MLX5DV_OBJ_AH |
                     MLX5DV_OBJ_PD));
  if ((kinds & MLX5DV_OBJ_QP) != 0)
    TRY(object_of(session, objects.qp.in))->hand_to_program(*objects.qp.out);
  if ((kinds & MLX5DV_OBJ_CQ) != 0)
    TRY(object_of(session, objects.cq.in))->hand_to_program(*objects.cq.out);
  if ((kinds & MLX5DV_OBJ_SRQ) != 0)
    TRY(object_of(session, objects.srq.in))->hand_to_program(*objects.srq.out);
  if ((kinds & MLX5DV_OBJ_DM) != 0) {
    const Bytes memory = TRY(static_cast<DmHandle*>(objects.dm.in)->object->map());
    objects.dm.out->buf = memory.data();
    objects.dm.out->length = memory.size();
    objects.dm.out->comp_mask = 0;
  }
  if ((kinds & MLX5DV_OBJ_AH) != 0)
    *objects.ah.out = {.av = &static_cast<verbs::AddressHandle*>(objects.ah.in)->vector};
  if ((kinds & MLX5DV_OBJ_PD) != 0)
    *objects.pd.out = {.pdn = TRY(checked(session, objects.pd.in))->pd().number()};
  return {};
}

int init_obj(mlx5dv_obj* objects, u64 kinds) {
  return run_direct(ipc::context_in(*objects, kinds), "mlx5dv_init_obj",
                    [&](Session& session) { return describe_objects(session, *objects, kinds); });
}

}  // namespace

void add_queue_calls(ipc::DirectVerbs& verbs) {
  verbs.init_obj = init_obj;
  verbs.create_cq = create_direct_cq;
  verbs.create_qp = create_direct_qp;
  verbs.qp_ex_from_ibv_qp_ex = [](ibv_qp_ex* qp) -> mlx5dv_qp_ex* { return &ours(qp).direct; };
}

}  // namespace uhca::provider
