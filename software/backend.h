// This is all that the daemon and the command line see of the model. model/backend/ implements it,
// or absent.cpp in a build without the model. A node is named by its index in the topology.
#pragma once

#include <functional>
#include <memory>

#include "hw/bus.h"
#include "ib/ethernet.h"
#include "ipc/management_messages.h"
#include "ipc/status.h"

namespace uhca::software {

using Gid = std::array<u8, 16>;
using Explain = std::function<void(std::string_view cause)>;

// `uhca vm` gives the card this slot on the guest's bus 0.
inline constexpr u32 kGuestPciSlot = 4;

// A software card is driven either by this process or by a QEMU guest.
class Card {
 public:
  using Trace = std::function<void(ConstBytes command, ConstBytes reply)>;

  virtual ~Card() = default;

  // The caller must destroy the bus before the card.
  virtual Result<std::unique_ptr<hw::OwnerBus>> open_bus() = 0;
  // Answers QEMU on its two sockets. `trace` sees each firmware command.
  virtual Result<> serve_guest(Fd proxy, Fd qtest, Trace trace) = 0;
  // Counts the objects of each kind that firmware has a record of.
  virtual status::Counts count_objects() const = 0;
};

struct Host {
  // These are the ports of ib0 and ib1. A host with no cable has ib0 on its first port.
  std::span<const u8> addressed_ports() const {
    static constexpr std::array<u8, 1> kFirst{1};
    return cabled_ports.empty() ? std::span<const u8>(kFirst) : cabled_ports;
  }

  u32 node = 0;
  std::string name;
  bool elsewhere = false;  // Another machine runs this host.
  u8 functions = 1;        // Its card has one PCI function for each Ethernet port.
  std::vector<u8> cabled_ports;
  // Ports of one subnet have the same number here. It is empty unless Options::routes_ip is set and
  // some host has two cables, and else has an entry for each cabled port.
  std::vector<u32> subnets;
};

// --keep-lids has taken this from the dump.
struct KeptLid {
  Guid port{};
  Lid lid{};
  u8 lmc = 0;
  bool is_switch = false;
};

// The daemon runs an OpenSM on each such port.
struct ManagerPlace {
  u32 node = 0;
  u8 port = 0;  // On real cards this and the GUID are zero, and OpenSM chooses.
  Guid guid{};
  bool stands_by = false;            // An earlier place has the master of its subnet.
  std::optional<u8> priority;        // It is given where a subnet has several managers.
  std::vector<KeptLid> lids;         // These are the whole subnet's.
  std::optional<u32> routed_subnet;  // This counts the subnets that routers join, from 0.
};

// A path record tells this of the way between two ports.
struct Way {
  Lid slid{};
  Lid dlid{};  // It is a router's if the hop limit is above 1.
  u8 hop_limit = 0;
  u8 mtu = 0;
};

using HostFilter = std::function<bool(u32 node)>;

// A Backend is a running fabric of software switches, cables and hosts.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual u32 node_count() const = 0;
  virtual std::span<const Host> hosts() const = 0;  // They are sorted by node.
  // An empty name means the first host.
  virtual Result<u32> find_node(std::string_view name) const = 0;
  virtual bool is_ethernet() const = 0;
  // Says whether the fabric is joined to a real Ethernet, where any station may be.
  virtual bool has_uplink() const = 0;
  // A host has one Card at a time for each function. `explain` hears why the card refused a command
  // or a guest.
  virtual Result<std::unique_ptr<Card>> make_card(u32 node, u8 function, Explain explain) = 0;
  // While the result lives, a guest's own adapter has the Ethernet port of a host that has no Card.
  // Each datagram on the socket is a frame.
  virtual Result<std::shared_ptr<void>> serve_guest_port(u32 node, u8 port, Fd frames) = 0;

