// Flows, which steer Ethernet frames to raw packet QPs.
#include "verbs/queues/flow.h"

#include "provider/ops/handles.h"

namespace uhca::provider {
namespace {

struct FlowHandle final : Handle, ibv_flow {
  FlowHandle() : Handle(Rank::kFlow), ibv_flow{} {}

  std::unique_ptr<verbs::Flow> object;
};

ibv_flow* create_flow(ibv_qp* qp, ibv_flow_attr* attr) {
  const auto create = [&](Session& session) -> Result<ibv_flow*> {
    auto flow = std::make_unique<FlowHandle>();
    flow->object = TRY(verbs::Flow::create(*TRY(object_of(session, qp)), *attr));
    flow->context = session.handle();
    flow->handle = flow->issue(flow->object->number());
    return session.keep(std::move(flow));
  };
  return run_verb(qp->context, "create_flow", qp->qp_num, create);
}

int destroy_flow(ibv_flow* base) {
  return run_verb(base->context, "destroy_flow", base->handle, [&](Session& session) -> Result<> {
    auto& flow = static_cast<FlowHandle&>(*base);
    TRY(flow.check(base->handle));
    TRY(flow.object->destroy());
    session.drop(flow);
    return {};
  });
}

}  // namespace

abi::Ops flow_ops() { return {{"create_flow", create_flow}, {"destroy_flow", destroy_flow}}; }

}  // namespace uhca::provider
