// A flow steers arriving frames to a raw packet QP, for as long as it lives.
#pragma once

#include "verbs/queues/qp.h"

namespace uhca::verbs {

class Flow {
 public:
  // As ibv_create_flow. The specifications follow `attr` in memory.
  static Result<std::unique_ptr<Flow>> create(Qp& qp, const ibv_flow_attr& attr);

  // Gives the QP of the host's IP interface the frames for the function's own MAC, and all
  // multicast and broadcast frames, unless a program's ordinary rule takes them first.
  static Result<std::unique_ptr<Flow>> for_interface(Qp& qp);

  Flow(const Flow&) = delete;
  Flow& operator=(const Flow&) = delete;
  ~Flow() { (void)destroy(); }
  Result<> destroy();

  u32 number() const { return rules_.front(); }

 private:
  explicit Flow(RawQueues& queues) : queues_(&queues) {}
  static Result<std::unique_ptr<Flow>> install(Qp& qp, std::span<const FlowRule> rules);

  Use<RawQueues> queues_;
  std::vector<u32> rules_;
};

}  // namespace uhca::verbs
