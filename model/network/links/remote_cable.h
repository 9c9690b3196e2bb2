#pragma once

#include "model/network/links/link_modes.h"

namespace uhca::model {

// What one end of a cable brings to the training of its link.
struct LinkOffer {
  bool willing = false;  // The end is plugged in, and not disabled.
  LinkModes modes;
  u32 trainings = 0;  // It rises whenever this end takes the link down.
};

// A cable whose other end is outside this process. No call may change the fabric.
class RemoteCable {
 public:
  virtual ~RemoteCable() = default;

  // Sends one packet, from its LRH to its VCRC, or one Ethernet frame without its FCS.
  virtual void send(ConstBytes frame) = 0;
  virtual void offer_changed() = 0;
  virtual size_t packets_waiting() const { return 0; }
};

}  // namespace uhca::model
