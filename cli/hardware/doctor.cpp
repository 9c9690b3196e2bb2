// uhca doctor: whether this machine is ready to drive a card, and how to make it so.
#include <sys/resource.h>

#include <algorithm>

#include "cli/command.h"
#include "hw/layout/products.h"
#include "hw/vfio/pci_function.h"

namespace uhca::cli {
namespace {

using hw::PciFunction;

class Findings {
 public:
  static void good(const char* subject, const std::string& finding) {
    fmt::print("  ok    {:<12} {}\n", subject, finding);
  }

  void bad(const char* subject, const std::string& finding, const std::vector<std::string>& cure) {
    fmt::print("  FAIL  {:<12} {}\n", subject, finding);
    for (const std::string& line : cure) fmt::print("{:21}{}\n", "", line);
    ++faults_;
  }

  u32 faults() const { return faults_; }

 private:
  u32 faults_ = 0;
};

void append_binding(std::vector<std::string>& cure, const PciFunction& function) {
  const std::string& address = function.identity.address;
  cure.push_back(fmt::format("echo vfio-pci | sudo tee {}/driver_override", function.sysfs_path()));
  if (!function.driver.empty()) {
    cure.push_back(
        fmt::format("echo {} | sudo tee {}/driver/unbind", address, function.sysfs_path()));
  }
  cure.push_back(fmt::format("echo {} | sudo tee /sys/bus/pci/drivers_probe", address));
}

void check_iommu(Findings& findings) {
  if (!hw::directory_names("/sys/class/iommu").empty()) return Findings::good("IOMMU", "enabled");
  findings.bad("IOMMU", "the kernel has none; enable VT-d or AMD-Vi in the BIOS, then",
               {R"(sudo sed -i 's/^GRUB_CMDLINE_LINUX="/&intel_iommu=on /' /etc/default/grub)",
                "sudo update-grub && sudo reboot"});
}

// Firmware borrows tens of megabytes, and every registered byte is pinned as well.
void check_memlock(Findings& findings) {
  constexpr rlim_t kEnough = rlim_t{1} << 30;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return Findings::good("memlock", "unlimited");
  const std::string amount = fmt::format("{} KiB", limit.rlim_cur / 1024);
  if (geteuid() == 0) return Findings::good("memlock", amount + ", which does not bind root");
  if (limit.rlim_cur >= kEnough) return Findings::good("memlock", amount);
  findings.bad("memlock", amount + " is too little; run this, and log in again",
               {R"(echo "$USER - memlock unlimited" | sudo tee /etc/security/limits.d/uhca.conf)"});
}

// A ConnectX takes its PCI class from its port's link type.
void check_link_type(Findings& findings, const PciFunction& card) {
  constexpr u32 kEthernetClass = 0x0200;
  if (const Result<> taken = hw::check_product(card); !taken) {
    return findings.bad("link type", taken.error().message, {});
  }
  Findings::good("link type", card.pci_class == kEthernetClass ? "Ethernet" : "InfiniBand");
}

void check_binding(Findings& findings, const PciFunction& card) {
  if (card.driver == "vfio-pci") return Findings::good("binding", "vfio-pci");
  std::vector<std::string> cure{"sudo modprobe vfio-pci"};
  append_binding(cure, card);
  findings.bad(
      "binding",
      fmt::format("bound to {}, not vfio-pci", card.driver.empty() ? "nothing" : card.driver),
      cure);
}

// VFIO hands a group out whole, so no kernel driver may do DMA with another of its devices.
void check_group(Findings& findings, const PciFunction& card) {
  if (card.iommu_group.empty()) {
    return findings.bad("group", "the card is in no IOMMU group; see IOMMU above", {});
  }
  std::string holders;
  std::vector<std::string> cure;
  for (const PciFunction& other : hw::list_pci_functions()) {
    constexpr std::array<std::string_view, 4> kHarmless{"", "vfio-pci", "pci-stub", "pcieport"};
    if (other.iommu_group != card.iommu_group || other.identity.address == card.identity.address ||
        std::ranges::find(kHarmless, other.driver) != kHarmless.end()) {
      continue;
    }
    holders += fmt::format(" {} ({})", other.identity.address, other.driver);
    append_binding(cure, other);
  }
  if (holders.empty()) return Findings::good("group", card.iommu_group);
  findings.bad("group", fmt::format("{} is shared with{}", card.iommu_group, holders), cure);
}

void check_permissions(Findings& findings, const PciFunction& card) {
  if (card.driver != "vfio-pci") return;  // the group's device appears with the binding
  const std::string device = card.group_device();
  if (access("/dev/vfio/vfio", R_OK | W_OK) != 0) {
    findings.bad("permissions", "cannot open /dev/vfio/vfio", {"sudo chmod a+rw /dev/vfio/vfio"});
  } else if (access(device.c_str(), R_OK | W_OK) != 0) {
    findings.bad("permissions", "cannot open " + device, {"sudo chown \"$USER\" " + device});
  } else {
    Findings::good("permissions", device);
  }
}

const hw::Product* product_of(const PciFunction& function) {
  return hw::find_product(function.identity.vendor, function.identity.device);
}

class DoctorCommand final : public Command {
 public:
  DoctorCommand() : Command("doctor", "Check that this machine can drive a real card") {}

  void declare(Parser& parser) override {
    parser.option("card", "BDF", address_, "The card's PCI address; by default every ConnectX");
  }

  Result<int> run() override {
    const std::vector<PciFunction> cards = TRY(find_cards());
    Findings findings;
    fmt::print("This machine\n");
    check_iommu(findings);
    check_memlock(findings);
    if (cards.empty()) {
      findings.bad("card", "there is no ConnectX-5, -6 or -7; the software fabric needs none:",
                   {"uhca run -- ibv_devinfo"});
    }
    for (const PciFunction& card : cards) {
      fmt::print("{}: {}\n", card.identity.address, product_of(card)->name);
      check_link_type(findings, card);
      check_group(findings, card);
      check_binding(findings, card);
      check_permissions(findings, card);
    }
    if (findings.faults() != 0) return 1;
    fmt::print("Ready. Next: uhca selftest --vfio {}\n", cards.front().identity.address);
    return 0;
  }

 private:
  Result<std::vector<PciFunction>> find_cards() const {
    if (address_.empty()) {
      std::vector<PciFunction> cards = hw::list_pci_functions();
      std::erase_if(cards, [](const PciFunction& card) { return !hw::check_product(card); });
      return cards;
    }
    const PciFunction card = TRY(hw::read_pci_function(address_));
    TRY(hw::check_product(card));
    return std::vector{card};
  }

  std::string address_;
};

}  // namespace

std::unique_ptr<Command> make_doctor_command() { return std::make_unique<DoctorCommand>(); }

}  // namespace uhca::cli
