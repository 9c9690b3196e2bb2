// A QP's alternate path and migration state: between verbs attributes and the QP context.
#pragma once

#include "verbs/context.h"

namespace uhca::verbs {

// `now` is the QP's migration state, and `next` has the attributes as the call would leave them.
Result<> check_migration(const Context& context, ibv_mig_state now, const ibv_qp_attr& next,
                         u32 mask);
Result<> write_migration(const Context& context, Bytes qpc, const ibv_qp_attr& attr, u32 mask);
// The device changes the primary path as it migrates, so this reads that one too.
void read_migration(ConstBytes qpc, ibv_qp_attr& attr);

}  // namespace uhca::verbs
