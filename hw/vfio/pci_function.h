// What sysfs says of a PCI function.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hw/bus.h"

namespace uhca::hw {

struct PciFunction {
  PciIdentity identity;
  std::string driver;       // empty if it has none
  std::string iommu_group;  // empty without an IOMMU
  u32 pci_class = 0;        // base class and subclass

  std::string sysfs_path() const;
  std::string group_device() const { return "/dev/vfio/" + iommu_group; }
};

// The address may leave out its domain.
Result<PciFunction> read_pci_function(std::string_view address);

std::vector<PciFunction> list_pci_functions();

// Fails unless the function is one that the driver takes.
Result<> check_product(const PciFunction& function);

// The names in a directory, sorted; none if it cannot be read.
std::vector<std::string> directory_names(const std::string& path);

}  // namespace uhca::hw
