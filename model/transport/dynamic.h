// The dynamically connected transport (DC), in which each WQE names its destination.
//
// An *initiator* is a reliable requester that has one connection at a time. When a WQE names
// another destination, it waits until all earlier ones have completed. The daemon then points the
// QP's attributes at the new target, and gives the connection a higher number than the last.
//
// A *target* only admits connections. The first packet of one makes it a *responder*, a QP that no
// driver sees (card/adapter/dc_targets.h), and that one's answers tell the initiator its number.
// From then on the two are as an RC pair, so on a clean path their messages go by a call.
#pragma once

#include "model/transport/rings/send_queue.h"

namespace uhca::model {

// Returns the WQE's address vector without the bytes that mean nothing, which UCX leaves as earlier
// WQEs wrote them.
inline mlx5_wqe_av dc_destination(const AdapterState& adapter, const Qp& initiator, Wqe wqe) {
  mlx5_wqe_av vector = wqe.destination();
  std::ranges::fill(vector.reserved0, 0);
  const bool has_grh = (big_endian(vector.grh_gid_fl) >> 30 & 1) != 0;
  if (!has_grh && !adapter.ports[initiator.attributes.port].is_ethernet)
    std::ranges::fill(writable_bytes_of(vector).subspan(WqeLayout::kCompactAddressBytes), 0);
  return vector;
}

// Says whether the WQE is for the initiator's present connection.
inline bool is_for_connection(const AdapterState& adapter, const Qp& initiator, Wqe wqe) {
  return initiator.dynamic.number != 0 &&
         std::ranges::equal(initiator.dynamic.destination,
                            bytes_of(dc_destination(adapter, initiator, wqe)));
}

}  // namespace uhca::model
