// A host that programs can run on: one of a fabric's, or this machine with its real cards.
#pragma once

#include "daemon/explanations.h"
#include "daemon/sysfs/sysfs.h"
#include "device/hca.h"
#include "model/card/card.h"

namespace uhca::daemon {

class AddressBook;
class CmStack;
class StaticAdministrator;

struct HcaPort {
  device::Hca* hca = nullptr;
  u8 number = 0;
};

class Node {
 public:
  struct Setting {
    EventLoop& loop;
    Explanations& explanations;
    const AddressBook& addresses;
    StaticAdministrator* static_administrator;  // null with real cards
    std::string runtime_directory;
    std::string device_name;  // of the first device; the others count up from it
  };

  // `card` is the software card behind the one bus, or null.
  static Result<std::unique_ptr<Node>> open(const Setting& setting, u32 index, std::string name,
                                            std::unique_ptr<model::Card> card,
                                            std::vector<std::unique_ptr<hw::OwnerBus>> buses);
  ~Node();

  u32 index() const { return index_; }  // on a fabric, its model::NodeId
  const std::string& name() const { return name_; }
  model::Card* card() const { return card_.get(); }
  const std::vector<std::unique_ptr<device::Hca>>& hcas() const { return hcas_; }
  const std::vector<HcaPort>& ports() const { return ports_; }
  CmStack& cm() const { return *cm_; }

  Result<device::Hca*> hca(u32 unit) const;  // uverbsN
  Result<HcaPort> port(u32 unit) const;      // umadN and issmN

  // `path` lies below /sys/class/infiniband, and a program is about to read it.
  Result<> refresh_file(std::string_view path);

 private:
  Node(u32 index, std::string name, Sysfs sysfs);
  Result<> add_hca(const Setting& setting, std::unique_ptr<hw::OwnerBus> bus);

  u32 index_;
  std::string name_;
  Sysfs sysfs_;
  std::unique_ptr<model::Card> card_;
  std::vector<std::unique_ptr<device::Hca>> hcas_;
  std::vector<HcaPort> ports_;
  std::vector<ObserverToken> observing_;
  std::unique_ptr<CmStack> cm_;
};

}  // namespace uhca::daemon
