// A Node is a host that runs programs: one of a software fabric's, or this machine with real cards.
#pragma once

#include "daemon/rdma_cm/stack.h"
#include "daemon/server/explanations.h"
#include "daemon/storage/io_unit.h"
#include "daemon/sysfs/live_tree.h"
#include "daemon/sysfs/sysfs.h"

namespace uhca::daemon {

class Node {
 public:
  struct Setting {
    EventLoop& loop;
    Explanations& explanations;
    const AddressBook& addresses;
    const EthernetSettings& ethernet;
    StaticAdministrator* static_administrator;  // It is null with real cards.
    StrictRequests& strict_requests;
    netdev::Surroundings& surroundings;
    std::string runtime_directory;
    std::string device_name;  // This names the first device, and the others count up from it.
  };

  // A node has a bus to each function of its software card, or else to each of its real cards.
  struct Cards {
    std::vector<std::unique_ptr<software::Card>> software;
    std::vector<std::unique_ptr<hw::OwnerBus>> buses;
  };

  static Result<std::unique_ptr<Node>> open(const Setting& setting, u32 index, std::string name,
                                            Cards cards);

  u32 index() const { return index_; }
  const std::string& name() const { return name_; }
  const software::Card* software_card(size_t unit) const {
    return unit < cards_.software.size() ? cards_.software[unit].get() : nullptr;
  }
  const std::vector<std::unique_ptr<device::Hca>>& hcas() const { return hcas_; }
  const std::vector<device::HcaPort>& ports() const { return ports_; }
  std::span<const std::unique_ptr<SubnetPort>> subnet_ports() const { return subnet_ports_; }
  IpHost& ip() const { return *ip_; }
  CmStack& cm() const { return *cm_; }

  // Makes the node an I/O unit. The files must outlive it.
  Result<> serve_disks(EventLoop& loop, std::span<storage::DiskFile> files);
  const storage::IoUnit* io_unit() const { return io_unit_.get(); }

  // The unit is the N of uverbsN for a device, and of umadN and issmN for a port.
  Result<device::Hca*> hca(u32 unit) const;
  Result<device::HcaPort> port(u32 unit) const;

  // Brings up to date a file below /sys/class/infiniband that a program is about to read.
  Result<> refresh_file(std::string_view path);
  // From now on, programs that have no shim find those files up to date too.
  Result<> keep_files_current(EventLoop& loop, LiveTree::Need need);
  // Does that after a delay, if the daemon has descriptors to spare.
  void offer_current_files(EventLoop& loop, Duration delay);

  Sysfs& sysfs() { return sysfs_; }

 private:
  Node(u32 index, std::string name, Sysfs sysfs, Cards cards)
      : index_(index), name_(std::move(name)), sysfs_(std::move(sysfs)), cards_(std::move(cards)) {}
  Result<> add_hca(const Setting& setting, std::unique_ptr<hw::OwnerBus> bus);
  Result<> start_services(const Setting& setting);
  Result<> publish_interface(u8 number, u32 host_number);

  u32 index_;
  std::string name_;
  Sysfs sysfs_;
  Cards cards_;  // Each bus moves on to its Hca, which is destroyed before the software card.
  std::vector<std::unique_ptr<device::Hca>> hcas_;
  std::vector<device::HcaPort> ports_;
  std::vector<ObserverToken> observing_;
  std::vector<std::unique_ptr<SubnetPort>> subnet_ports_;
  std::unique_ptr<IpHost> ip_;
  std::unique_ptr<CmStack> cm_;
  std::unique_ptr<storage::IoUnit> io_unit_;
  std::string directory_;
  std::unique_ptr<LiveTree> live_tree_;
  std::optional<EventLoop::Handle> live_tree_offer_;
};

}  // namespace uhca::daemon
