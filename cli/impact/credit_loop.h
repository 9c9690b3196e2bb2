#pragma once

#include "cli/impact/routes.h"

namespace uhca::impact {

// A packet holds the buffer of one cable while it waits for credit on the next. Returns exits that
// wait for each other in a cycle, or none. It assumes that all routes share one virtual lane.
std::vector<u32> find_credit_loop(const Network& network, const Turns& turns);

}  // namespace uhca::impact
