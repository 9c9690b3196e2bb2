// From a send WQE to the requests that carry it out.
#pragma once

#include "model/memory/buffer.h"
#include "model/transport/request.h"
#include "model/transport/rings/send_queue.h"

namespace uhca::model {

struct SendWqe : Wqe {
  u32 packets = 0;  // This is zero for a NOP or UMR, which sends nothing.
  u32 length = 0;
  Buffer data;
  Request request;  // This describes the whole message, until cut_segment() narrows it.

  bool is_local() const { return packets == 0; }
};

// Returns kEmpty if the queue has nothing at `counter`.
Step read_send_wqe(Worker& worker, const AdapterState& adapter, const Qp& qp, u16 counter,
                   SendWqe& wqe);

AddressVector decode_address_vector(const mlx5_wqe_av& av, bool is_roce);

// Fills in the request's addresses from the QP, or from the WQE if it is a datagram's.
RouteKey address(const AdapterState& adapter, const Qp& qp, Wqe wqe, Request& request);

// Narrows the request to at most `most` packets, after the first `done`.
void cut_segment(const Qp& qp, SendWqe& wqe, u32 first_psn, u32 done, u32 most);

}  // namespace uhca::model
