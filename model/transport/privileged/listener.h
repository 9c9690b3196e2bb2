// Where an adapter's events go.
#pragma once

#include "model/network/switching/network.h"
#include "model/shared/config.h"

namespace uhca::model {

// The event loop calls these, and never from inside a method of the adapter.
class AdapterListener {
 public:
  virtual ~AdapterListener() = default;

  virtual void completion_event(CqNumber cq) = 0;
  // `number` is the CQ's, SRQ's or QP's, as the event implies.
  virtual void queue_event(QueueEvent event, u32 number) = 0;
  virtual void port_event(u8 port, PortEvent event) = 0;
};

}  // namespace uhca::model
