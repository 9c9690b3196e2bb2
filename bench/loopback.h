#pragma once

#include "tests/support/endpoint.h"

namespace uhca::bench {

using namespace uhca::test;

// Two RC QPs of one process, connected to each other.
struct Loopback {
  static constexpr u64 kHalf = 65536;

  explicit Loopback(const Device& device)
      : mr(device.register_memory(pages.bytes())),
        cq(device.create_cq(256)),
        from(device.create_qp(cq.get(), 128)),
        to(device.create_qp(cq.get(), 128)) {
    connect(from.get(), device.address_of(*to));
    connect(to.get(), device.address_of(*from));
  }

  // Signals the last write only, and waits for it.
  void write_batch(u32 size, u32 count) const {
    ibv_sge source = part(*mr, 0, size);
    ibv_send_wr request{.sg_list = &source, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    request.wr.rdma = {source.addr + kHalf, mr->rkey};
    for (u32 i = 1; i <= count; ++i) {
      ibv_send_wr* bad = nullptr;
      if (i == count) request.send_flags = IBV_SEND_SIGNALED;
      if (ibv_post_send(from.get(), &request, &bad) != 0) require(false, "ibv_post_send");
    }
    await_success(cq.get());
  }

  Pages pages{2 * kHalf};
  Owned<ibv_mr> mr;
  Owned<ibv_cq> cq;
  Owned<ibv_qp> from;
  Owned<ibv_qp> to;
};

}  // namespace uhca::bench
