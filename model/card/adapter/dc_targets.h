// An adapter's DC targets, and the responders that it makes for their connections. The transport is
// described in model/transport/dynamic.h.
#pragma once

#include <list>
#include <map>
#include <tuple>

#include "model/transport/privileged/receiver.h"

namespace uhca::model {

class Adapter;

class DcTargets {
 public:
  // Beyond this, a new initiator takes the responder of one that is little used.
  static constexpr size_t kMostResponders = 8192;

  DcTargets(Adapter& adapter, Core& core, Receiver& receiver)
      : adapter_(adapter), core_(core), receiver_(receiver) {}

  // A target has a number among the QPs'. Its responders get its configuration and attributes.
  Result<QpNumber> create(const QpConfig& config, const QpAttributes& attributes, u64 access_key);
  void drain(QpNumber number);  // This ends its connections, and it admits no more.
  void destroy(QpNumber number);
  void forget_all();
  u32 key_violations(QpNumber number) const { return key_violations_.at(number); }

  // Takes a packet of DC that is for this QP. Returns whether it is an answer for the QP to take.
  bool receive(Qp& qp, u8 port, const Packet& packet);

 private:
  // A target's number, and an initiator's GID, LID and number.
  using Ends = std::tuple<QpNumber, Gid, Lid, QpNumber>;
  struct Responder {
    QpNumber number;
    std::list<Ends>::iterator turn;
    u32 seen_psn = 0;  // It expected this one when it last went to the end of the turns.
  };

  Responder* responder_for(const Qp& target, const Packet& packet);
  bool make_room();
  void put_back(Responder& responder);
  void connect(Qp& responder, const Qp& target, const Packet& packet);
  std::map<Ends, Responder>::iterator dismiss(std::map<Ends, Responder>::iterator responder);

  Adapter& adapter_;
  Core& core_;
  Receiver& receiver_;
  std::map<QpNumber, u32> key_violations_;  // Every target has an entry.
  std::map<Ends, Responder> responders_;
  std::list<Ends> turns_;  // A responder goes to the end when it has a packet or is looked at.
};

}  // namespace uhca::model
