// The MAD layer of one device: what the kernel's ib_mad is under Linux.
#pragma once

#include "hw/control/device.h"
#include "mad/port/agent.h"
#include "verbs/host.h"

namespace uhca::mad {

class Service {
 public:
  // Starts QP0 and QP1 on every port. The service outlives the agents on its ports.
  static Result<std::unique_ptr<Service>> create(EventLoop& loop, hw::Device& device,
                                                 verbs::Host& host);
  virtual ~Service() = default;

  virtual Port& port(u8 number) = 0;
  virtual Result<> set_is_sm(u8 port, bool is_sm) = 0;

  // The device's owner passes these events on. False if the CQ is somebody else's.
  virtual bool completion_event(CqNumber cq) = 0;
  virtual void pkeys_changed(u8 port) = 0;
};

}  // namespace uhca::mad
