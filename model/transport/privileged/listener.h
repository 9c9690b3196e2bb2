// Where an adapter's events go.
#pragma once

#include "model/network/switching/network.h"
#include "model/shared/config.h"

namespace uhca::model {

// What the driver needs to find the memory that the adapter has missed (page_faults.h).
struct PageFault {
  // The values are those of the EQE's type of fault.
  enum class Kind : u8 {
    kSharedReceive = 0,
    kSend = 1,
    kReceive = 2,
    kFetch = 3,
    kRemoteRead = 4,
    kRemoteWrite = 6,
  };

  Kind kind{};
  u32 token = 0;
  u32 packet_bytes = 0;
  u32 queue = 0;  // A WQE's fault has its QP or SRQ, and its counter.
  u16 wqe = 0;
  u32 rkey = 0;  // A remote one has the rest of the request's range.
  u64 address = 0;
  u32 length = 0;
};

// The event loop calls these, and never from inside a method of the adapter.
class AdapterListener {
 public:
  virtual ~AdapterListener() = default;

  virtual void completion_event(CqNumber cq) = 0;
  // `number` is the CQ's, SRQ's or QP's, as the event implies.
  virtual void queue_event(QueueEvent event, u32 number) = 0;
  virtual void port_event(u8 port, PortEvent event) = 0;
  virtual void page_fault(const PageFault& fault) = 0;
};

}  // namespace uhca::model
