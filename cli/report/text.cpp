#include <algorithm>
#include <set>

#include "cli/report/phrases.h"
#include "cli/report/problems.h"
#include "cli/report/render.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

constexpr size_t kMostRows = 20;
constexpr size_t kMostExplanations = 10;
constexpr size_t kMostProblems = 12;

std::string in_hex(u32 number) { return fmt::format("{:#x}", number); }

std::string listed(const std::vector<std::string>& phrases) {
  std::string list;
  for (const std::string& phrase : phrases) add_phrase(list, phrase);
  return list.empty() ? "-" : list;
}

Table host_table(const status::Report& report) {
  Table table({"HOST", "ADDRESS", "DEVICE", "FIRMWARE", "TEMPERATURE", "HEALTH"});
  for (const status::Node& node : report.nodes) {
    if (node.kind != "host" || node.elsewhere || !node.selected) continue;
    const std::string address = node.addresses.empty() ? "-" : node.addresses[0];
    if (node.devices.empty())
      table.add({node.unique_name, address, "-", "-", "-", node.powered ? "-" : "off"},
                !node.powered);
    for (const status::Device& device : node.devices) {
      const std::string health = device.failure ? "failed: " + *device.failure : "ok";
      table.add({node.unique_name, address, device.name, device.firmware,
                 device.celsius ? fmt::format("{:.0f} C", *device.celsius) : "-",
                 node.powered ? health : "off"},
                true);
    }
  }
  return table;
}

Table disk_table(const status::Report& report) {
  Table table({"DISK", "SIZE", "ACCESS", "LOGINS", "FILE"});
  for (const status::Node& node : report.nodes) {
    if (!node.selected) continue;
    for (size_t slot = 0; const status::Disk& disk : node.disks) {
      table.add(
          {fmt::format("{} slot {}", node.unique_name, ++slot), in_bytes(disk.bytes),
           disk.read_only ? "read-only" : "read-write", std::to_string(disk.logins), disk.file},
          disk.logins != 0);
    }
  }
  return table;
}

std::string port_notes(const status::Port& port) {
  std::string notes = port.is_sm ? "SM" : "";
  if (port.down()) add_phrase(notes, port.pulled ? "pulled" : port.physical_state);
  if (port.fault) add_phrase(notes, *port.fault);
  if (!port.errors.empty()) add_phrase(notes, in_words(port.errors));
  return notes;
}

// The problems name each dead node, so its ports and their peers get rows only if `all` is set.
Table port_table(const status::Report& report, bool all, bool by_name) {
  std::set<status::Peer> of_dead_nodes;
  std::set<status::Peer> notable;
  for (const status::Problem& problem : report.problems) {
    (is_dead_node(problem) ? of_dead_nodes : notable)
        .insert(problem.ports.begin(), problem.ports.end());
  }
  size_t ordinary = 0;
  Table table({"PORT", report.is_ethernet() ? "MAC" : "LID", "STATE", "RATE", "PEER", "SENT",
               "RECEIVED", "NOTES"});
  for (u32 index = 0; index < report.nodes.size(); ++index) {
    const status::Node& node = report.nodes[index];
    for (const status::Port& port : node.ports) {
      const status::Peer place{index, port.number};
      if (!by_name && (node.elsewhere || (node.kind == "switch" && !port.peer))) continue;
      const bool is_notable = notable.contains(place) || !node.devices.empty();
      if (!all && (of_dead_nodes.contains(place) || (!is_notable && ++ordinary > kMostRows))) {
        table.leave_out();
        continue;
      }
      table.add({port_name(report, place),
                 port.lid != 0 ? std::to_string(port.lid) : port.mac.value_or("-"), port.state,
                 port.rate.value_or("-"), port.peer ? port_name(report, *port.peer) : "-",
                 in_bytes(port.sent_bytes), in_bytes(port.received_bytes), port_notes(port)},
                is_notable);
    }
  }
  return table;
}

