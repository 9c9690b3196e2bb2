// The MAD layer of one device: what the kernel's ib_mad is under Linux.
#pragma once

#include "mad/port/dispatcher.h"
#include "mad/qps/special_qps.h"

namespace uhca::mad {

class Service {
 public:
  // Starts QP1 on every port, and QP0 where there is one. The service outlives the agents on its
  // ports.
  static Result<std::unique_ptr<Service>> create(EventLoop& loop, hw::Device& device,
                                                 verbs::Host& host);

  Port& port(u8 number) { return *ports_.at(number - 1).dispatcher; }
  // Sets or clears bits of PortInfo's CapabilityMask, such as ib::kIsSm.
  Result<> set_capabilities(u8 port, u32 mask, bool present);

  // The device's owner passes these events on. False if the CQ is somebody else's.
  bool completion_event(CqNumber cq);
  // A port that is not active may change its tables with no event, so any event makes them stale.
  void port_changed(u8 port) { ports_.at(port - 1).qps->forget_tables(); }

 private:
  Service(hw::Device& device, verbs::Host& host) : device_(device), host_(host) {}

  struct ManagedPort {
    std::unique_ptr<SpecialQps> qps;
    std::unique_ptr<Dispatcher> dispatcher;
  };

  hw::Device& device_;
  verbs::Host& host_;
  std::unique_ptr<verbs::Context> context_;
  std::unique_ptr<verbs::Pd> pd_;
  std::vector<ManagedPort> ports_;
};

}  // namespace uhca::mad
