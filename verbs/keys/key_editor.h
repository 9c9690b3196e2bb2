// Changes the rights and domain of a live key. No command does that: it takes a UMR WQE, on a QP of
// the privileged service that exists for the purpose.
#pragma once

#include "verbs/context.h"

namespace uhca::verbs {

Result<> edit_key(Context& context, u32 key, u32 pd, u32 access, bool change_atomic);

}  // namespace uhca::verbs