Table node_table(const status::Report& report) {
  Table table({"NODE", "KIND", "GUID", "POWER", "DESCRIPTION"});
  for (const status::Node& node : report.nodes) {
    if (!node.selected) continue;
    const char* power = node.powered ? "on" : "off";
    table.add({node.name, node.aggregates ? "aggregation node" : node.kind, node.guid,
               node.elsewhere ? "-" : power, node.description});
  }
  return table;
}

std::string queue_cell(const std::optional<status::WorkQueue>& queue) {
  if (!queue) return "-";
  return fmt::format("{} of {}, {} done", queue->depth, queue->size, queue->consumed);
}

std::string peer_cell(const status::Qp& qp) {
  if (!qp.remote_qp) return "-";
  return fmt::format("{} QP {:#x}",
                     qp.remote_gid.value_or(fmt::format("LID {}", qp.remote_lid.value_or(0))),
                     *qp.remote_qp);
}

std::string client_section(const status::Report& report, const status::Client& client,
                           size_t most_rows) {
  Table qps({"QP", "TYPE", "STATE", "PEER", "SEND QUEUE", "RECEIVE QUEUE"});
  for (const status::Qp& qp : client.qps) {
    const std::string state = qp.migration == "migrated" ? qp.state : qp.state + "," + qp.migration;
    qps.add({in_hex(qp.number), qp.type, state, peer_cell(qp), queue_cell(qp.send_queue),
             qp.srq ? fmt::format("SRQ {:#x}", *qp.srq) : queue_cell(qp.receive_queue)},
            qp.state != "RTS" || (qp.send_queue && qp.send_queue->depth != 0));
  }
  Table cqs({"CQ", "SIZE", "COMPLETIONS"});
  for (const status::Cq& cq : client.cqs) {
    cqs.add({in_hex(cq.number), std::to_string(cq.size), std::to_string(cq.completions)});
  }
  Table srqs({"SRQ", "TYPE", "SIZE", "LIMIT"});
  for (const status::Srq& srq : client.srqs) {
    srqs.add({in_hex(srq.number), srq.xrc ? "XRC" : "basic", std::to_string(srq.size),
              std::to_string(srq.limit)});
  }
  Table mrs({"MR", "ADDRESS", "LENGTH", "ACCESS", "BACKING"});
  for (const status::Mr& mr : client.mrs) {
    mrs.add({in_hex(mr.key), mr.address, in_bytes(mr.length), listed(mr.access), mr.backing},
            mr.backing != "shared");
  }

  std::string text =
      fmt::format("\nClient {} ({}) on {} {}\n", client.pid, printable(client.program),
                  printable(report.nodes.at(client.node).unique_name), client.device);
  for (const Table* table : {&qps, &cqs, &srqs, &mrs}) text += table->render("  ", most_rows);
  return text;
}

std::string explanation_section(std::span<const status::Explanation> all, size_t most) {
  if (all.empty()) return {};
  const auto shown = all.last(std::min(most, all.size()));
  std::string text = shown.size() == all.size()
                         ? "\nExplanations\n"
                         : fmt::format("\nExplanations, the last {} of {}\n", most, all.size());
  for (const status::Explanation& each : shown) {
    text += fmt::format("  {}  {}{}: {}\n", each.time.substr(each.time.find('T') + 1),
                        printable(each.node), each.pid ? fmt::format("[{}]", *each.pid) : "",
                        printable(each.cause));
  }
  return text;
}

// A host that manages several subnets, perhaps with one LID in all, is named with each port once.
std::string place_of(const status::Report& report, const status::SubnetManager& manager,
                     std::set<status::Peer>& named) {
  const status::Node& host = report.nodes.at(manager.node.value_or(0));
  if (std::ranges::count(report.subnet_managers, manager.node, &status::SubnetManager::node) == 1)
    return host.unique_name;
  for (const status::Port& port : host.ports) {
    const status::Peer place{manager.node.value_or(0), port.number};
    if (port.is_sm && port.lid == manager.lid && named.insert(place).second)
      return port_name(report, place);
  }
  return host.unique_name;
}

