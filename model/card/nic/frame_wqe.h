// From the WQE of a raw SQ to the frames that it sends.
#pragma once

#include "model/card/nic/parsed_frame.h"
#include "model/transport/rings/send_queue.h"

namespace uhca::model {

inline constexpr u32 kLogLongestLargeSend = 18;

// Reads the frames of the WQE at the head of the SQ, and retires the WQE. A NOP has none. Returns
// kEmpty if the SQ has no WQE. An SQ without a TIS may send nothing.
Step take_frames(Worker& worker, AdapterState& adapter, Qp& sq, bool has_tis,
                 std::vector<Frame>& frames);

}  // namespace uhca::model
