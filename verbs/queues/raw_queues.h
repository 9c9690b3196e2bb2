// What the device has in place of a raw packet QP: an SQ that sends through a TIS, and an RQ that a
// TIR feeds. A QP may lack either pair. Its flows are the users.
#pragma once

#include "hw/layout/raw_queues.h"
#include "verbs/context.h"
#include "verbs/datapath/work_queue.h"

namespace uhca::verbs {

// One direction of the QP. Its queue has a depth of zero if the QP lacks it.
struct RawHalf {
  const WorkQueue& queue;
  const PageRun& pages;
  CqNumber cq{};
  u32 user_index = 0;
};

class RawQueues : public Usable {
 public:
  // The two queues share the doorbell record, by which the device's owner knows them for a pair.
  static Result<std::unique_ptr<RawQueues>> create(Context& context, u32 pd, Iova record,
                                                   const RawHalf& send, const RawHalf& receive);
  Result<> destroy();

  Host& host() const { return context_.host(); }
  ObjectId id() const { return id_; }  // As under Linux, it is the SQ's if there is one.
  Result<u32> tir() const;

  Result<> enter(ibv_qp_state state);
  // Returns the QP's state, which is `known` unless a queue has failed.
  Result<ibv_qp_state> query(ibv_qp_state known) const;

 private:
  explicit RawQueues(Context& context) : context_(context) {}
  Result<> create_send_half(u32 domain, u32 pd, Iova record, const RawHalf& half);
  Result<> create_receive_half(u32 domain, u32 pd, Iova record, const RawHalf& half);

  Context& context_;
  ObjectId id_;
  FirmwareObject tis_;
  FirmwareObject sq_;
  FirmwareObject rq_;
  FirmwareObject tir_;
};

}  // namespace uhca::verbs
