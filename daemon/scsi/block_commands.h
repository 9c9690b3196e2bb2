// The commands of a SCSI disk, which is logical unit 0. This decides what each one does, and leaves
// the doing to the caller.
#pragma once

#include <array>
#include <expected>

#include "daemon/scsi/pages.h"
#include "daemon/scsi/sense.h"

namespace uhca::daemon::scsi {

using Cdb = std::array<u8, 16>;

struct Plan {
  enum class Action : u8 {
    kAnswer,  // The initiator gets `answer`.
    kRead,
    kWrite,
    kVerify,  // The range is read, and the initiator gets none of it.
  };

  Action action = Action::kAnswer;
  std::vector<u8> answer;
  u64 offset = 0;  // This and the length are in bytes, and lie within the disk.
  u64 length = 0;
  bool flushes = false;  // All writes so far must be durable before the command ends.
};

// `attention` is what the initiator has yet to be told. A command that tells it also clears it.
std::expected<Plan, Sense> plan_command(const Disk& disk, u64 lun, const Cdb& cdb,
                                        std::optional<Sense>& attention);

// Translates the errno of a failed read, write or flush. ERANGE means that the file has shrunk.
Sense sense_of_error(int error, bool reading);

}  // namespace uhca::daemon::scsi
