// The manager behind `uhca health`. It discovers a subnet by directed routes, and reads each node's
// sensors, by MADs alone. It changes nothing, and does not pass a router.
#pragma once

#include "mad/port/agent.h"
#include "mad/sweep/survey.h"

namespace uhca::mad::health {

// Runs `loop` until the sweep has ended, or the deadline has passed. It fails only if the local
// port cannot be used.
Result<Survey> sweep(EventLoop& loop, Port& port, const Options& options);

}  // namespace uhca::mad::health
