// The daemon's report to `uhca status`. The members' names are the JSON fields of docs/status.md.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/types.h"
#include "ipc/fields.h"

namespace uhca::status {

using Counts = std::map<std::string, u64>;

// These are Linux's names in sysfs, in the order of InfiniBand's PortCounters.
inline constexpr std::array kErrorCounters{"symbol_error",
                                           "link_error_recovery",
                                           "link_downed",
                                           "port_rcv_errors",
                                           "port_rcv_remote_physical_errors",
                                           "port_rcv_switch_relay_errors",
                                           "port_xmit_discards",
                                           "port_xmit_constraint_errors",
                                           "port_rcv_constraint_errors",
                                           "local_link_integrity_errors",
                                           "excessive_buffer_overrun_errors",
                                           "VL15_dropped"};

struct Peer {
  u32 node = 0;  // an index into Report::nodes
  u32 port = 0;
  auto operator<=>(const Peer&) const = default;
  UHCA_FIELDS(node, port)
};

struct Port {
  u32 number = 0;
  std::string state = "unknown";
  std::string physical_state = "unknown";
  u32 lid = 0;
  u32 lmc = 0;
  u32 sm_lid = 0;
  bool is_sm = false;
  std::optional<std::string> rate;
  std::optional<Peer> peer;
  std::optional<std::string> fault;
  u64 sent_bytes = 0;
  u64 sent_packets = 0;
  u64 received_bytes = 0;
  u64 received_packets = 0;
  Counts errors;  // the counters that are not zero
  std::vector<std::string> addresses;
  bool pulled = false;                   // `uhca link down` has pulled its cable.
  std::optional<std::string> best_rate;  // Both ends of its cable are built for this.
  u64 xmit_wait = 0;
  std::optional<std::string> mac;  // Only a host's Ethernet port has one.

