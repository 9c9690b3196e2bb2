#include "cli/fabric_options.h"

#include <grp.h>
#include <infiniband/umad.h>

#include <algorithm>

#include "base/text.h"
#include "cli/disk_options.h"
#include "cli/sm_config.h"
#include "daemon/fabric/opensm.h"

namespace uhca::cli {
namespace {

Result<gid_t> find_group(const std::string& name) {
  if (const group* entry = getgrnam(name.c_str())) return entry->gr_gid;
  if (const auto number = parse_number<gid_t>(name)) return *number;
  return fail(EINVAL, "--group: there is no group {}", name);
}

// The name becomes a directory's, and libibumad has little room for it.
Result<> check_device_name(const std::string& name) {
  constexpr size_t kLongest = UMAD_CA_NAME_LEN - 2;
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  if (name.size() > kLongest || name[0] == '-' || !std::ranges::all_of(name, allowed)) {
    return fail(EINVAL, "--device-name: use at most {} letters, digits, '_' and '-', as in mlx5_0",
                kLongest);
  }
  return {};
}

Result<daemon::SubnetManager> choose_manager(const FabricOptions& given,
                                             const software::Explain& warn) {
  using enum daemon::SubnetManager;
  const std::string& word = given.manager;
  const bool real_cards = !given.cards.empty();
  const bool needs_opensm = !given.sm_nodes.empty() || !given.sm_config.empty();
  if (needs_opensm && word != "opensm" && (real_cards || !word.empty())) {
    return fail(EINVAL, "{} is for the OpenSM that uhca starts, so it needs --sm opensm",
                given.sm_config.empty() ? "--sm-node" : "--sm-config");
  }
  if (word == "opensm" || needs_opensm) {
    TRY(daemon::find_opensm());
    return kOpenSm;
  }
  if (word == "static" && real_cards) {
    return fail(EINVAL, "--sm static cannot manage a real subnet: use opensm or none");
  }
  // A real subnet usually has a manager already, and a second could take it over.
  if (word == "none" || real_cards) return kNone;
  if (word == "static") return kStatic;
  if (daemon::find_opensm()) return kOpenSm;
  warn("opensm is not installed, so this fabric has --sm static");
  return kStatic;
}

Result<ib::LinkLayer> choose_link_layer(const FabricOptions& given) {
  if (!given.cards.empty() && !given.link_layer.empty()) {
    return fail(EINVAL,
                "--vfio drives a port in the mode that it has, so it does not go with "
                "--link-layer: `mstconfig` changes the mode");
  }
  const bool is_implied = !given.quirks.empty() && TRY(software::implies_ethernet(given.quirks));
  if (is_implied && given.link_layer == "infiniband")
    return fail(EINVAL, "--quirks {} is a card with no InfiniBand", given.quirks);
  if (!is_implied && given.link_layer != "ethernet") return ib::LinkLayer::kInfiniBand;
  for (const auto& [option, is_given] :
       {std::pair{"--sm", !given.manager.empty() && given.manager != "none"},
        {"--sm-node", !given.sm_nodes.empty()},
        {"--sm-config", !given.sm_config.empty()},
        {"--keep-lids", given.keep_lids}}) {
    if (is_given)
      return fail(EINVAL, "Ethernet has no subnet manager and no LIDs, so leave {} out", option);
  }
  if (!given.disks.empty())
    return fail(EINVAL, "--disk needs InfiniBand, since initiators find SRP targets by its MADs");
  return ib::LinkLayer::kEthernet;
}

Result<u32> find_this_machine(std::string_view name) {
  if (name == daemon::machine_name()) return 0;
  return fail(ENODEV, "real cards belong to this machine, so call the node {}",
              daemon::machine_name());
}

Result<> check_dpdk(const FabricOptions& given, ib::LinkLayer layer) {
  if ((given.local + given.dpdk + given.dpdk_eal + given.dpdk_mtu).empty()) return {};
  if (!given.cards.empty())
    return fail(EINVAL, "--vfio drives real cards, so it goes with neither --local nor --dpdk");
  if (given.dpdk.empty())
    return fail(EINVAL, "a fabric that reaches other machines needs --dpdk DEVICE");
  if (!given.local.empty() || layer == ib::LinkLayer::kEthernet) return {};
  return fail(EINVAL,
              "--dpdk needs --local NODES for a part of an InfiniBand fabric, or --link-layer "
              "ethernet to send plain RoCE");
}

Result<u16> choose_dpdk_mtu(const FabricOptions& given, ib::LinkLayer layer) {
  if (given.dpdk_mtu.empty())
    return std::max(TRY(given.ip.resolve_ethernet()).mtu.value_or(0), ib::kUsualEthernetMtu);
  const u16 most = layer == ib::LinkLayer::kEthernet ? 9978 : 9000;
  const u16 mtu = parse_number<u16>(given.dpdk_mtu).value_or(0);
  if (mtu >= 256 && mtu <= most) return mtu;
  return fail(EINVAL, "--dpdk-mtu {}: give a number of bytes from 256 to {}", given.dpdk_mtu, most);
}

Result<software::Plan> plan_software_fabric(const FabricOptions& given, ib::LinkLayer link_layer,
                                            bool runs_opensm, const software::UseHosts& use_hosts,
                                            const software::Explain& warn) {
  software::Options options{given.topology, given.quirks, given.local, given.dpdk, given.dpdk_eal};
  options.link_layer = link_layer;
  options.keep_lids = given.keep_lids;
  options.sm_nodes = given.sm_nodes;
  options.runs_opensm = runs_opensm;
  options.routes_ip = given.namespaces;
  options.warn = warn;
  options.use_hosts = use_hosts;
  if (!given.dpdk.empty()) options.library_directory = TRY(daemon::library_directory());
  options.dpdk_mtu = TRY(choose_dpdk_mtu(given, link_layer));
  return software::make_plan(options);
}

}  // namespace

void FabricOptions::declare(Parser& parser) {
  parser.option("--topology", "FILE", topology,
                "ibnetdiscover's output, an ibsim file or fat-tree:PORTS,LEVELS");
  parser.choice("--link-layer", {"infiniband", "ethernet"}, link_layer,
                "What the cables carry; on Ethernet the hosts use RoCE");
  parser.flag("--keep-lids", keep_lids, "Give each port the LID that it has in the dump");
  parser.choice("--sm", {"opensm", "static", "none"}, manager,
                "Who manages the subnet; by default OpenSM");
  parser.list("--sm-node", "NODE[:PORT]", sm_nodes,
              "Run OpenSM on this host; a subnet's second one stands by");
  parser.option("--sm-config", "FILE", sm_config, "Give OpenSM this opensm.conf");
  parser.option("--device-name", "NAME", device_name, "What to call the device in place of uhca0");
  parser.option("--group", "GROUP", group, "Also admit the members of this Unix group");
  ip.declare(parser);
  parser.flag("--netns", namespaces, "Give each host a network namespace, with a real interface");
  parser.list("--disk", "NODE=FILE", disks, "Have this host serve the file as a disk, by SRP");
  parser.option("--quirks", "LIST", quirks, "Choose the kind of software card, or make it awkward");
}

Result<daemon::Options> FabricOptions::resolve(const software::Explain& warn) const {
  if (!cards.empty() && (keep_lids || !sm_nodes.empty())) {
    return fail(EINVAL,
                "--vfio drives real cards, so it goes with neither --keep-lids nor --sm-node");
  }
  if (!cards.empty() && !(topology + quirks).empty()) {
    return fail(EINVAL,
                "--vfio drives real cards, so it goes with neither --topology nor --quirks");
  }
  daemon::Options options{
      .cards = cards, .namespaces = namespaces, .strict = TRY(strict.resolve())};
  if (options.strict && !cards.empty())
    return fail(EINVAL, "--strict needs a software card, so it does not go with --vfio");
  const ib::LinkLayer layer = TRY(choose_link_layer(*this));
  TRY(check_dpdk(*this, layer));
  options.manager = layer == ib::LinkLayer::kEthernet ? daemon::SubnetManager::kNone
                                                      : TRY(choose_manager(*this, warn));
  const auto place_disks = [&](const software::FindHost& find_host) -> Result<> {
    options.disks = TRY(open_disks(disks, find_host, warn));
    return {};
  };
  if (cards.empty()) {
    const bool runs_opensm = options.manager == daemon::SubnetManager::kOpenSm;
    options.plan = TRY(plan_software_fabric(*this, layer, runs_opensm, place_disks, warn));
  } else {
    TRY(place_disks(find_this_machine));
  }
  if (!sm_config.empty())
    options.opensm_settings = TRY(read_sm_config(sm_config, {keep_lids, !cards.empty(), warn}));
  if (!device_name.empty()) {
    TRY(check_device_name(device_name));
    options.device_name = device_name;
  }
  if (!group.empty()) options.group = TRY(find_group(group));
  options.addresses = TRY(ip.resolve_addresses());
  options.ethernet = TRY(ip.resolve_ethernet());
  if (cards.empty() && layer != ib::LinkLayer::kEthernet &&
      options.ethernet != daemon::EthernetSettings{})
    return fail(EINVAL, "--gateway, --vlan and --mtu need --link-layer ethernet");
  warn_of_idle_gateways(options);
  return options;
}

}  // namespace uhca::cli
