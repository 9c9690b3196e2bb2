#pragma once

#include "provider/ops/session.h"

namespace uhca::provider {

abi::Ops device_ops();
abi::Ops memory_ops();
abi::Ops cq_ops();
abi::Ops srq_ops();
abi::Ops qp_ops();
abi::Ops flow_ops();
abi::Ops inspected_ops();  // Under --strict these take the place of their namesakes.

}  // namespace uhca::provider
