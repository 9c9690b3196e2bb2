// What a sweep is told, and what it learns of a subnet.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/event_loop.h"

namespace uhca::mad::health {

// The registers are what Mellanox's switches and cards answer, so by default they come first.
enum class Source : u8 { kAny, kRegisters, kBaseboard };

struct Options {
  Source source = Source::kAny;
  u64 mkey = 0;
  u64 bkey = 0;
  u32 window = 16;  // So many requests are in flight.
  Duration timeout = 1s;
  u32 retries = 2;
  Duration deadline = 300s;  // It is the whole sweep's.
};

struct Sensor {
  u32 index = 0;
  std::string name;  // It is empty if the source gives none.
  double celsius = 0;
  std::optional<double> limit;
  bool hot = false;
};

struct Fan {
  u32 index = 0;
  u32 rpm = 0;
  bool failed = false;
};

enum class SupplyState : u8 { kOk, kFailed, kAbsent };

struct Supply {
  u32 index = 0;
  SupplyState state = SupplyState::kOk;
  std::optional<u32> watts;
};

struct Readings {
  std::optional<Source> source;  // It is empty if the node has offered none.
  std::vector<Sensor> sensors;
  std::vector<Fan> fans;
  std::vector<Supply> supplies;
  std::optional<bool> led;
  std::optional<std::string> firmware;
  std::optional<u32> uptime_seconds;
};

// The values are NodeInfo's.
enum class NodeType : u8 { kHost = 1, kSwitch = 2, kRouter = 3 };

using Route = std::vector<u8>;  // These are the ports by which a directed SMP leaves each node.

struct Node {
  Guid guid{};
  NodeType type{};
  std::string description;  // These are whatever bytes the node has sent.
  Lid lid{};
  Route route;
  Readings readings;

  std::string unanswered;         // This names the first request that got no usable answer.
  std::vector<u8> lost_ports;     // These are down, and have counted the loss of a link.
  std::vector<u8> silent_ports;   // These are up, and their far ends do not answer.
  std::vector<u8> too_far_ports;  // These lead further than a directed route can.
};

struct Survey {
  std::vector<Node> nodes;  // The first is the local one.
  bool port_is_up = false;  // These three are of the local port.
  bool port_is_active = false;
  bool port_is_full_member = false;  // The partition in question is the default one.
  bool finished = false;             // If not, the deadline has passed.
  u64 requests = 0;
};

}  // namespace uhca::mad::health
