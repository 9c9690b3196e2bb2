// The bodies of the requests for umad, issm and rdma_cm files, and for `uhca link` and `uhca node`.
#pragma once

#include <array>
#include <chrono>

#include "ipc/protocol.h"

namespace uhca::ipc {

inline constexpr u32 kUmadAgents = 32;  // for each open file, as in Linux

struct IssmRequest {
  DeviceAddress address;
  u32 wait = 0;  // for the present holder to let go
};

// The session also takes kExplain, because a process that has changed its user may be unable to
// connect again.
struct RdmaCmRequest {
  DeviceAddress address;
  u32 strict = 0;
};

inline constexpr std::chrono::seconds kLongestDelay{60};

enum class LinkAction : u32 { kDown, kUp, kFault, kClear, kAdd, kRemove };

// The names of the ports follow, each ended by a zero byte.
struct LinkRequest {
  LinkAction action{};
  u32 reserved = 0;
  double drop = 0;
  double corrupt = 0;
  double duplicate = 0;
  double reorder = 0;
  u64 delay_ns = 0;
  u64 seed = 1;
  std::array<char, 16> rate{};  // This is the text of --rate, padded with zero bytes.
};

enum class NodeAction : u32 { kOff, kOn, kReboot, kSet };

// The names of the nodes follow, each ended by a zero byte. For kSet they are one NODE[:PORT] and
// its settings. Each line of the reply is a remark for the user.
struct NodeRequest {
  NodeAction action{};
};

}  // namespace uhca::ipc
