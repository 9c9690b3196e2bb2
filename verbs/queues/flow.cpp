#include "verbs/queues/flow.h"

#include "verbs/queues/flow_specs.h"

namespace uhca::verbs {
namespace {

FlowRule rule_for_destination(u8 rank, u64 mask, u64 value) {
  FlowRule rule{.rank = rank};
  DestinationMac::set(rule.mask, mask);
  DestinationMac::set(rule.value, value);
  return rule;
}

FlowRule default_rule(bool multicast) {
  return rule_for_destination(kDefaultRank, kGroupBit, multicast ? kGroupBit : 0);
}

Result<> check_steering(const Context& context, const ibv_flow_attr& attr) {
  const Capabilities& caps = context.capabilities();
  const bool copies = (attr.flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) != 0;
  TRY(context.check_port(attr.port));
  if (static_cast<u32>(attr.type) > IBV_FLOW_ATTR_SNIFFER) {
    return fail(EINVAL, "flow type {} is unknown", static_cast<u32>(attr.type));
  }
  if ((attr.flags & ~(IBV_FLOW_ATTR_FLAGS_DONT_TRAP | IBV_FLOW_ATTR_FLAGS_EGRESS)) != 0) {
    return fail(EINVAL, "flags {:#x} has unknown bits", attr.flags);
  }
  if (attr.flags != 0 &&
      (attr.type == IBV_FLOW_ATTR_ALL_DEFAULT || attr.type == IBV_FLOW_ATTR_MC_DEFAULT)) {
    return fail(EINVAL, "a default rule takes no flags");
  }
  if (attr.priority >= kFlowPriorities) {
    return fail(ENOMEM, "priority must be 0 to {}, not {}", kFlowPriorities - 1, attr.priority);
  }
  if (!caps.steers_frames) return fail(EOPNOTSUPP, "the device has no Ethernet flow tables");
  if (attr.type == IBV_FLOW_ATTR_SNIFFER || (attr.flags & IBV_FLOW_ATTR_FLAGS_EGRESS) != 0) {
    return fail(EOPNOTSUPP, "sniffer and egress rules are not supported");
  }
  if (copies && !caps.copies_frames) {
    return fail(EOPNOTSUPP, "the device cannot pass on a frame that it delivers (DONT_TRAP)");
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<Flow>> Flow::create(Qp& qp, const ibv_flow_attr& attr) {
  if (qp.type() != QpType::kRawPacket && qp.type() != QpType::kUd) {
    return fail(EINVAL, "only a raw packet QP takes flows");
  }
  TRY(check_steering(qp.context(), attr));
  if (attr.type == IBV_FLOW_ATTR_NORMAL) return install(qp, std::array{TRY(rule_of(attr))});
  const std::array rules{default_rule(true), default_rule(false)};
  return install(qp, std::span(rules).first(attr.type == IBV_FLOW_ATTR_ALL_DEFAULT ? 2 : 1));
}

// Under Linux a default rule gets the multicast that the interface has not joined. Ours joins every
// group, so the two share those frames.
Result<std::unique_ptr<Flow>> Flow::for_interface(Qp& qp) {
  const auto exactly = [](const ib::Mac& mac) {
    return rule_for_destination(kInterfaceRank, DestinationMac::kMax, ib::number_of(mac));
  };
  return install(qp, std::array{default_rule(true), exactly(qp.context().host().info().mac),
                                exactly(ib::kBroadcastMac)});
}

Result<std::unique_ptr<Flow>> Flow::install(Qp& qp, std::span<const FlowRule> rules) {
  RawQueues* queues = qp.raw_queues();
  if (queues == nullptr) return fail(EOPNOTSUPP, "only a raw packet QP takes flows");
  std::unique_ptr<Flow> flow(new Flow(*queues));
  flow->rules_.reserve(rules.size());
  for (FlowRule rule : rules) {
    if (!rule.drops) rule.tir = TRY(queues->tir());
    flow->rules_.push_back(TRY(queues->host().add_flow_rule(rule)));
  }
  return flow;
}

// A dead device holds nothing, so a program can always let go of it.
Result<> Flow::destroy() {
  for (; !rules_.empty(); rules_.pop_back()) {
    Host& host = queues_->host();
    if (const Result<> removed = host.remove_flow_rule(rules_.back()); !host.failed()) TRY(removed);
  }
  queues_.reset();
  return {};
}

}  // namespace uhca::verbs
