// Sense data tells an initiator why a SCSI command has failed.
#pragma once

#include <optional>

#include "base/byte_order.h"

namespace uhca::daemon::scsi {

enum class Status : u8 { kGood = 0, kCheckCondition = 2, kTaskAborted = 0x40 };

struct Sense {
  // Returns the fixed format, which has 18 bytes.
  std::vector<u8> encode() const {
    std::vector<u8> data{0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0};
    if (cdb_byte) {
      data[15] = 0xc0;  // The field pointer is valid, and points into the CDB.
      data[17] = *cdb_byte;
    }
    return data;
  }
  bool operator==(const Sense&) const = default;

  u8 key = 0;
  u8 code = 0;
  u8 qualifier = 0;
  std::optional<u8> cdb_byte;  // The invalid field is in this byte of the command.
};

inline constexpr Sense kNoSense{};
inline constexpr Sense kWriteError{0x03, 0x0c, 0x00};
inline constexpr Sense kReadError{0x03, 0x11, 0x00};
inline constexpr Sense kInvalidFieldInInformationUnit{0x05, 0x0e, 0x03};
inline constexpr Sense kInvalidOperationCode{0x05, 0x20, 0x00};
inline constexpr Sense kBlockOutOfRange{0x05, 0x21, 0x00};
inline constexpr Sense kNoSuchLogicalUnit{0x05, 0x25, 0x00};
inline constexpr Sense kSavingNotSupported{0x05, 0x39, 0x00};
inline constexpr Sense kInvalidMessage{0x05, 0x49, 0x00};
inline constexpr Sense kWasReset{0x06, 0x29, 0x03};
inline constexpr Sense kWriteProtected{0x07, 0x27, 0x00};
inline constexpr Sense kNoSpace{0x07, 0x27, 0x07};
inline constexpr Sense kOverlappedCommands{0x0b, 0x4e, 0x00};

constexpr Sense invalid_field(u8 cdb_byte) { return {0x05, 0x24, 0x00, cdb_byte}; }

}  // namespace uhca::daemon::scsi
