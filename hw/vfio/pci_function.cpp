#include "hw/vfio/pci_function.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "hw/layout/products.h"

namespace uhca::hw {
namespace {

constexpr const char* kPciDevices = "/sys/bus/pci/devices";

std::string link_name(const std::string& path) {
  std::error_code absent;
  return std::filesystem::read_symlink(path, absent).filename();
}

long read_number(const std::string& path) {
  return std::strtol(read_text_file(path).value_or("").c_str(), nullptr, 0);
}

Result<std::string> full_pci_address(std::string_view given) {
  std::string address(given);
  for (char& c : address) c = static_cast<char>(std::tolower(static_cast<u8>(c)));
  if (std::ranges::count(address, ':') == 1) address.insert(0, "0000:");
  const size_t size = address.size();
  if (size < 12 || address.find_first_not_of("0123456789abcdef:.") != std::string::npos ||
      address[size - 2] != '.' || address[size - 5] != ':' || address[size - 8] != ':') {
    return fail(EINVAL,
                "'{}' is no PCI address; `lspci -D -d 15b3:` lists them, as in 0000:3b:00.0",
                given);
  }
  return address;
}

}  // namespace

std::vector<std::string> directory_names(const std::string& path) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(path, absent))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string PciFunction::sysfs_path() const {
  return fmt::format("{}/{}", kPciDevices, identity.address);
}

Result<PciFunction> read_pci_function(std::string_view address) {
  PciFunction function;
  function.identity.address = TRY(full_pci_address(address));
  const std::string path = function.sysfs_path();
  if (access(path.c_str(), F_OK) != 0) {
    return fail(ENODEV, "there is no PCI device at {}; `uhca doctor` lists the cards",
                function.identity.address);
  }
  function.identity.vendor = read_number(path + "/vendor");
  function.identity.device = read_number(path + "/device");
  function.identity.revision = read_number(path + "/revision");
  if (access((path + "/numa_node").c_str(), F_OK) == 0) {
    function.identity.numa_node = read_number(path + "/numa_node");
  }
  function.pci_class = read_number(path + "/class") >> 8;
  function.driver = link_name(path + "/driver");
  function.iommu_group = link_name(path + "/iommu_group");
  return function;
}

Result<> check_product(const PciFunction& function) {
  return check_product(function.identity.vendor, function.identity.device);
}

std::vector<PciFunction> list_pci_functions() {
  std::vector<PciFunction> functions;
  for (const std::string& name : directory_names(kPciDevices)) {
    if (Result<PciFunction> function = read_pci_function(name)) {
      functions.push_back(*std::move(function));
    }
  }
  return functions;
}

}  // namespace uhca::hw
