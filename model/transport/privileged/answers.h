// The part of a responder that faces the wire. It has packets executed, and keeps what it then owes
// the requester: replies in order of PSN, then a NAK, then one ACK for all that has been executed.
#pragma once

#include <vector>

#include "model/transport/responder.h"

namespace uhca::model {

class Answers {
 public:
  Answers(Worker& worker, AdapterState& adapter, Qp& qp)
      : worker_(worker), adapter_(adapter), qp_(qp) {}

  // Calls respond(). A READ is checked whole here, and its bytes move in take().
  Step execute(Request& request, ConstBytes payload, Response& response);

  // Adds what is owed to `packets`, with no more than `most` of them for replies. After kRefused
  // the READ in `refused` has failed, and nothing more is owed.
  Step take(u32 most, std::vector<Packet>& packets, Request& refused, Response& response);

  // Has the requester send the packet with this PSN again after the RNR timer.
  void put_off(u32 psn);

  bool owes() const { return !replies_.empty() || nak_ || ack_due_; }
  bool owes_read() const;
  bool in_mid_reply() const { return !replies_.empty() && replies_.front().begun; }

 private:
  struct Reply {
    Request rest;   // This is the part of the request that is still to be answered.
    u64 original;   // This is an atomic's result.
    bool repeated;  // The whole reply has been sent before, so it takes none of the QP's resources.
    bool begun = false;

    u32 end() const { return psn_add(rest.psn, rest.packets); }
  };
  struct Nak {
    u8 syndrome;
    u32 psn;
  };

  void count_execution(const Request& request, const Response& response);
  void owe(Reply reply);
  bool must_ack_earlier_packet() const;
  Step take_read(Reply& reply, u32 most, std::vector<Packet>& packets, Response& response);

  Worker& worker_;
  AdapterState& adapter_;
  Qp& qp_;
  std::vector<Reply> replies_;
  std::optional<Nak> nak_;
  std::optional<u32> ack_due_;    // The packet with this PSN was the last to call for an ACK.
  std::optional<u32> reply_end_;  // This PSN follows the newest READ or atomic.
  bool silenced_ = false;  // The responder has made a NAK, and waits for the packet that it names.
};

}  // namespace uhca::model
