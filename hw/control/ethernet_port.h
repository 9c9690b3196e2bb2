// The one port of an Ethernet function: its MAC, its MTU, its link and its table of GIDs.
#pragma once

#include <span>
#include <vector>

#include "hw/command_channel.h"
#include "hw/device_info.h"
#include "ib/roce.h"

namespace uhca::hw {

// Fills in what an Ethernet function's virtual port says of it.
Result<> read_nic_vport(CommandChannel& commands, DeviceInfo& info);

class EthernetPort {
 public:
  EthernetPort(CommandChannel& commands, const DeviceInfo& info)
      : commands_(commands), info_(info) {}

  // Takes the frames for the function's MAC and for all groups, turns RoCE on, and raises the link.
  Result<> start();
  // The link stays up, since other functions and the machine's management may share it.
  Result<> stop();

  u32 mtu() const { return mtu_; }  // It counts a frame's payload.
  u32 most_mtu() const { return most_mtu_; }
  Result<> set_mtu(u32 bytes);

  const std::vector<ib::RoceAddress>& gids() const { return gids_; }
  // Gives each IP address an entry for each version of RoCE, after those of the link-local one. As
  // under Linux, an address keeps its indices, and a new one takes the first that are free. ENOSPC
  // means that the table has no room for some.
  Result<> set_addresses(std::span<const ib::Gid> addresses, std::optional<u16> vlan);

 private:
  bool is_virtual_function() const;
  Result<> take_frames();
  Result<> enable_roce(bool enabled);
  Result<> write_gid(size_t index, const ib::RoceAddress& address);

  CommandChannel& commands_;
  const DeviceInfo& info_;
  u32 mtu_ = 0;
  u32 most_mtu_ = 0;
  std::vector<ib::RoceAddress> gids_;
};

}  // namespace uhca::hw
