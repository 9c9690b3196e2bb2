// The functions of libmlx5 that the provider has too. See ipc/direct_verbs.h.
#include "ipc/direct_verbs.h"

#include "shim/shim.h"

namespace uhca::shim {
namespace {

constinit std::atomic<const ipc::DirectVerbs*> g_direct_verbs = nullptr;

bool is_for(const ipc::DirectVerbs& verbs, ibv_device* device) { return verbs.drives(device); }
bool is_for(const ipc::DirectVerbs& verbs, ibv_context* context) {
  return context != nullptr && verbs.drives(context->device);
}
bool is_for(const ipc::DirectVerbs& verbs, ibv_qp* qp) { return is_for(verbs, qp->context); }
// perftest passes null for a QP that has no such calls, and libmlx5 does not look at it.
bool is_for(const ipc::DirectVerbs& verbs, ibv_qp_ex* qp) {
  return qp != nullptr && is_for(verbs, &qp->qp_base);
}
bool is_for(const ipc::DirectVerbs& verbs, void* devx_handle) {
  return verbs.has_made(devx_handle);
}

// UCX and Python load libmlx5 where RTLD_NEXT does not look. The handle is never closed, so the
// function stays loaded.
void* find_in_libmlx5(const char* name) {
  if (void* function = find_next(name)) return function;
  void* library = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

// This answers a program that has found the shim's function and has no libmlx5.
template <class Outcome, class... Arguments>
Outcome unsupported(Arguments... /*arguments*/) {
  errno = EOPNOTSUPP;
  if constexpr (std::is_same_v<Outcome, int>) return EOPNOTSUPP;
  if constexpr (std::is_same_v<Outcome, ssize_t>) return -1;
  return Outcome();
}

template <Symbol Name, class Function>
Function* choose(Function* ipc::DirectVerbs::* ours, auto* subject) {
  const ipc::DirectVerbs* verbs = g_direct_verbs.load();
  if (verbs != nullptr && is_for(*verbs, subject)) return verbs->*ours;
  if (Function* theirs = next<Name, Function, find_in_libmlx5>()) return theirs;
  return unsupported;
}

}  // namespace
}  // namespace uhca::shim

#define UHCA_DIRECT(function, subject) \
  uhca::shim::choose<"mlx5dv_" #function>(&uhca::ipc::DirectVerbs::function, subject)

UHCA_INTERPOSE void uhca_shim_offer_direct_verbs(const uhca::ipc::DirectVerbs* verbs) {
  uhca::shim::g_direct_verbs.store(verbs);
}

UHCA_INTERPOSE bool mlx5dv_is_supported(ibv_device* device) {
  return UHCA_DIRECT(is_supported, device)(device);
}

UHCA_INTERPOSE ibv_context* mlx5dv_open_device(ibv_device* device, mlx5dv_context_attr* attr) {
  return UHCA_DIRECT(open_device, device)(device, attr);
}

UHCA_INTERPOSE int mlx5dv_query_device(ibv_context* ctx_in, mlx5dv_context* attrs_out) {
  return UHCA_DIRECT(query_device, ctx_in)(ctx_in, attrs_out);
}

UHCA_INTERPOSE int mlx5dv_init_obj(mlx5dv_obj* obj, uint64_t obj_type) {
  return UHCA_DIRECT(init_obj, uhca::ipc::context_in(*obj, obj_type))(obj, obj_type);
}

UHCA_INTERPOSE ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* cq_attr,
                                           mlx5dv_cq_init_attr* mlx5_cq_attr) {
  return UHCA_DIRECT(create_cq, context)(context, cq_attr, mlx5_cq_attr);
}

UHCA_INTERPOSE ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                                        mlx5dv_qp_init_attr* mlx5_qp_attr) {
  return UHCA_DIRECT(create_qp, context)(context, qp_attr, mlx5_qp_attr);
}

UHCA_INTERPOSE mlx5dv_qp_ex* mlx5dv_qp_ex_from_ibv_qp_ex(ibv_qp_ex* qp) {
  return UHCA_DIRECT(qp_ex_from_ibv_qp_ex, qp)(qp);
}

UHCA_INTERPOSE int mlx5dv_devx_general_cmd(ibv_context* context, const void* in, size_t inlen,
                                           void* out, size_t outlen) {
  return UHCA_DIRECT(devx_general_cmd, context)(context, in, inlen, out, outlen);
}

UHCA_INTERPOSE int mlx5dv_devx_query_eqn(ibv_context* context, uint32_t vector, uint32_t* eqn) {
  return UHCA_DIRECT(devx_query_eqn, context)(context, vector, eqn);
}

