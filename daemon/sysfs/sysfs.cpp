#include "daemon/sysfs/sysfs.h"

#include <fmt/format.h>
#include <infiniband/umad.h>
#include <net/if_arp.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/byte_order.h"
#include "base/text.h"
#include "device/q_counters.h"

namespace uhca::daemon {
namespace {

// Each device file links to this, for stat to see. The shim decides what opening one gives.
constexpr const char* kCharacterDevice = "/dev/null";

// Linux serves a reading of the hw_counters again for this many milliseconds. Ours are never older.
constexpr long kCounterLifespanMs = 10;

constexpr std::array kStateNames{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"};
constexpr std::array kPhysicalStateNames{
    "<unknown>",         "Sleep",   "Polling", "Disabled", "PortConfigurationTraining", "LinkUp",
    "LinkErrorRecovery", "Phy Test"};

std::string in_quads(u64 value) {
  return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", value >> 48, value >> 32 & 0xffff,
                     value >> 16 & 0xffff, value & 0xffff);
}

// The kernel prints a mask in words of 32 bits, the highest first.
std::string all_cpus_mask() {
  const long count = std::max(sysconf(_SC_NPROCESSORS_CONF), 1L);
  std::string mask = fmt::format("{:x}", (u64{1} << ((count - 1) % 32 + 1)) - 1);
  for (long word = 0; word < (count - 1) / 32; ++word) mask += ",ffffffff";
  return mask;
}

}  // namespace

// A software card's address is its node's name, which is unsafe in a path, so it gets a fixed slot.
std::string Sysfs::pci_address(device::Hca& hca) const {
  const std::string& address = hca.device().bus().identity().address;
  const bool is_real =
      address.contains(':') && address.find_first_not_of("0123456789abcdef:.") == std::string::npos;
  return is_real ? address : fmt::format("0000:00:04.{}", units_.at(&hca));
}

std::string Sysfs::function_directory(device::Hca& hca) const {
  return "devices/uhca/" + pci_address(hca);
}

std::string Sysfs::device_directory(device::Hca& hca) const {
  return fmt::format("sys/{}/infiniband/{}/", function_directory(hca), hca.name());
}

std::string Sysfs::port_directory(device::Hca& hca, u8 port) const {
  return fmt::format("{}ports/{}/", device_directory(hca), port);
}

Result<> Sysfs::publish(device::Hca& hca, ipc::DeviceAddress address, u32 first_umad) {
  units_[&hca] = address.unit;
  put_pci_function(hca);
  put_identity(hca);
  const std::string device = device_directory(hca);
  files_.put(device + ipc::kEndpointFile,
             fmt::format("{} {} {}", address.node, address.unit, socket_path_));
  files_.link(device + "device", "../..");
  files_.link("sys/class/infiniband/" + hca.name(),
              fmt::format("../../{}/infiniband/{}", function_directory(hca), hca.name()));
  TRY(refresh(hca, "node_desc"));

  struct stat null{};
  if (stat(kCharacterDevice, &null) != 0) return fail_errno("cannot find {}", kCharacterDevice);
  const std::string uverbs = fmt::format("sys/class/infiniband_verbs/uverbs{}/", address.unit);
  files_.put("sys/class/infiniband_verbs/abi_version", IB_USER_VERBS_ABI_VERSION);
  files_.put(uverbs + "ibdev", hca.name());
  files_.put(uverbs + "abi_version", 1);
  files_.put(uverbs + "dev", fmt::format("{}:{}", major(null.st_rdev), minor(null.st_rdev)));
  files_.link(uverbs + "device", "../../../" + function_directory(hca));
  files_.link(fmt::format("dev/infiniband/uverbs{}", address.unit), kCharacterDevice);

  files_.put("sys/class/misc/rdma_cm/abi_version", RDMA_USER_CM_ABI_VERSION);
  files_.link("dev/infiniband/rdma_cm", kCharacterDevice);

  files_.put("sys/class/infiniband_mad/abi_version", IB_UMAD_ABI_VERSION);
  for (u8 port = 1; port <= hca.port_count(); ++port) {
    for (const char* kind : {"umad", "issm"}) {
      if (hca.device().info().is_ethernet() && kind == std::string_view("issm")) continue;
      const std::string name = fmt::format("{}{}", kind, first_umad + port - 1);
      files_.put("sys/class/infiniband_mad/" + name + "/ibdev", hca.name());
      files_.put("sys/class/infiniband_mad/" + name + "/port", port);
      files_.link("dev/infiniband/" + name, kCharacterDevice);
    }
    const bool has_smi = TRY(hca.device().has_smi(port));
    files_.put(port_directory(hca, port) + "has_smi", has_smi ? "1" : "0");
    // Linux does not read the counters at start, so a card that hides them must still come up.
    if (const Result<> put = put_counters(hca, port); !put) hca.explain(put.error().message);
    if (const Result<> put = put_q_counters(hca, port); !put) hca.explain(put.error().message);
    TRY(refresh_port(hca, port));
  }
  return files_.check();
}

Result<> Sysfs::publish_interface(const Interface& shown) {
  const std::string old =
      std::exchange(interfaces_[{shown.port.hca, shown.port.number}], shown).name;
  if (!old.empty() && std::ranges::none_of(
                          interfaces_, [&](const auto& each) { return each.second.name == old; })) {
    files_.remove("sys/class/net/" + old);
    files_.remove(fmt::format("sys/{}/net/{}", function_directory(*shown.port.hca), old));
  }
  const bool is_ethernet = shown.port.hca->device().info().is_ethernet();
  if (is_ethernet && old != shown.name) TRY(put_gids(*shown.port.hca, shown.port.number));
  if (shown.name.empty()) return files_.check();
  const std::string place =
      fmt::format("{}/net/{}", function_directory(*shown.port.hca), shown.name);
  const std::string interface = "sys/" + place + "/";
  if (shown.host_number != 0) files_.put(interface + ipc::kHostNumberFile, shown.host_number);
  files_.put(interface + "address", fmt::format("{:02x}", fmt::join(shown.address, ":")));
  files_.put(interface + "type", is_ethernet ? ARPHRD_ETHER : ARPHRD_INFINIBAND);
  files_.put(interface + "ifindex", shown.index);
  files_.put(interface + "mtu", shown.mtu);
  files_.put(interface + "operstate", shown.running ? "up" : "down");
  files_.put(interface + "carrier", shown.running ? 1 : 0);
  if (!is_ethernet) {
    files_.put(interface + "mode", "datagram");
    files_.put(interface + "pkey", fmt::format("{:#06x}", shown.pkey));
  }
  files_.put(interface + "dev_id", fmt::format("{:#x}", shown.port.number - 1));
  files_.put(interface + "dev_port", shown.port.number - 1);
  if (shown.in_kernel) {
    for (const char* file : {"flags", "statistics"})
      files_.link(interface + file,
                  fmt::format("/sys/devices/virtual/net/{}/{}", shown.name, file));
  }
  files_.link(interface + "device", "../..");
  files_.link("sys/class/net/" + shown.name, "../../" + place);
  return files_.check();
}

// We write no modalias, because rdma-core's own mlx5 provider would then claim the device.
void Sysfs::put_pci_function(device::Hca& hca) {
  const hw::PciIdentity& pci = hca.device().bus().identity();
  const std::string function = "sys/" + function_directory(hca) + "/";
  const std::string vendor = fmt::format("{:#06x}", pci.vendor);
  files_.put(function + "vendor", vendor);
  files_.put(function + "device", fmt::format("{:#06x}", pci.device));
  files_.put(function + "revision", fmt::format("{:#04x}", pci.revision));
  files_.put(function + "numa_node", pci.numa_node);

  // We copy a real card's CPUs and link from the kernel, and give a software card a ConnectX-5's.
  const std::string real = "/sys/bus/pci/devices/" + pci_address(hca) + "/";
  const bool is_real = read_text_file(real + "vendor") == vendor;
  const auto put_real_or = [&](const char* file, const std::string& otherwise) {
    files_.put(function + file,
               is_real ? read_text_file(real + file).value_or(otherwise) : otherwise);
  };
  put_real_or("local_cpus", all_cpus_mask());
  put_real_or("local_cpulist", fmt::format("0-{}", sysconf(_SC_NPROCESSORS_CONF) - 1));
  put_real_or("current_link_speed", "8.0 GT/s PCIe");
  put_real_or("current_link_width", "16");
}

void Sysfs::put_identity(device::Hca& hca) {
  const hw::DeviceInfo& info = hca.device().info();
  const std::string device = device_directory(hca);
  files_.put(device + "node_type", "1: CA");
  files_.put(device + "node_guid", in_quads(raw(info.node_guid)));
  files_.put(device + "sys_image_guid", in_quads(raw(info.system_image_guid)));
  files_.put(device + "fw_ver", info.firmware_version());
  files_.put(device + "hw_rev", fmt::format("{:x}", info.pci_revision));
  files_.put(device + "hca_type", fmt::format("MT{}", info.pci_device));
  files_.put(device + "board_id", info.board_id.data());
}

Result<> Sysfs::refresh(device::Hca& hca, std::string_view file) {
  if (file == "node_desc") {
    files_.put(device_directory(hca) + "node_desc",
               TRY(device::query_node_description(hca.device())));
  }
  for (u8 port = 1; port <= hca.port_count(); ++port) {
    if (!file.starts_with(fmt::format("ports/{}/", port))) continue;
    if (file.contains("/counters")) {
      TRY(put_counters(hca, port));
    } else if (file.contains("/hw_counters")) {
      TRY(put_q_counters(hca, port));
    } else if (file.contains("/gids/") || file.contains("/gid_attrs/")) {
      // On Ethernet the table changes only with an event, and programs read all of it.
      if (!hca.device().info().is_ethernet()) TRY(put_gids(hca, port));
    } else {
      TRY(put_state(hca, port));
    }
  }
  return files_.check();
}

std::string Sysfs::text_of(device::Hca& hca, const std::string& file) const {
  return files_.text_of(device_directory(hca) + file);
}

Result<> Sysfs::refresh_port(device::Hca& hca, u8 port) {
  TRY(put_state(hca, port));
  TRY(put_gids(hca, port));
  const std::string table = port_directory(hca, port) + "pkeys/";
  for (size_t index = 0; const u16 pkey : TRY(device::query_pkeys(hca.device(), port))) {
    files_.put_like(table + std::to_string(index++), fmt::format("{:#06x}", pkey), table + "1");
  }
  return files_.check();
}

Result<> Sysfs::put_state(device::Hca& hca, u8 port) {
  const ibv_port_attr attr = TRY(device::query_port(hca.device(), port));
  const std::string directory = port_directory(hca, port);
  const size_t physical = attr.phys_state < kPhysicalStateNames.size() ? attr.phys_state : 0;
  files_.put(directory + "state", fmt::format("{}: {}", +attr.state, kStateNames.at(attr.state)));
  files_.put(directory + "phys_state",
             fmt::format("{}: {}", attr.phys_state, kPhysicalStateNames[physical]));
  files_.put(directory + "lid", fmt::format("{:#x}", attr.lid));
  files_.put(directory + "lid_mask_count", attr.lmc);
  files_.put(directory + "sm_lid", fmt::format("{:#x}", attr.sm_lid));
  files_.put(directory + "sm_sl", attr.sm_sl);
  files_.put(directory + "cap_mask", fmt::format("{:#010x}", attr.port_cap_flags));
  files_.put(directory + "rate", device::describe_link_rate(hca.device(), port, attr));
  files_.put(directory + "link_layer",
             attr.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
  return {};
}

Result<> Sysfs::put_gids(device::Hca& hca, u8 port) {
  const std::string directory = port_directory(hca, port);
  const std::vector<ib::RoceAddress>& roce = hca.device().ethernet().gids();
  const std::string interface = interface_on(hca, port).name;
  // libibverbs does without a file of gid_attrs, but fails if one is broken.
  const bool can_be_unreadable = FileTree::can_put_unreadable();
  const auto put_attribute = [&](const std::string& path, std::string_view value) {
    if (!value.empty() && (can_be_unreadable || !roce.empty())) return files_.put(path, value);
    if (can_be_unreadable) return files_.put_unreadable(path);
    if (!roce.empty()) files_.remove(path);
  };
  for (size_t index = 0; const ibv_gid& gid : TRY(device::query_gids(hca.device(), port))) {
    const auto entry = [&](const char* table) {
      return fmt::format("{}{}/{}", directory, table, index);
    };
    const u64 prefix = load_be<u64>(gid.raw);
    const u64 guid = load_be<u64>(gid.raw + 8);
    files_.put(entry("gids"), in_quads(prefix) + ":" + in_quads(guid));
    const bool is_empty = prefix == 0 && guid == 0;
    const bool is_v2 = !roce.empty() && roce[index].version == ib::RoceVersion::kV2;
    put_attribute(entry("gid_attrs/types"), is_empty ? "" : is_v2 ? "RoCE v2" : "IB/RoCE v1");
    // An InfiniBand GID belongs to no network interface.
    put_attribute(entry("gid_attrs/ndevs"), is_empty || roce.empty() ? "" : interface);
    ++index;
  }
  return {};
}

Result<> Sysfs::put_counters(device::Hca& hca, u8 port) {
  const std::string directory = port_directory(hca, port) + "counters/";
  for (const auto& [name, value] : TRY(device::query_counters(hca.device(), port))) {
    files_.put(directory + std::string(name), std::to_string(value));
  }
  return {};
}

Result<> Sysfs::put_q_counters(device::Hca& hca, u8 port) {
  if (!hca.device().info().has_q_counters()) return {};
  const std::string directory = port_directory(hca, port) + "hw_counters/";
  files_.put(directory + "lifespan", kCounterLifespanMs);
  for (const auto& [name, value] : TRY(device::query_q_counters(hca.device(), port))) {
    files_.put(directory + std::string(name), value);
  }
  return {};
}

}  // namespace uhca::daemon
