// A node as its baseboard agent, its registers and its vendor attributes describe it. They all read
// it here, and so they agree.
#pragma once

#include "model/network/switching/subnet.h"

namespace uhca::model {

// The chip that a node plays for Mellanox's tools, which choose their addresses by it.
struct Chip {
  u16 device_id = 0;
  u16 chip_id = 0;
  FirmwareVersion firmware{};
  u32 mailbox_pointer = 0;  // These two are addresses in configuration space.
  u32 semaphore = 0;
};

inline constexpr u16 kInfiniScale3 = 0xb924;

class Unit {
 public:
  Unit(Subnet& subnet, NodeId id) : subnet_(subnet), id_(id) {}

  const TopologyNode& plan() const { return subnet_.topology()[id_]; }
  bool is_powered() const { return subnet_[id_].powered; }
  const Baseboard& board() const { return subnet_[id_].baseboard(); }
  Baseboard& edit() const { return subnet_[id_].edit_baseboard(); }

  Chip chip() const;
  u32 uptime_seconds() const;
  std::string serial_number() const;
  std::string_view part_number() const;
  size_t fan_count() const { return fans_of(plan().kind); }
  u16 watts(size_t supply) const;

  // Fills in a ModuleRecord, or says that the bus has no such module.
  bool describe_module(ib::ModuleKind kind, size_t index, Bytes record) const;
  void describe_status(Bytes module_status) const;

  static size_t fans_of(NodeKind kind) { return kind == NodeKind::kHost ? kHostFans : kSwitchFans; }

 private:
  Subnet& subnet_;
  NodeId id_;
};

}  // namespace uhca::model