UHCA_INTERPOSE mlx5dv_devx_obj* mlx5dv_devx_obj_create(ibv_context* context, const void* in,
                                                       size_t inlen, void* out, size_t outlen) {
  return UHCA_DIRECT(devx_obj_create, context)(context, in, inlen, out, outlen);
}

UHCA_INTERPOSE int mlx5dv_devx_obj_modify(mlx5dv_devx_obj* obj, const void* in, size_t inlen,
                                          void* out, size_t outlen) {
  return UHCA_DIRECT(devx_obj_modify, obj)(obj, in, inlen, out, outlen);
}

UHCA_INTERPOSE int mlx5dv_devx_obj_query(mlx5dv_devx_obj* obj, const void* in, size_t inlen,
                                         void* out, size_t outlen) {
  return UHCA_DIRECT(devx_obj_query, obj)(obj, in, inlen, out, outlen);
}

UHCA_INTERPOSE int mlx5dv_devx_obj_query_async(mlx5dv_devx_obj* obj, const void* in, size_t inlen,
                                               size_t outlen, uint64_t wr_id,
                                               mlx5dv_devx_cmd_comp* cmd_comp) {
  return UHCA_DIRECT(devx_obj_query_async, obj)(obj, in, inlen, outlen, wr_id, cmd_comp);
}

UHCA_INTERPOSE int mlx5dv_devx_obj_destroy(mlx5dv_devx_obj* obj) {
  return UHCA_DIRECT(devx_obj_destroy, obj)(obj);
}

UHCA_INTERPOSE int mlx5dv_devx_qp_modify(ibv_qp* qp, const void* in, size_t inlen, void* out,
                                         size_t outlen) {
  return UHCA_DIRECT(devx_qp_modify, qp)(qp, in, inlen, out, outlen);
}

UHCA_INTERPOSE int mlx5dv_devx_qp_query(ibv_qp* qp, const void* in, size_t inlen, void* out,
                                        size_t outlen) {
  return UHCA_DIRECT(devx_qp_query, qp)(qp, in, inlen, out, outlen);
}

UHCA_INTERPOSE mlx5dv_devx_umem* mlx5dv_devx_umem_reg(ibv_context* ctx, void* addr, size_t size,
                                                      uint32_t access) {
  return UHCA_DIRECT(devx_umem_reg, ctx)(ctx, addr, size, access);
}

UHCA_INTERPOSE int mlx5dv_devx_umem_dereg(mlx5dv_devx_umem* umem) {
  return UHCA_DIRECT(devx_umem_dereg, umem)(umem);
}

UHCA_INTERPOSE mlx5dv_devx_uar* mlx5dv_devx_alloc_uar(ibv_context* context, uint32_t flags) {
  return UHCA_DIRECT(devx_alloc_uar, context)(context, flags);
}

UHCA_INTERPOSE void mlx5dv_devx_free_uar(mlx5dv_devx_uar* devx_uar) {
  return UHCA_DIRECT(devx_free_uar, devx_uar)(devx_uar);
}

UHCA_INTERPOSE mlx5dv_devx_event_channel* mlx5dv_devx_create_event_channel(
    ibv_context* context, mlx5dv_devx_create_event_channel_flags flags) {
  return UHCA_DIRECT(devx_create_event_channel, context)(context, flags);
}

UHCA_INTERPOSE void mlx5dv_devx_destroy_event_channel(mlx5dv_devx_event_channel* event_channel) {
  return UHCA_DIRECT(devx_destroy_event_channel, event_channel)(event_channel);
}

UHCA_INTERPOSE int mlx5dv_devx_subscribe_devx_event(mlx5dv_devx_event_channel* event_channel,
                                                    mlx5dv_devx_obj* obj, uint16_t events_sz,
                                                    uint16_t* events_num, uint64_t cookie) {
  return UHCA_DIRECT(devx_subscribe_devx_event, event_channel)(event_channel, obj, events_sz,
                                                               events_num, cookie);
}

UHCA_INTERPOSE int mlx5dv_devx_subscribe_devx_event_fd(mlx5dv_devx_event_channel* event_channel,
                                                       int fd, mlx5dv_devx_obj* obj,
                                                       uint16_t event_num) {
  return UHCA_DIRECT(devx_subscribe_devx_event_fd, event_channel)(event_channel, fd, obj,
                                                                  event_num);
}

UHCA_INTERPOSE ssize_t mlx5dv_devx_get_event(mlx5dv_devx_event_channel* event_channel,
                                             mlx5dv_devx_async_event_hdr* event_data,
                                             size_t event_resp_len) {
  return UHCA_DIRECT(devx_get_event, event_channel)(event_channel, event_data, event_resp_len);
}
