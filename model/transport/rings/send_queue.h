// Reading a send WQE, and completing it.
#pragma once

#include "model/memory/buffer.h"
#include "model/transport/request.h"

namespace uhca::model {

struct SendWqe {
  const u8* bytes = nullptr;  // all of it, contiguous
  u32 size = 0;
  u16 blocks = 1;  // of 64 bytes
  u8 opcode = 0;
  bool signaled = false;
  bool fenced = false;
  bool local = false;  // a NOP or UMR: nothing is sent

  // The rest is for those that are sent.
  u32 packets = 0;
  const mlx5_wqe_av* destination = nullptr;  // of a datagram
  Buffer data;
  Request request;  // of the whole message, without what the route decides
};

// kEmpty if the queue has nothing at `counter`. A refused WQE still has its opcode and blocks.
Step read_send_wqe(Worker& worker, AdapterState& adapter, const Qp& qp, u16 counter, SendWqe& wqe);

// Writes the CQE of the WQE at the head.
Step complete_send(Worker& worker, AdapterState& adapter, const Qp& qp, u8 opcode, u32 length,
                   u8 syndrome);

// Writes the CQE of the WQE at the head, if it asked for one or failed, and moves the head on.
Step retire(Worker& worker, AdapterState& adapter, Qp& qp, const SendWqe& wqe, u8 syndrome = 0);

// The runner calls this before it looks at the queue.
inline void follow_epoch(Qp& qp) {
  SendState& send = qp.send;
  const u32 epoch = qp.epoch.load(std::memory_order_acquire);
  if (send.epoch == epoch) [[likely]]
    return;
  send.head = 0;
  send.head_psn = qp.attributes.send_psn;
  send.delivered = 0;
  send.rnr_retries = 0;
  send.waiting_until = 0;
  send.epoch = epoch;
}

}  // namespace uhca::model
