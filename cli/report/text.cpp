#include <algorithm>

#include "cli/report/render.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

constexpr size_t kMostRows = 20;
constexpr size_t kMostExplanations = 10;

std::string in_hex(u32 number) { return fmt::format("{:#x}", number); }

void add_phrase(std::string& list, std::string_view phrase) {
  list += fmt::format("{}{}", list.empty() ? "" : ", ", phrase);
}

std::string listed(const std::vector<std::string>& phrases) {
  std::string list;
  for (const std::string& phrase : phrases) add_phrase(list, phrase);
  return list.empty() ? "-" : list;
}

std::string fabric_line(const status::Report& report) {
  std::map<std::string, size_t> kinds;
  size_t linked = 0;
  size_t active = 0;
  for (const status::Node& node : report.nodes) {
    ++kinds[node.elsewhere ? "remote node" : node.kind];
    if (node.elsewhere) continue;
    for (const status::Port& port : node.ports) {
      linked += port.peer || !report.software ? 1 : 0;
      active += port.active() ? 1 : 0;
    }
  }
  std::string line;
  for (const auto& [kind, count] : kinds) {
    const char* plural = kind == "switch" ? "es" : "s";
    add_phrase(line, fmt::format("{} {}{}", count, kind, count == 1 ? "" : plural));
  }
  return fmt::format("{}; {} of {} ports active", report.software ? line : "real cards", active,
                     linked);
}

std::string manager_line(const status::Report& report) {
  const status::SubnetManager& manager = report.subnet_manager;
  std::string line = manager.kind;
  if (manager.node) line += fmt::format(" on {}", printable(report.nodes.at(*manager.node).name));
  if (manager.lid) line += fmt::format(", LID {}", *manager.lid);
  return line;
}

Table host_table(const status::Report& report) {
  Table table({"HOST", "ADDRESS", "DEVICE", "FIRMWARE", "TEMPERATURE", "HEALTH"});
  for (const status::Node& node : report.nodes) {
    if (node.kind != "host" || node.elsewhere) continue;
    const std::string address = node.addresses.empty() ? "-" : node.addresses[0];
    if (node.devices.empty()) table.add({node.name, address, "-", "-", "-", "-"});
    for (const status::Device& device : node.devices) {
      table.add({node.name, address, device.name, device.firmware,
                 device.celsius ? fmt::format("{:.0f} C", *device.celsius) : "-",
                 device.failure ? "failed: " + *device.failure : "ok"},
                true);
    }
  }
  return table;
}

std::string port_notes(const status::Port& port) {
  std::string notes = port.is_sm ? "SM" : "";
  if (port.state == "down") add_phrase(notes, port.physical_state);
  if (port.fault) add_phrase(notes, *port.fault);
  for (const auto& [name, count] : port.errors) {
    add_phrase(notes, fmt::format("{} {}", name, count));
  }
  return notes;
}

Table port_table(const status::Report& report) {
  const auto name_of = [&](const status::Node& node, u32 port) {
    return fmt::format("{}:{}", node.name, port);
  };
  Table table({"PORT", "LID", "STATE", "RATE", "PEER", "SENT", "RECEIVED", "NOTES"});
  for (const status::Node& node : report.nodes) {
    for (const status::Port& port : node.ports) {
      if (node.elsewhere || (node.kind == "switch" && !port.peer)) continue;
      table.add({name_of(node, port.number), port.lid != 0 ? std::to_string(port.lid) : "-",
                 port.state, port.rate.value_or("-"),
                 port.peer ? name_of(report.nodes.at(port.peer->node), port.peer->port) : "-",
                 in_bytes(port.sent_bytes), in_bytes(port.received_bytes), port_notes(port)},
                port.troubled() || !node.devices.empty());
    }
  }
  return table;
}

std::string queue_cell(const std::optional<status::WorkQueue>& queue) {
  if (!queue) return "-";
  return fmt::format("{} of {}, {} done", queue->depth, queue->size, queue->consumed);
}

std::string client_section(const status::Report& report, const status::Client& client,
                           size_t most_rows) {
  Table qps({"QP", "TYPE", "STATE", "PEER", "SEND QUEUE", "RECEIVE QUEUE"});
  for (const status::Qp& qp : client.qps) {
    qps.add({in_hex(qp.number), qp.type, qp.state,
             qp.remote_qp ? fmt::format("LID {} QP {:#x}", *qp.remote_lid, *qp.remote_qp) : "-",
             queue_cell(qp.send_queue),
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
                  printable(report.nodes.at(client.node).name), client.device);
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

}  // namespace

std::string render_text(const status::Report& report, bool all) {
  const size_t most_rows = all ? SIZE_MAX : kMostRows;
  std::string text = fmt::format(
      "Fabric  {}\nDaemon  {}, uhca {}, in {}\nSM      {}\n\n{}\n{}", fabric_line(report),
      report.daemon_pid, report.version, printable(report.directory), manager_line(report),
      host_table(report).render("", most_rows), port_table(report).render("", most_rows));
  for (const status::Client& client : report.clients) {
    text += client_section(report, client, most_rows);
  }
  return text + explanation_section(report.explanations, all ? SIZE_MAX : kMostExplanations);
}

}  // namespace uhca::cli
