// The messages of the SCSI RDMA Protocol, which it calls information units (IUs), and our limits.
#pragma once

#include <variant>

#include "daemon/scsi/block_commands.h"

namespace uhca::daemon::srp {

inline constexpr u32 kCredits = 64;  // A channel may have this many requests unanswered.
inline constexpr u32 kLongestRequest = 16 * 1024;
inline constexpr u32 kLongestResponse = 64;
inline constexpr u32 kDescriptorBytes = 16;
inline constexpr u32 kMostDescriptors = 4096;

using PortId = std::array<u8, 16>;

enum class Rejection : u32 {
  kUnableToEstablish = 0x1'0000,
  kInsufficientResources,
  kRequestTooLong,
  kUnableToAssociate,
  kUnsupportedFormat,
  kMultichannelUnsupported,
  kChannelLimitReached,
};

struct Login {
  u64 tag = 0;
  PortId initiator{};
  PortId target{};
  u32 longest_request = 0;
  bool keeps_other_channels = false;
  std::optional<u16> immediate_offset;  // A command may carry its data, from this byte on.
};

// What a login has done to its initiator's other channels.
enum class OtherChannels : u8 { kNone, kEnded, kKept };

// A login and its answer are the private data of the connection manager's messages.
std::expected<Login, Rejection> parse_login(ConstBytes request);
std::vector<u8> encode_acceptance(const Login& login, OtherChannels others);
std::vector<u8> encode_rejection(ConstBytes request, Rejection reason);

// A range of the initiator's memory.
struct Descriptor {
  u64 address = 0;
  u32 key = 0;
  u32 length = 0;
};

struct DataBuffer {
  // Takes the descriptors from their table. Returns false unless they add up to `length`.
  bool take_table(ConstBytes bytes);

  u32 length = 0;
  std::vector<Descriptor> ranges;
  std::optional<Descriptor> table;  // The ranges have yet to be fetched from here.
  std::vector<u8> immediate;        // The command has brought the data itself.
};

enum class TaskAttribute : u8 { kSimple = 0, kHeadOfQueue = 1, kOrdered = 2 };

struct Command {
  u64 tag = 0;
  u64 lun = 0;
  TaskAttribute attribute{};
  scsi::Cdb cdb{};
  DataBuffer out;  // Data goes out from the initiator, and comes in to it.
  DataBuffer in;
};

struct TaskManagement {
  enum class Function : u8 { kAbortTask = 1, kAbortTaskSet = 2, kClearTaskSet = 4, kResetUnit = 8 };

  u64 tag = 0;
  u64 lun = 0;
  Function function{};
  u64 task_tag = 0;
};

// A command whose fields contradict each other. The channel survives it.
struct InvalidCommand {
  u64 tag = 0;
};

struct InitiatorLogout {};

enum class LogoutReason : u32 {
  kUnspecified = 0,
  kInvalidType = 2,
  kUnaskedResponse = 3,
  kNewLogin = 4,
  kUnsupportedOutFormat = 6,
  kUnsupportedInFormat = 7,
  kInvalidLength = 8,
};

// A request that is a LogoutReason ends the channel.
using Request =
    std::variant<LogoutReason, Command, TaskManagement, InvalidCommand, InitiatorLogout>;
Request parse_request(ConstBytes request, const Login& login);

enum class ResponseCode : u8 { kComplete = 0, kInvalidFields = 2, kNotSupported = 4, kFailed = 5 };

struct Response {
  std::vector<u8> encode(u32 credits) const;

  u64 tag = 0;
  scsi::Status status = scsi::Status::kGood;
  std::optional<scsi::Sense> sense;
  std::optional<ResponseCode> code;
  // These are the bytes of each buffer that were not used, or if negative, that it lacked.
  std::int64_t out_residual = 0;
  std::int64_t in_residual = 0;
};

std::vector<u8> encode_logout(LogoutReason reason);

}  // namespace uhca::daemon::srp
