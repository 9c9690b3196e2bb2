// A dump often comes inside the log of a session, among prompts, banners and warnings. These tell
// such noise from a line of the fabric that is mistyped or damaged, which must not be skipped.
#pragma once

#include <string_view>

#include "base/types.h"

namespace uhca::model {

enum class StrayLine : u8 {
  kPrompt,    // A shell waits for a command.
  kMessage,   // It is a warning, or a heading or a line of progress from ibnetdiscover.
  kNodeList,  // `ibnetdiscover -l`, ibhosts or ibswitches printed it.
  kFabric,    // It was meant as a part of the fabric.
  kOther,
};

// Judges a line that read_statement() has refused. `after_node` says that a node's ports may
// follow.
StrayLine judge_stray_line(std::string_view line, bool after_node);

}  // namespace uhca::model
