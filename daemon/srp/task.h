// A Task carries out one SCSI command, a step at a time. It does no I/O: it says what its next step
// is, and is told when that has ended. Its data passes through one workspace, piece by piece.
#pragma once

#include "daemon/srp/information_units.h"

namespace uhca::daemon::srp {

inline constexpr u32 kWorkspaceBytes = 256 * 1024;
inline constexpr u32 kMostRangesInAStep = 16;

// RDMA between the initiator's ranges and `memory`, which is as long as they are together.
struct Transfer {
  bool to_initiator = false;
  std::vector<Descriptor> ranges;
  Bytes memory;
};

struct FileAccess {
  enum class Kind : u8 { kRead, kWrite, kFlush };

  Kind kind{};
  u64 offset = 0;
  Bytes memory;
};

// A task's last step is its response.
using Step = std::variant<Response, Transfer, FileAccess>;

class Task {
 public:
  explicit Task(Command command) : command_(std::move(command)) {}

  const Command& command() const { return command_; }

  Step start(const scsi::Disk& disk, std::optional<scsi::Sense>& attention, Bytes workspace);
  // `error` is the errno of a FileAccess that has failed.
  Step resume(int error);
  // Gives the response of a command that ends here.
  Response end(scsi::Status status, std::optional<scsi::Sense> sense = {}) const;

 private:
  enum class Awaited : u8 { kTable, kTransfer, kFile, kFlush };

  bool writes() const { return plan_.action == scsi::Plan::Action::kWrite; }
  bool verifies() const { return plan_.action == scsi::Plan::Action::kVerify; }
  DataBuffer& buffer() { return writes() ? command_.out : command_.in; }
  Response fail_with(const scsi::Sense& sense) const;
  Step start_piece();
  Step end_piece();
  Step transfer();
  Step access_file();

  Command command_;
  scsi::Plan plan_;
  Bytes workspace_;
  Awaited awaited_{};
  u64 length_ = 0;    // This is as much of the plan's length as the initiator has room for.
  u64 done_ = 0;      // This counts the bytes of the pieces that have ended.
  Bytes piece_;       // This is the part of the workspace that the current piece takes.
  Bytes unmoved_;     // This is the end of the piece that RDMA has yet to move.
  size_t range_ = 0;  // The buffer's ranges before this one are used up.
};

// Gives the response to a command whose descriptors make no sense.
Response invalid_fields(u64 tag);

}  // namespace uhca::daemon::srp
