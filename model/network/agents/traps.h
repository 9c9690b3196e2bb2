// The notices that a node sends its managers unasked, and repeats until they are repressed.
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

  // These two go to the baseboard manager, if one has given its address in ClassPortInfo.
  void bad_bkey(NodeId node, ConstBytes mad, const LocalMadOptions& requester);
  // With no such manager, the subnet manager gets this one as a vendor's notice. It leaves at once,
  // as the node may be about to lose its power.
  void alarms_changed(NodeId node, ConstBytes report);

  void repress(PortId port, ConstBytes trap_repress);
  // A node that loses its power repeats no trap.
  void forget(NodeId node);

  // The fabric mutes the subnet manager's traps while the static manager, which reads no MADs, is
  // in charge.
  void mute(bool muted) { muted_ = muted; }

 private:
  struct Key {
    PortId port;  // It is an end port.
    u8 management_class = 0;
    u16 number = 0;

    auto operator<=>(const Key&) const = default;
  };
  struct Pending {
    ib::MadBuffer mad{};
    u8 sends_left = 0;
    EventLoop::Handle timer;
  };

  // Returns the notice's details to fill in, which are empty if no trap is to be sent.
  Bytes raise(Key key);
  Bytes raise(PortId port, u16 number) { return raise({port, UMAD_CLASS_SUBN_LID_ROUTED, number}); }
  Bytes raise_local_change(PortId port);
  std::optional<Key> for_baseboard_manager(NodeId node, u16 number) const;
  Packet address(Key key) const;
  void send(Key key);

  EventLoop& loop_;
  Subnet& subnet_;
  Transit& transit_;
  std::map<Key, Pending> pending_;
  u64 next_transaction_ = 1;
  bool muted_ = false;
};

}  // namespace uhca::model
