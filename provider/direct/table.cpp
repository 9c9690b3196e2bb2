// Finding and opening a device that has direct verbs, and asking what it offers.
#include "provider/direct/table.h"

#include <set>

#include "ipc/strict.h"
#include "provider/direct/direct.h"

#pragma weak uhca_shim_offer_direct_verbs

namespace uhca::provider {
namespace {

ipc::DirectVerbs g_direct_verbs;
decltype(ibv_open_device)* g_open_device = nullptr;

struct HandleList {
  std::mutex mutex;
  std::set<const void*> handles;
};

// This is never destroyed, because a static object may still use a handle at exit.
HandleList& devx_handles() {
  static auto& list = *new HandleList;
  return list;
}

bool is_supported(ibv_device* /*device*/) {
  const auto settings = ipc::StrictSettings::from_environment();
  return settings && !settings->has_value();
}

// As in rdma-core, every context may use DEVX, whether or not it asks.
ibv_context* open_device(ibv_device* device, mlx5dv_context_attr* attr) {
  if (attr != nullptr &&
      (attr->comp_mask != 0 || (attr->flags & ~MLX5DV_CONTEXT_FLAGS_DEVX) != 0)) {
    errno = EINVAL;
    return nullptr;
  }
  if (!is_supported(device)) {
    errno = EOPNOTSUPP;
    return nullptr;
  }
  ibv_context* context = g_open_device(device);
  if (context != nullptr) Session::of(context).has_used_direct_verbs = true;
  return context;
}

// perftest stops if this fails for a device with Mellanox's number, so it works under --strict too.
int query_device(ibv_context* context, mlx5dv_context* out) {
  return run_verb(context, "mlx5dv_query_device", [&](Session& session) -> Result<> {
    out->version = 0;
    out->flags = MLX5DV_CONTEXT_FLAGS_CQE_V1;
    // A DC target takes its receives from an SRQ, as an XRC target does.
    out->comp_mask &= MLX5DV_CONTEXT_MASK_DC_ODP_CAPS;
    if (out->comp_mask != 0)
      out->dc_odp_caps = session.context().capabilities().device.xrc_odp_caps;
    return {};
  });
}

}  // namespace

DevxHandle::DevxHandle(Rank rank, ibv_context* context, const void* public_part)
    : Handle(rank), context_(context), public_part_(public_part) {
  const std::lock_guard lock(devx_handles().mutex);
  devx_handles().handles.insert(public_part);
}

DevxHandle::~DevxHandle() {
  const std::lock_guard lock(devx_handles().mutex);
  devx_handles().handles.erase(public_part_);
}

bool DevxHandle::is_listed(const void* public_part) {
  const std::lock_guard lock(devx_handles().mutex);
  return devx_handles().handles.contains(public_part);
}

void offer_direct_verbs(bool (*drives)(const ibv_device*), decltype(ibv_open_device)* open) {
  if (uhca_shim_offer_direct_verbs == nullptr) return;
  devx_handles();
  g_open_device = open;
  g_direct_verbs = {.drives = drives,
                    .has_made = DevxHandle::is_listed,
                    .is_supported = is_supported,
                    .open_device = open_device,
                    .query_device = query_device};
  for (const auto add : {add_queue_calls, add_command_calls, add_memory_calls, add_event_calls})
    add(g_direct_verbs);
  uhca_shim_offer_direct_verbs(&g_direct_verbs);
}

}  // namespace uhca::provider
