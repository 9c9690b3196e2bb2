// The checks of a request against the QP that it goes to. The whole fabric's state is in the arena,
// so the inspector can see a peer on any host of this machine.
#pragma once

#include "model/strict/pacer.h"
#include "model/transport/send_wqe.h"
#include "model/transport/strict.h"

namespace uhca::model {

class Ends {
 public:
  // Finds the peer, if it is ready to receive from this QP. The request has its addresses.
  static std::optional<Ends> find(Worker& worker, SendRecord& record, Send& send,
                                  const Request& request);

  // Compares the two QPs' attributes, once for each connection.
  void compare() const;
  void check_access() const;
  void check_read_depth() const;

  // Says whether the peer has receives and room in its CQ for all of the backlog.
  bool can_take(const Pacer::Backlog& backlog) const;
  // Nothing is held back. Returns false if the request will find no receive.
  bool check_receive() const;

 private:
  Ends(Worker& worker, SendRecord& record, Send& send, const Request& request, LocalQp peer)
      : worker_(worker),
        record_(record),
        send_(send),
        request_(request),
        ours_(record.qp.attributes),
        adapter_(*peer.adapter),
        peer_(*peer.qp) {}

  std::optional<u16> receives_posted() const;

  Worker& worker_;
  SendRecord& record_;
  Send& send_;
  const Request& request_;
  const QpAttributes& ours_;
  AdapterState& adapter_;  // It is the peer's.
  Qp& peer_;
};

// Says whether a CQ could take so many more completions with no poll in between.
bool has_room(Worker& worker, const AdapterState& adapter, const Cq& cq, u64 completions);

void report_no_receive(Send& send);

}  // namespace uhca::model
