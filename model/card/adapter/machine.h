// The memory that a fabric's processes share, and the adapters that live in it.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "base/event_loop.h"
#include "hw/bus.h"
#include "model/card/adapter/adapter.h"

namespace uhca::model {

class Machine {
 public:
  static Result<std::unique_ptr<Machine>> create(EventLoop& loop, Fabric& network,
                                                 u32 clock_khz = kClockKhz);
  virtual ~Machine() = default;

  // Attaches an adapter to a host's function at first use. It lives as long as the machine.
  virtual Result<Adapter*> adapter(Function function) = 0;

  // These serve hw::OwnerBus, for the daemon's own pid too. model/card/program_bus.h takes the
  // grant.
  virtual Result<hw::BusGrant> admit(Function function, pid_t client, Fd memory) = 0;
  virtual void evict(u64 grant_id) = 0;

  // Receives the one-line cause of each error completion and refused packet.
  virtual void on_explanation(std::function<void(NodeId, std::string_view)> sink) = 0;
};

}  // namespace uhca::model
