#include "cli/health/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/report/phrases.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

namespace health = mad::health;

// The worst comes first.
constexpr std::array<std::string_view, 10> kFindingKinds{
    "unfinished",   "port_down", "hot",    "no_answer",      "link_lost",
    "power_supply", "fan",       "no_lid", "limited_member", "too_far"};

const char* kind_of_node(health::NodeType type) {
  if (type == health::NodeType::kSwitch) return "switch";
  return type == health::NodeType::kRouter ? "router" : "host";
}

Verdict::Node describe_surveyed(const health::Node& found) {
  static constexpr std::array kStates{"ok", "failed", "absent"};
  const health::Readings& readings = found.readings;
  Verdict::Node node{.description = found.description,
                     .kind = kind_of_node(found.type),
                     .guid = fmt::format("{:#018x}", raw(found.guid)),
                     .lid = raw(found.lid),
                     .route = "0",
                     .led = readings.led,
                     .firmware = readings.firmware,
                     .uptime_seconds = readings.uptime_seconds};
  for (const u8 port : found.route) node.route += fmt::format(",{}", port);
  if (readings.source)
    node.source = readings.source == health::Source::kRegisters ? "registers" : "baseboard";
  for (const auto& [index, name, celsius, limit, hot] : readings.sensors)
    node.sensors.push_back(
        {name.empty() ? fmt::format("sensor{}", index) : name, celsius, limit, hot});
  for (const auto& [index, rpm, failed] : readings.fans)
    node.fans.push_back({fmt::format("fan{}", index), rpm, failed});
  for (const auto& [index, state, watts] : readings.supplies)
    node.power_supplies.push_back({fmt::format("psu{}", index), kStates[raw(state)], watts});
  return node;
}

// Descriptions need not be unique, and a node may have given none.
std::string name_surveyed(const Verdict::Node& node) {
  if (node.description.empty()) return node.guid;
  return fmt::format("{} ({})", node.description,
                     node.lid != 0 ? fmt::format("LID {}", node.lid) : node.guid);
}

void judge_node(const health::Survey& survey, u32 index, Verdict& verdict) {
  const health::Node& found = survey.nodes[index];
  const Verdict::Node& node = verdict.nodes[index];
  const auto add = [&](const char* kind, std::string_view text, const std::vector<u8>& ports = {}) {
    verdict.problems.push_back(
        {kind, fmt::format("{}: {}", name_surveyed(node), text), index, ports});
  };
  const auto add_ports = [&](const char* kind, const std::vector<u8>& ports, const char* before,
                             const char* after) {
    if (ports.empty()) return;
    add(kind,
        fmt::format("{} port{} {}{}", before, ports.size() == 1 ? "" : "s", fmt::join(ports, ", "),
                    after),
        ports);
  };

  for (const Verdict::Sensor& sensor : node.sensors) {
    if (!sensor.hot) continue;
    add("hot", fmt::format("{} is hot: {} C, above {} C", sensor.name, sensor.celsius,
                           sensor.limit.value_or(0)));
  }
  for (const Verdict::Fan& fan : node.fans) {
    if (!fan.failed) continue;
    add("fan", fan.rpm == 0
                   ? fan.name + " has stopped"
                   : fmt::format("{} turns at {} rpm, outside its limits", fan.name, fan.rpm));
  }
  for (const Verdict::Supply& supply : node.power_supplies) {
    if (supply.state == "ok") continue;
    add("power_supply", supply.name + (supply.state == "absent" ? " is absent" : " has failed"));
  }
  if (!found.unanswered.empty()) add("no_answer", "no answer to " + found.unanswered);
  add_ports("no_answer", found.silent_ports, "nothing answers behind",
            ", though the link is up: a bad cable, a hung node or another M_Key");
  add_ports("link_lost", found.lost_ports, "the link is lost at",
            ": the node behind is off, or the cable is out");
  add_ports("too_far", found.too_far_ports, "no directed route is long enough to pass", "");

  const char* unread = ", so power supplies and lost links cannot be checked";
  if (index == 0 && !survey.finished)
    add("unfinished", "the sweep from here did not end in time: raise --deadline");
  if (!found.unanswered.empty()) return;
  if (index == 0 && !survey.port_is_up) {
    add("port_down", "the local port is down, so no other node can be reached");
  } else if (index == 0 && !survey.port_is_active) {
    add("no_lid", fmt::format("no subnet manager has made the local port active{}", unread));
  } else if (index == 0 && survey.finished && !survey.port_is_full_member) {
    add("limited_member",
        fmt::format("the local port is not a full member of the default partition{}: sweep from "
                    "the subnet manager's host",
                    unread));
  } else if (survey.finished && survey.port_is_active && node.lid == 0) {
    add("no_lid", fmt::format("the subnet manager has given it no LID{}", unread));
  }
}

template <class Part>
std::string list_parts(const std::vector<Part>& parts, auto describe) {
  std::string list;
  for (const Part& part : parts) add_phrase(list, describe(part), " ");
  return list.empty() ? "-" : list;
}

std::string tabulate_readings(const Verdict& verdict) {
  Table table({"NODE", "LID", "CELSIUS", "FANS", "SUPPLIES", "LED"});
  for (const Verdict::Node& node : verdict.nodes) {
    table.add(
        {node.description.empty() ? node.guid : node.description, std::to_string(node.lid),
         list_parts(node.sensors, [](const auto& each) { return fmt::format("{}", each.celsius); }),
         list_parts(node.fans, [](const auto& each) { return std::to_string(each.rpm); }),
         list_parts(node.power_supplies, [](const auto& each) { return each.state; }),
         node.led == true ? "on" : "-"});
  }
  return table.render("", SIZE_MAX) + "\n";
}

std::string summarize_sweep(const Verdict& verdict) {
  const auto count = [&](const char* kind) {
    return static_cast<size_t>(std::ranges::count(verdict.nodes, kind, &Verdict::Node::kind));
  };
  const auto unread =
      std::ranges::count_if(verdict.nodes, [](const auto& node) { return !node.source; });
  std::string text = fmt::format("Swept {} and {}", counted(count("switch"), "switch"),
                                 counted(count("host"), "host"));
  if (count("router") != 0) text += ", and " + counted(count("router"), "router");
  text += fmt::format(
      ": {}.\n", verdict.healthy ? "no problems" : counted(verdict.problems.size(), "problem"));
  if (unread != 0) text += fmt::format("{} gave no readings.\n", counted(unread, "node"));
  if (count("router") != 0)
    text += "This is the local subnet only. For one behind a router, sweep from a host in it.\n";
  return text;
}

}  // namespace

Verdict judge(const health::Survey& survey) {
  Verdict verdict{.requests = survey.requests};
  for (const health::Node& node : survey.nodes) verdict.nodes.push_back(describe_surveyed(node));
  for (u32 index = 0; index < survey.nodes.size(); ++index) judge_node(survey, index, verdict);
  std::ranges::stable_sort(verdict.problems, {}, [](const Verdict::Problem& problem) {
    return std::ranges::find(kFindingKinds, problem.kind);
  });
  verdict.healthy = verdict.problems.empty();
  return verdict;
}

std::string render_verdict(const Verdict& verdict, bool all) {
  std::string text = all ? tabulate_readings(verdict) : "";
  for (const Verdict::Problem& problem : verdict.problems)
    text += printable(problem.text, SIZE_MAX) + "\n";
  return text + summarize_sweep(verdict);
}

}  // namespace uhca::cli