  // Assigns LIDs and routes as `--sm static` does, until a real subnet manager claims a port.
  virtual Result<> manage_statically() = 0;
  virtual bool managed_statically() const = 0;
  // Returns a place for the master of each subnet that has a free host, and then the standbys'.
  virtual std::vector<ManagerPlace> place_managers(const HostFilter& is_free) const = 0;
  // Tells how far the subnet managers at these places have brought the fabric up.
  virtual ipc::Progress progress(std::span<const ManagerPlace> places) const = 0;
  // On Ethernet this is the link-local GID that follows from the port's MAC.
  virtual Gid gid_of(u32 node, u8 port) const = 0;
  // Follows the tables of the switches and routers between two ports.
  virtual Result<Way> find_way(const Gid& from, const Gid& to, u8 sl, u16 pkey) const = 0;

  // Changes the cable at each port in `names`, or none if one is bad. A zero byte ends each name.
  virtual Result<> change_links(const ipc::LinkRequest& change, std::string_view names) = 0;
  // Likewise for the power or the settings of nodes. Returns lines of remarks for the user.
  virtual Result<std::string> change_nodes(const ipc::NodeRequest& change,
                                           std::string_view names) = 0;
  // Finds NODE or NODE:PORT.
  virtual Result<ipc::Part> find_part(std::string_view name) const = 0;
  // Returns a switch's exit for each LID up to its LinearFDBTop, as the subnet manager wrote them.
  virtual ConstBytes forwarding_table(u32 node) const = 0;
  // Writes every packet to a pcap file. stop_capture() reports a write that failed on the way.
  virtual Result<> start_capture(const std::string& path) = 0;
  virtual Result<> stop_capture() = 0;
  virtual bool is_capturing() const = 0;

  // describe() gives the traffic as of the last collect_traffic(), and no addresses or devices.
  virtual void collect_traffic() = 0;
  virtual status::Node describe(u32 node) const = 0;
  // Returns the master of each subnet that has one.
  virtual std::vector<status::SubnetManager> find_subnet_managers() const = 0;
};

// A Backend reports to its owner through these.
struct Listeners {
  // A node has refused a packet, or has completed a work request in error.
  std::function<void(std::string_view node, std::string_view cause)> refused = [](auto, auto) {};
  // A MAD that only a driver can answer has reached a host that has no card. If the listener makes
  // a card, the card receives the MAD.
  std::function<void(u32 node)> unattended = [](auto) {};
  // A cable to another machine has a problem.
  Explain cable_failed = [](auto) {};
};

// Returns the index of a host that this machine runs.
using FindHost = std::function<Result<u32>(std::string_view name)>;
using UseHosts = std::function<Result<>(const FindHost&)>;

// These are the command line's options of the same names.
struct Options {
  std::string topology;
  std::string quirks;
  std::string local;
  std::string dpdk;
  std::string dpdk_eal;
  u16 dpdk_mtu = 1500;
  std::string library_directory;  // The DPDK module is loaded from here.
  ib::LinkLayer link_layer = ib::LinkLayer::kInfiniBand;
  bool keep_lids = false;
  std::vector<std::string> sm_nodes;
  bool runs_opensm = false;
  bool routes_ip = false;  // The daemon gives hosts routes between subnets, as --netns has it do.
  // make_plan() tells this of whatever will not be as the topology's file says.
  Explain warn = [](auto) {};
  // make_plan() calls this once it has read the topology, and fails if this does.
  UseHosts use_hosts = [](const auto&) { return Result<>(); };
};

// A plan starts its fabric, once. The loop must outlive the Backend.
using Plan = std::function<Result<std::unique_ptr<Backend>>(EventLoop&, const Listeners&)>;

// Says whether the quirks describe a card that has only Ethernet.
Result<bool> implies_ethernet(std::string_view quirks);

// Reads the topology and checks the options, so that the command line can refuse them before it
// starts a daemon.
Result<Plan> make_plan(const Options& options);

}  // namespace uhca::software
