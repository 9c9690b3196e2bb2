// A strict QP's work is held back for a number of its program's polls. A program may wait for that
// work without polling, so the daemon watches for one that does.
#pragma once

#include <optional>

#include "model/shared/objects.h"

namespace uhca::model {

class OverdueWatch {
 public:
  // Says whether the program has slept or computed for a while since `allowance` was set. Time in
  // which it only waited for a CPU does not count, so a busy machine changes no seed's outcome.
  bool is_overdue(const FabricState& fabric, const Qp& qp, Allowance allowance);

 private:
  std::optional<Allowance> watched_;
  u64 cpu_ns_ = 0;  // The process had used this much when the daemon first saw that allowance.
};

}  // namespace uhca::model
