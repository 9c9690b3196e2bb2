// The provider's operations, by subject. Each puts its own into the table.
#pragma once

#include "provider/ops/session.h"

namespace uhca::provider {

void add_device_ops(const abi::Layout& layout, abi::OpTable& table);
void add_memory_ops(const abi::Layout& layout, abi::OpTable& table);
void add_cq_ops(const abi::Layout& layout, abi::OpTable& table);
void add_srq_ops(const abi::Layout& layout, abi::OpTable& table);
void add_qp_ops(const abi::Layout& layout, abi::OpTable& table);

}  // namespace uhca::provider
