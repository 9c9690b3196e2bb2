// The model's inspector (hw/inspector.h).
#pragma once

#include <memory>

#include "hw/inspector.h"
#include "model/memory/program/attachment.h"

namespace uhca::model {

// A process's inspectors share its buffers, its polls and the first one's seed.
std::unique_ptr<hw::Inspector> make_inspector(Attachment& attachment, AdapterState& adapter,
                                              hw::InspectedDriver& driver, u64 seed);

}  // namespace uhca::model
