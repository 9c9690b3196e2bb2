// Sysfs writes a node's view of /sys and /dev, as Linux's RDMA subsystem lays them out. The shim
// redirects the node's programs to it.
#pragma once

#include "daemon/sysfs/file_tree.h"
#include "device/hca.h"
#include "ipc/protocol.h"

namespace uhca::daemon {

class Sysfs {
 public:
  Sysfs(FileTree files, std::string socket_path)
      : files_(std::move(files)), socket_path_(std::move(socket_path)) {}

  // The node's umad and issm files are numbered through all the ports of all its devices.
  Result<> publish(device::Hca& hca, ipc::DeviceAddress address, u32 first_umad);

  // Writes the files of the ib0 that the shim shows to a software host's programs.
  Result<> publish_interface(device::Hca& hca, u8 port, u32 host_number);

  // Brings `file`, a path below the device's directory, up to date before a program reads it.
  Result<> refresh(device::Hca& hca, std::string_view file);

  // Brings all of a port's files up to date, except its counters.
  Result<> refresh_port(device::Hca& hca, u8 port);

 private:
  void put_pci_function(device::Hca& hca);
  void put_identity(device::Hca& hca);
  Result<> put_state(device::Hca& hca, u8 port);
  Result<> put_gids(device::Hca& hca, u8 port);
  Result<> put_counters(device::Hca& hca, u8 port);
  Result<> put_q_counters(device::Hca& hca, u8 port);

  FileTree files_;
  std::string socket_path_;
};

}  // namespace uhca::daemon
