#include "cli/report/survey.h"

#include <fnmatch.h>

#include <algorithm>
#include <functional>
#include <set>

#include "cli/report/problems.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

std::string first_word_of(const std::string& name) { return name.substr(0, name.find(' ')); }

bool has_guid(const status::Node& node, const std::string& name) {
  if (!name.starts_with("0x")) return false;
  char* end = nullptr;
  const u64 guid = std::strtoull(name.c_str(), &end, 16);
  return *end == '\0' && guid == std::strtoull(node.guid.c_str(), nullptr, 16);
}

// The ways are tried in turn, so a name that looks like a pattern still means its own node.
bool mark_matches(const status::Report& report, const std::string& name,
                  std::vector<bool>& chosen) {
  using status::Node;
  const auto fits = [&](const std::string& text) {
    return !text.empty() && fnmatch(name.c_str(), text.c_str(), 0) == 0;
  };
  const std::function<bool(const Node&)> ways[] = {
      [&](const Node& node) { return node.name == name; },
      [&](const Node& node) { return node.label == name || has_guid(node, name); },
      [&](const Node& node) { return first_word_of(node.name) == name; },
      [&](const Node& node) { return node.description == name; },
      [&](const Node& node) {
        return fits(node.name) || fits(first_word_of(node.name)) || fits(node.label) ||
               fits(node.description);
      }};
  return !name.empty() && std::ranges::any_of(ways, [&](const auto& matches) {
    bool found = false;
    for (size_t index = 0; index < report.nodes.size(); ++index) {
      if (matches(report.nodes[index])) chosen[index] = found = true;
    }
    return found;
  });
}

}  // namespace

Result<std::vector<bool>> match_nodes(const status::Report& report,
                                      const std::vector<std::string>& names) {
  std::vector<bool> chosen(report.nodes.size());
  for (const std::string& name : names) {
    if (mark_matches(report, name, chosen)) continue;
    return fail(ENOENT, "no node matches \"{}\": `uhca status --all` lists them, such as \"{}\"",
                printable(name), printable(report.nodes.at(0).name));
  }
  return chosen;
}

void keep_only(status::Report& report, const std::vector<bool>& chosen) {
  std::vector<status::Node> all = std::exchange(report.nodes, {});
  std::vector<std::optional<u32>> places(all.size());
  std::set<std::string> names;
  for (u32 index = 0; index < all.size(); ++index) {
    if (!chosen[index]) continue;
    places[index] = report.nodes.size();
    names.insert(report.nodes.emplace_back(std::move(all[index])).name);
  }
  std::vector<status::Node> others;
  const auto renumber = [&](u32& index) {
    if (!places[index]) {
      places[index] = report.nodes.size() + others.size();
      status::Node& other = others.emplace_back(std::move(all[index]));
      other.ports.clear();
      other.devices.clear();
      other.disks.clear();
      other.selected = false;
    }
    index = *places[index];
  };

  for (status::Node& node : report.nodes) {
    for (status::Port& port : node.ports) {
      if (port.peer) renumber(port.peer->node);
    }
  }
  std::erase_if(report.problems, [&](status::Problem& problem) {
    // The lack of any manager concerns every node.
    const bool is_general = !problem.node && problem.ports.empty();
    std::erase_if(problem.ports, [&](status::Peer end) { return !chosen[end.node]; });
    return !is_general && problem.ports.empty() && !(problem.node && chosen[*problem.node]);
  });
  for (status::Problem& problem : report.problems) {
    if (problem.node) renumber(*problem.node);
    for (status::Peer& end : problem.ports) renumber(end.node);
  }
  std::erase_if(report.clients, [&](const auto& client) { return !chosen[client.node]; });
  for (status::Client& client : report.clients) renumber(client.node);
  if (report.subnet_manager.node) renumber(*report.subnet_manager.node);
  for (status::SubnetManager& manager : report.subnet_managers) {
    if (manager.node) renumber(*manager.node);
  }
  std::erase_if(report.explanations, [&](const auto& each) { return !names.contains(each.node); });
  std::ranges::move(others, std::back_inserter(report.nodes));
}

Result<status::Report> survey(const FabricHandle& fabric, const std::vector<std::string>& names,
                              Detail detail) {
  status::Report report = TRY(fetch_report(fabric, detail));
  report.problems = find_problems(report);
  if (!names.empty()) keep_only(report, TRY(match_nodes(report, names)));
  return report;
}

}  // namespace uhca::cli