std::string fabric_section(const status::Report& report) {
  std::string text = fmt::format("Fabric  {}\nDaemon  {}, uhca {}, in {}\n", fabric_line(report),
                                 report.daemon_pid, report.version, printable(report.directory));
  for (const std::string& line : manager_lines(report)) text += fmt::format("SM      {}\n", line);
  return text;
}

}  // namespace

std::string fabric_line(const status::Report& report) {
  std::map<std::string, size_t> kinds;
  size_t linked = 0;
  size_t active = 0;
  for (const status::Node& node : report.nodes) {
    if (!node.selected) continue;
    const std::string kind = node.aggregates ? "aggregation node" : node.kind;
    ++kinds[node.elsewhere ? "remote node" : kind];
    if (node.elsewhere) continue;
    for (const status::Port& port : node.ports) {
      linked += port.peer || !report.software ? 1 : 0;
      active += port.active() ? 1 : 0;
    }
  }
  std::string line;
  for (const auto& [kind, count] : kinds) add_phrase(line, counted(count, kind));
  return fmt::format("{}; {} of {} ports active", report.software ? line : "real cards", active,
                     linked);
}

std::vector<std::string> manager_lines(const status::Report& report) {
  std::vector<std::string> lines;
  std::set<status::Peer> named;
  for (const status::SubnetManager& manager : report.subnet_managers) {
    std::string& line = lines.emplace_back(manager.kind);
    if (manager.node) line += " on " + printable(place_of(report, manager, named));
    if (manager.lid) line += fmt::format(", LID {}", *manager.lid);
  }
  if (lines.empty())
    lines.emplace_back(report.is_ethernet() ? "none, as Ethernet needs none" : "none");
  return lines;
}

std::string problem_section(std::span<const status::Problem> problems, bool all) {
  // The kinds take turns at the lines, so that a flood of one kind hides no other.
  std::map<std::string_view, size_t> counts;
  for (const status::Problem& problem : problems) ++counts[problem.kind];
  const auto lines_with = [&counts](size_t most) {
    size_t lines = 0;
    for (const auto& [kind, count] : counts) lines += std::min(count, most);
    return lines;
  };
  size_t most_of_a_kind = all ? SIZE_MAX : kMostProblems;
  while (!all && most_of_a_kind > 1 && lines_with(most_of_a_kind) > kMostProblems) --most_of_a_kind;

  std::string text = problems.empty() ? "" : "Problems\n";
  std::map<std::string_view, size_t> seen;
  for (const status::Problem& problem : problems) {
    const size_t rank = ++seen[problem.kind];
    if (rank > most_of_a_kind) continue;
    text += fmt::format("  {}\n", printable(problem.text));
    if (rank == most_of_a_kind && rank < counts[problem.kind])
      text +=
          fmt::format("    and {} more like it, which --all shows\n", counts[problem.kind] - rank);
  }
  return text;
}

std::string render_text(const status::Report& report, bool all, bool by_name) {
  const size_t most_rows = all ? SIZE_MAX : kMostRows;
  const size_t most_of_nodes = by_name ? SIZE_MAX : most_rows;
  std::string text;
  for (const std::string& section :
       {problem_section(report.problems, all),
        by_name ? node_table(report).render("", most_of_nodes) : fabric_section(report),
        host_table(report).render("", most_of_nodes), disk_table(report).render("", most_of_nodes),
        port_table(report, all || by_name, by_name).render("", most_of_nodes)}) {
    if (!section.empty()) text += (text.empty() ? "" : "\n") + section;
  }
  for (const status::Client& client : report.clients) {
    text += client_section(report, client, most_rows);
  }
  return text + explanation_section(report.explanations, all ? SIZE_MAX : kMostExplanations);
}

}  // namespace uhca::cli
