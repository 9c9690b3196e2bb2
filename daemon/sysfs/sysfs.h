// A node's view of /sys and /dev, laid out as Linux's RDMA subsystem lays it out. The shim sends
// the node's programs here.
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
  Result<> publish(Hca& hca, wire::DeviceAddress address, u32 first_umad);

  // The ib0 that the shim shows a software host's programs.
  Result<> publish_interface(Hca& hca, u8 port, u32 host_number);

  // `file` is a path below the device's directory, which is about to be read.
  Result<> refresh(Hca& hca, std::string_view file);

  // Everything about a port but its counters.
  Result<> refresh_port(Hca& hca, u8 port);

 private:
  void put_pci_function(Hca& hca);
  void put_identity(Hca& hca);
  Result<> put_state(Hca& hca, u8 port);
  Result<> put_gids(Hca& hca, u8 port);
  Result<> put_counters(Hca& hca, u8 port);

  FileTree files_;
  std::string socket_path_;
};

}  // namespace uhca::daemon
