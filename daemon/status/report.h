// What `uhca status` knows. The members' names are the JSON fields of docs/status.md.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/types.h"

namespace uhca::status {

struct Peer {
  u32 node = 0;  // an index into Report::nodes
  u32 port = 0;
};

struct Port {
  u32 number = 0;
  std::string state;
  std::string physical_state;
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
  std::map<std::string, u64> errors;  // the counters that are not zero

  bool known() const { return state != "unknown"; }
  bool active() const { return state == "active"; }
  bool troubled() const { return (peer && !active()) || fault || !errors.empty(); }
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
  std::optional<std::map<std::string, u64>> firmware_objects;
};

struct Node {
  std::string name;
  std::string kind;
  std::string guid;
  bool elsewhere = false;  // another machine runs it, and its ports' states are unknown
  std::vector<std::string> addresses;
  std::vector<Device> devices;  // none until a program has run on the node
  std::vector<Port> ports;      // from port 1
};

// The counters wrap at 65,536. A send queue counts 64-byte blocks, and a receive queue WQEs.
struct WorkQueue {
  u32 size = 0;
  u32 posted = 0;
  u32 consumed = 0;
  u32 depth = 0;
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
};

struct Cq {
  u32 number = 0;
  u32 size = 0;
  u32 completions = 0;  // wraps at 2^24
};

struct Srq {
  u32 number = 0;
  bool xrc = false;
  u32 size = 0;
  u32 limit = 0;
};

struct Mr {
  u32 key = 0;
  std::string address;
  u64 length = 0;
  std::vector<std::string> access;
  std::string backing;
};

// One ibv_context.
struct Client {
  u32 id = 0;  // within one report
  int pid = 0;
  std::string program;
  u32 node = 0;
  std::string device;
  std::map<std::string, u64> objects;  // how many of each kind
  std::vector<Qp> qps;
  std::vector<Cq> cqs;
  std::vector<Srq> srqs;
  std::vector<Mr> mrs;
};

struct Explanation {
  std::string time;
  std::string node;
  std::optional<int> pid;
  std::string cause;
};

struct SubnetManager {
  std::string kind;
  std::optional<u32> lid;
  std::optional<u32> node;
};

struct Report {
  std::string version;
  std::string directory;
  int daemon_pid = 0;
  bool software = true;
  SubnetManager subnet_manager;
  std::vector<Node> nodes;
  std::vector<Client> clients;
  std::vector<Explanation> explanations;  // oldest first
};

// Both forms have U+FFFD in place of bytes that are not UTF-8. The JSON is all ASCII.
std::string format_json(const Report& report);
std::vector<u8> pack_report(const Report& report);  // for the daemon's socket
Result<Report> unpack_report(ConstBytes bytes);

}  // namespace uhca::status
