// An object that a program has made with a firmware command of its own.
#pragma once

#include "provider/direct/umem.h"

// libmlx5 keeps this type to itself.
struct mlx5dv_devx_obj {};

namespace uhca::provider {

struct ObjectKind;

struct ObjectHandle final : mlx5dv_devx_obj, DevxHandle {
  ObjectHandle(Rank rank, ibv_context* context, const ObjectKind& its_kind)
      : DevxHandle(rank, context, static_cast<mlx5dv_devx_obj*>(this)), kind(its_kind) {}

  const ObjectKind& kind;
  UmemUses umems;
  verbs::FirmwareObject object;
  std::optional<verbs::ObjectId> id;  // Only an object that has events has one.
  std::atomic<u32> subscriptions = 0;
};

}  // namespace uhca::provider
