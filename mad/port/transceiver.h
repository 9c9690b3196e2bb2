// What the MAD layer needs from one port of a device: QP0, QP1 and firmware's own agents.
#pragma once

#include "mad/port/agent.h"

namespace uhca::mad {

class Transceiver {
 public:
  // Called from the event loop, with a whole MAD.
  using Sink = std::function<void(QpNumber qp, Message message)>;

  virtual ~Transceiver() = default;

  virtual u8 port_number() const = 0;
  virtual bool has_qp0() const = 0;
  // Says whether firmware serves baseboard management, for the MADs that no agent of ours takes.
  virtual bool has_baseboard_agent() { return false; }
  virtual void deliver_to(Sink sink) = 0;

  // Queues a MAD. Like any datagram, it may then be lost.
  virtual Result<> send(QpNumber qp, const Address& to, const ib::MadBuffer& mad) = 0;

  // Has firmware, or its counters, answer a MAD. True if `mad` now holds a response.
  virtual bool ask_firmware(Bytes mad, Lid requester) = 0;
};

}  // namespace uhca::mad
