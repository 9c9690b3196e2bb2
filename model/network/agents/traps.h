// The notices that a node sends its subnet manager unasked, and repeats until they are repressed.
#pragma once

#include <map>

#include "ib/mad.h"
#include "model/network/switching/transit.h"

namespace uhca::model {

class Traps {
 public:
  Traps(EventLoop& loop, Subnet& subnet, Transit& transit)
      : loop_(loop), subnet_(subnet), transit_(transit) {}

  void link_changed(NodeId a_switch);
  void capabilities_changed(PortId port) { raise_local_change(port); }
  void description_changed(PortId port);
  void bad_mkey(PortId port, ConstBytes smp, Lid requester);
  void bad_key(PortId port, Violation violation, const Packet& packet);
  void barred(PortId switch_port, const Packet& packet);

  void repress(PortId port, u64 transaction_id);
  // A node that loses its power repeats no trap.
  void forget(NodeId node);

  // The fabric mutes traps while the static manager, which reads no MADs, is in charge.
  void mute(bool muted) { muted_ = muted; }

 private:
  using Key = std::pair<PortId, u16>;  // These are the end port and the trap's number.
  struct Pending {
    ib::MadBuffer smp{};
    u8 sends_left = 0;
    EventLoop::Handle timer;
  };

  // Returns the notice's details to fill in, which are empty if no trap is to be sent.
  Bytes raise(PortId port, u16 number);
  Bytes raise_local_change(PortId port);
  void send(Key key);

  EventLoop& loop_;
  Subnet& subnet_;
  Transit& transit_;
  std::map<Key, Pending> pending_;
  u64 next_transaction_ = 1;
  bool muted_ = false;
};

}  // namespace uhca::model