  // Both states are numbered as in PortInfo.
  static Port in_state(u32 number, u32 logical, u32 physical) {
    static constexpr std::array kLogical{"unknown", "down", "init", "armed", "active"};
    static constexpr std::array kPhysical{"unknown",  "sleep",   "polling",   "disabled",
                                          "training", "link-up", "recovering"};
    return {number, kLogical[logical < kLogical.size() ? logical : 0],
            kPhysical[physical < kPhysical.size() ? physical : 0]};
  }
  bool known() const { return state != "unknown"; }
  bool active() const { return state == "active"; }
  bool down() const { return state == "down"; }
  bool troubled() const { return (peer && !active()) || fault || !errors.empty(); }
  UHCA_FIELDS(number, state, physical_state, lid, lmc, sm_lid, is_sm, rate, peer, fault, sent_bytes,
              sent_packets, received_bytes, received_packets, errors, addresses, pulled, best_rate,
              xmit_wait, mac)
};

struct Device {
  std::string name;
  std::string pci_address;
  std::string firmware;
  std::optional<double> celsius;
  bool healthy = true;
  std::optional<std::string> failure;
  u64 firmware_pages = 0;
  u64 objects = 0;  // the clients' and the daemon's own
  // How many of each kind, by a software card's own records.
  std::optional<Counts> firmware_objects;
  UHCA_FIELDS(name, pci_address, firmware, celsius, healthy, failure, firmware_pages, objects,
              firmware_objects)
};

// A sensor, fan or power supply that is in trouble.
struct Alarm {
  std::string kind;  // This is also the kind of its Problem.
  std::string part;  // `uhca node set` calls it this.
  std::string text;  // It goes on from the part's name.
  UHCA_FIELDS(kind, part, text)
};

struct Disk {
  std::string file;
  u64 bytes = 0;
  bool read_only = false;
  u64 logins = 0;
  UHCA_FIELDS(file, bytes, read_only, logins)
};

struct Node {
  std::string name;
  std::string kind;
  std::string guid;
  bool elsewhere = false;  // another machine runs it, and its ports' states are unknown
  std::vector<std::string> addresses;
  std::vector<Device> devices;  // none until a program has run on the node
  std::vector<Port> ports;      // from port 1
  std::string description;      // This is its NodeDescription now. The name never changes.
  bool powered = true;
  bool aggregates = false;  // It is a switch's aggregation node, which only looks like a host.
  std::string label;        // The cables of the topology's file call it this.
  bool selected = true;     // If not, it is listed only so that an index can refer to it.
  std::string unique_name;  // The command sets this to the name, or the GUID if that would not do.
  std::optional<double> celsius;  // Only a software node has these four.
  bool led = false;
  std::vector<Alarm> alarms;
  std::optional<std::string> shut_down_by;
  std::vector<Disk> disks;  // They are in the order of their slots.
  UHCA_FIELDS(name, kind, guid, elsewhere, addresses, devices, ports, description, powered,
              aggregates, label, selected, unique_name, celsius, led, alarms, shut_down_by, disks)
};

// The counters wrap at 65,536. A send queue counts 64-byte blocks, and a receive queue WQEs.
struct WorkQueue {
  u32 size = 0;
  u32 posted = 0;
  u32 consumed = 0;
  u32 depth = 0;
  UHCA_FIELDS(size, posted, consumed, depth)
};

struct Qp {
  u32 number = 0;
  std::string type;
  std::string state;
  u32 port = 0;
  std::optional<u32> remote_lid;
  std::optional<u32> remote_qp;
  std::optional<WorkQueue> send_queue;
  std::optional<WorkQueue> receive_queue;
  std::optional<u32> srq;
  u32 send_cq = 0;
  u32 receive_cq = 0;
  u32 next_send_psn = 0;
  u32 next_receive_psn = 0;
  u32 pd = 0;
  std::optional<std::string> remote_gid;  // Ethernet has this in place of the LID.
  std::string migration = "migrated";     // It may also be "rearm" or "armed".
  UHCA_FIELDS(number, type, state, port, remote_lid, remote_qp, send_queue, receive_queue, srq,
              send_cq, receive_cq, next_send_psn, next_receive_psn, pd, remote_gid, migration)
};

struct Cq {
  u32 number = 0;
  u32 size = 0;
  u32 completions = 0;  // wraps at 2^24
  UHCA_FIELDS(number, size, completions)
};

struct Srq {
  u32 number = 0;
  bool xrc = false;
  u32 size = 0;
  u32 limit = 0;
  u32 pd = 0;
  std::optional<u32> cq;  // Only an XRC SRQ has one.
  UHCA_FIELDS(number, xrc, size, limit, pd, cq)
};

struct Mr {
  u32 key = 0;
  std::string address;
  u64 length = 0;
  std::vector<std::string> access;
  std::string backing;
  u32 pd = 0;
  UHCA_FIELDS(key, address, length, access, backing, pd)
};

// One ibv_context.
struct Client {
  u32 id = 0;  // within one report
  int pid = 0;
  std::string program;
  u32 node = 0;
  std::string device;
  Counts objects;  // how many of each kind
  std::vector<Qp> qps;
  std::vector<Cq> cqs;
  std::vector<Srq> srqs;
  std::vector<Mr> mrs;
  UHCA_FIELDS(id, pid, program, node, device, objects, qps, cqs, srqs, mrs)
};

struct Explanation {
  std::string time;
  std::string node;
  std::optional<int> pid;
  std::string cause;
  UHCA_FIELDS(time, node, pid, cause)
};

struct SubnetManager {
  std::string kind;
  std::optional<u32> lid;
  std::optional<u32> node;
  UHCA_FIELDS(kind, lid, node)
};

// One cause of trouble, with the ports at which it shows.
struct Problem {
  std::string kind;
  std::string text;
  std::optional<u32> node;  // It is set if the cause is one whole node.
  std::vector<Peer> ports;
  UHCA_FIELDS(kind, text, node, ports)
};

struct Report {
  std::string version;
  std::string directory;
  int daemon_pid = 0;
  bool software = true;
  SubnetManager subnet_manager;
  std::vector<Node> nodes;
  std::vector<Client> clients;
  std::vector<Explanation> explanations;       // oldest first
  std::vector<SubnetManager> subnet_managers;  // Each subnet that has a master has one.
  std::vector<Problem> problems;               // The command finds them, and puts the worst first.
  std::string link_layer;
  bool is_ethernet() const { return link_layer == "ethernet"; }
  UHCA_FIELDS(version, directory, daemon_pid, software, subnet_manager, nodes, clients,
              explanations, subnet_managers, problems, link_layer)
};

// The daemon's socket carries a report in this form.
std::string pack_report(const Report& report);
Result<Report> unpack_report(std::string_view bytes);

}  // namespace uhca::status
