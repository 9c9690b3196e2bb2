#pragma once

#include "base/types.h"

namespace uhca::verbs {

// kSmi and kGsi are a port's QP0 and QP1. They change state as UD QPs do, and so does kUmr, which
// only edits keys.
enum class QpType : u8 {
  kRc,
  kUc,
  kUd,
  kXrcSend,
  kXrcReceive,
  kSmi,
  kGsi,
  kUmr,
  kRawPacket,
  kDci,
  kDct
};

constexpr bool is_special(QpType type) { return type == QpType::kSmi || type == QpType::kGsi; }
constexpr bool is_datagram(QpType type) {
  return type == QpType::kUd || type == QpType::kUmr || is_special(type);
}
constexpr bool is_xrc(QpType type) {
  return type == QpType::kXrcSend || type == QpType::kXrcReceive;
}

}  // namespace uhca::verbs
