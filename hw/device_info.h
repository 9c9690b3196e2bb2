#pragma once

#include <fmt/core.h>

#include <array>

#include "base/types.h"
#include "hw/layout/caps.h"
#include "ib/ethernet.h"

namespace uhca::hw {

// What bring-up learned about a device. Plain data, so that it can be sent to a client.
struct DeviceInfo {
  u16 pci_device = 0;
  u8 pci_revision = 0;
  bool pci_relaxed_ordering = false;
  u8 port_count = 0;
  Clocks qp_clocks{};
  u16 ports_needing_grh = 0;          // Bit n stands for port n.
  std::array<u8, 16> counter_sets{};  // Entry n is the set of Q counters of port n.
  u16 firmware_major = 0;
  u16 firmware_minor = 0;
  u16 firmware_patch = 0;
  Guid node_guid{};
  Guid system_image_guid{};
  std::array<char, 17> board_id{};
  EqNumber completion_eq{};
  u32 dump_fill_key = 0;  // from QUERY_SPECIAL_CONTEXTS
  // The current capabilities, as QUERY_HCA_CAP returns them.
  std::array<u8, 256> general_caps{};
  std::array<u8, 256> atomic_caps{};
  std::array<u8, 256> memory_caps{};
  std::array<u8, 256> roce_caps{};
  // Only an Ethernet function has the rest.
  std::array<u8, 256> offload_caps{};
  std::array<u8, 128> flow_caps{};  // This is as far as the properties of the receive tables.
  u8 inline_mode = 0;  // A WQE for a plain frame must hold these headers, as Sqc encodes that.
  ib::Mac mac{};

  bool is_ethernet() const {
    return CmdHcaCap::PortType::get(general_caps) == raw(PortType::kEthernet);
  }
  bool has_virtual_ports() const {
    return !is_ethernet() && CmdHcaCap::IbVirt::get(general_caps) != 0;
  }
  bool requires_grh(u8 port) const { return (ports_needing_grh >> port & 1) != 0; }
  bool has_q_counters() const { return CmdHcaCap::MaxQpCnt::get(general_caps) != 0; }
  u8 counter_set(u8 port) const { return counter_sets[port % counter_sets.size()]; }

  std::string firmware_version() const {
    return fmt::format("{}.{}.{:04}", firmware_major, firmware_minor, firmware_patch);
  }
};

}  // namespace uhca::hw
