// The mlx5dv_* functions. The stock libmlx5 refuses a device that it does not drive, so the shim
// has functions of the same names, and passes each call to the provider or else to libmlx5.
#pragma once

#include <infiniband/mlx5dv.h>

namespace uhca::ipc {

struct DirectVerbs {
  bool (*drives)(const ibv_device* device);
  bool (*has_made)(const void* devx_handle);

  decltype(mlx5dv_is_supported)* is_supported;
  decltype(mlx5dv_open_device)* open_device;
  decltype(mlx5dv_query_device)* query_device;
  decltype(mlx5dv_init_obj)* init_obj;
  decltype(mlx5dv_create_cq)* create_cq;
  decltype(mlx5dv_create_qp)* create_qp;
  decltype(mlx5dv_qp_ex_from_ibv_qp_ex)* qp_ex_from_ibv_qp_ex;

  decltype(mlx5dv_devx_general_cmd)* devx_general_cmd;
  decltype(mlx5dv_devx_query_eqn)* devx_query_eqn;
  decltype(mlx5dv_devx_obj_create)* devx_obj_create;
  decltype(mlx5dv_devx_obj_modify)* devx_obj_modify;
  decltype(mlx5dv_devx_obj_query)* devx_obj_query;
  decltype(mlx5dv_devx_obj_query_async)* devx_obj_query_async;
  decltype(mlx5dv_devx_obj_destroy)* devx_obj_destroy;
  decltype(mlx5dv_devx_qp_modify)* devx_qp_modify;
  decltype(mlx5dv_devx_qp_query)* devx_qp_query;

  decltype(mlx5dv_devx_umem_reg)* devx_umem_reg;
  decltype(mlx5dv_devx_umem_dereg)* devx_umem_dereg;
  decltype(mlx5dv_devx_alloc_uar)* devx_alloc_uar;
  decltype(mlx5dv_devx_free_uar)* devx_free_uar;

  decltype(mlx5dv_devx_create_event_channel)* devx_create_event_channel;
  decltype(mlx5dv_devx_destroy_event_channel)* devx_destroy_event_channel;
  decltype(mlx5dv_devx_subscribe_devx_event)* devx_subscribe_devx_event;
  decltype(mlx5dv_devx_subscribe_devx_event_fd)* devx_subscribe_devx_event_fd;
  decltype(mlx5dv_devx_get_event)* devx_get_event;
};

// Returns the context of the first object that mlx5dv_init_obj is to describe, or null.
inline ibv_context* context_in(const mlx5dv_obj& objects, uint64_t kinds) {
  if ((kinds & MLX5DV_OBJ_QP) != 0) return objects.qp.in->context;
  if ((kinds & MLX5DV_OBJ_CQ) != 0) return objects.cq.in->context;
  if ((kinds & MLX5DV_OBJ_SRQ) != 0) return objects.srq.in->context;
  if ((kinds & MLX5DV_OBJ_RWQ) != 0) return objects.rwq.in->context;
  if ((kinds & MLX5DV_OBJ_DM) != 0) return objects.dm.in->context;
  if ((kinds & MLX5DV_OBJ_AH) != 0) return objects.ah.in->context;
  return (kinds & MLX5DV_OBJ_PD) != 0 ? objects.pd.in->context : nullptr;
}

}  // namespace uhca::ipc

// The provider calls this as it loads. The shim has it.
extern "C" [[gnu::visibility("default")]] void uhca_shim_offer_direct_verbs(
    const uhca::ipc::DirectVerbs* verbs);
