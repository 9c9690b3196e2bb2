// Sysfs writes a node's view of /sys and /dev, as Linux's RDMA subsystem lays them out. The shim
// redirects the node's programs to it.
#pragma once

#include "daemon/sysfs/file_tree.h"
#include "device/hca.h"
#include "ipc/addresses.h"
#include "ipc/protocol.h"

namespace uhca::daemon {

class Sysfs {
 public:
  struct Interface {
    device::HcaPort port;
    u16 pkey = 0;
    std::vector<u8> address;
    u32 host_number = 0;  // It is zero with real cards.
    std::string name;     // It is empty if the node no longer has the interface.
    u32 index = 0;
    u32 mtu = ipc::kInterfaceMtu;
    bool running = true;
    bool in_kernel = false;
  };

  Sysfs(FileTree files, std::string socket_path)
      : files_(std::move(files)), socket_path_(std::move(socket_path)) {}

  // The node's umad and issm files are numbered through all the ports of all its devices.
  Result<> publish(device::Hca& hca, ipc::DeviceAddress address, u32 first_umad);

  // Writes the files that tie an IP interface to its device and port.
  Result<> publish_interface(const Interface& shown);
  // Its name is empty if programs see no interface on the port.
  const Interface& interface_on(const device::Hca& hca, u8 port) {
    return interfaces_[{&hca, port}];
  }

  // Brings `file`, a path below the device's directory, up to date before a program reads it.
  Result<> refresh(device::Hca& hca, std::string_view file);

  // Returns what was last written to such a file.
  std::string text_of(device::Hca& hca, const std::string& file) const;

  // Brings all of a port's files up to date, except its counters.
  Result<> refresh_port(device::Hca& hca, u8 port);

 private:
  std::string pci_address(device::Hca& hca) const;
  std::string function_directory(device::Hca& hca) const;
  std::string device_directory(device::Hca& hca) const;
  std::string port_directory(device::Hca& hca, u8 port) const;
  void put_pci_function(device::Hca& hca);
  void put_identity(device::Hca& hca);
  Result<> put_state(device::Hca& hca, u8 port);
  Result<> put_gids(device::Hca& hca, u8 port);
  Result<> put_counters(device::Hca& hca, u8 port);
  Result<> put_q_counters(device::Hca& hca, u8 port);

  FileTree files_;
  std::string socket_path_;
  std::map<const device::Hca*, u32> units_;
  std::map<std::pair<const device::Hca*, u8>, Interface> interfaces_;  // It goes by port.
};

}  // namespace uhca::daemon
