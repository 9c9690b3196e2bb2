// The sizes of a QP's rings, from the capacity that the application asks for.
#pragma once

#include "verbs/queues/qp.h"

namespace uhca::verbs {

struct QpShape {
  ibv_qp_cap capacity{};
  Transport transport = Transport::kRc;
  bool windows = false;
  u32 send_blocks = 0;
  u32 receive_entries = 0;
  u32 receive_stride = kSegmentBytes;

  static Result<QpShape> of(const Capabilities& caps, const QpOptions& options);

  u32 receive_bytes() const { return receive_entries * receive_stride; }
  u32 bytes() const { return receive_bytes() + send_blocks * kBlockBytes; }
};

}  // namespace uhca::verbs
