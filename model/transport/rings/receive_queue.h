// Finding the receive WQE for a message, in the QP's own queue or in an SRQ.
#pragma once

#include "model/memory/buffer.h"
#include "model/transport/rings/completion.h"

namespace uhca::model {

struct Receive {
  Buffer buffer;
  u64 capacity = 0;
  u32 user_index = 0;
  u16 counter = 0;
  ReceiveCursor after{};  // the QP's cursor once the WQE has completed
};

// The SRQ that a QP's next message goes to, or null. `xrc_srq` is the one that the message names.
inline Srq* srq_for(AdapterState& adapter, const Qp& qp, SrqNumber xrc_srq) {
  switch (qp.config.receive_source) {
    case ReceiveSource::kSrq:
      return &adapter.srq(qp.config.srq);
    case ReceiveSource::kXrcSrq:
      return &adapter.srq(xrc_srq);
    default:
      return nullptr;
  }
}

inline Cq& receive_cq_for(AdapterState& adapter, const Qp& qp, const Srq* srq) {
  return adapter.cq(srq != nullptr && srq->config.xrc ? srq->config.cq : qp.config.receive_cq);
}

// The WQE stays the QP's next until a completion commits `after`.
Step next_receive(Worker& worker, AdapterState& adapter, Qp& qp, Srq* srq, Receive& receive);

// Finishes what the last holder of an SRQ's claim left.
Step settle_srq(Worker& worker, AdapterState& adapter, Srq& srq);

}  // namespace uhca::model
