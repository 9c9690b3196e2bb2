// A UMEM is memory of the program's own in which it puts the ring of a queue, or a doorbell record.
//
// Under Linux, firmware knows UMEMs by number. Here the provider does, and turns a command that
// names one into a command with a list of pages, as the driver's own are.
#pragma once

#include "provider/direct/direct.h"

namespace uhca::provider {

struct UmemHandle final : mlx5dv_devx_umem, DevxHandle, verbs::Usable {
  explicit UmemHandle(ibv_context* context)
      : mlx5dv_devx_umem{},
        DevxHandle(Rank::kResource, context, static_cast<mlx5dv_devx_umem*>(this)) {}
  ~UmemHandle() override;

  verbs::Mapping mapping;
  u8* start = nullptr;
  u64 size = 0;
  bool writable = false;
};

struct UmemUses {
  verbs::Use<UmemHandle> of_record;
  verbs::Use<UmemHandle> of_ring;
  u8* send_counter = nullptr;  // This is in the doorbell record of a QP that has a send queue.
};

// Rewrites a command that makes a CQ, a QP or an SRQ, and returns the UMEMs that it named.
Result<UmemUses> resolve_umems(ibv_context* context, std::vector<u8>& command);

}  // namespace uhca::provider
