// Page faults: the engine has met a page that the driver has not made present.
//
// The adapter tells the driver by an event, and the driver answers with PAGE_FAULT_RESUME. Until
// then a requester waits. A responder cannot, so it turns each request away that meets the page. If
// the driver answers with an error, the same access fails as one with a bad key does.
#pragma once

#include <optional>
#include <unordered_map>

#include "model/transport/privileged/core.h"
#include "model/transport/request.h"

namespace uhca::model {

class PageFaults {
 public:
  explicit PageFaults(Core& core) : core_(core) {}

  // These two follow a step that Cause::kPageFault has refused. They report the fault and return
  // true, or return false if the driver has failed to resolve it before.
  bool suspend_sends(const Qp& qp);
  bool defer_request(Qp& qp, const Request& request);

  bool holds_sends(const Qp& qp) const;
  // Takes the driver's answer. Returns the QP if its send queue is to run again.
  Qp* resume(u32 token, bool for_requester, bool failed);
  void forget(const Qp& qp) { sides_.erase(qp.number); }

 private:
  // An access that is tried again has the same of all these.
  struct Access {
    u32 key = 0;
    u64 address = 0;
    u32 position = 0;  // This is a PSN, or the counter of a WQE.

    bool operator==(const Access&) const = default;
  };
  struct Side {
    std::optional<u32> token;  // The driver has yet to answer the event with this token.
    Access reported;
    bool failed = false;
  };
  struct Sides {
    Side requester;
    Side responder;
  };

  bool report(const Qp& qp, Side& side, Access access, PageFault fault);
  bool describe_receive(Qp& qp, const Request& request, PageFault& fault);

  Core& core_;
  std::unordered_map<u32, Sides> sides_;
  u8 serial_ = 0;
};

}  // namespace uhca::model
