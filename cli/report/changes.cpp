#include "cli/report/changes.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "cli/report/cables.h"
#include "cli/report/phrases.h"
#include "cli/report/problems.h"
#include "cli/report/render.h"

namespace uhca::cli {
namespace {

// A counter that has fallen was reset, so all that it holds is new.
u64 growth(u64 before, u64 now) { return now >= before ? now - before : now; }

// A problem stays the same while only its consequences change.
std::string identity_of(const status::Report& report, const status::Problem& problem) {
  if (problem.node) return problem.kind + report.nodes[*problem.node].guid;
  if (problem.ports.empty()) return problem.kind;
  const status::Peer first = problem.ports[0];
  std::string identity =
      fmt::format("{}{}:{} ", problem.kind, report.nodes[first.node].guid, first.port);
  if (is_of_kind(problem, Trouble::kSlowLink)) identity += port_at(report, first).rate.value_or("");
  if (is_of_kind(problem, Trouble::kFault)) identity += port_at(report, first).fault.value_or("");
  return identity;
}

// Adds an event for each problem of `report` that `other` lacks. Errors have events of their own.
void add_problems_only_in(const status::Report& report, const status::Report& other,
                          const char* kind, const char* prefix, Changes& changes) {
  std::set<std::string> shared;
  for (const status::Problem& problem : other.problems) shared.insert(identity_of(other, problem));
  for (const status::Problem& problem : report.problems) {
    if (!is_of_kind(problem, Trouble::kErrors) && !shared.contains(identity_of(report, problem)))
      changes.events.push_back({kind, prefix + problem.text});
  }
}

std::string masters_of(const status::Report& report) {
  std::string list;
  for (const std::string& line : manager_lines(report)) add_phrase(list, line, "; ");
  return list;
}

// Both ends of a cable see it come or go, and this reports it for one of them.
void add_recabling(const status::Report& report, const status::Report& other, status::Peer place,
                   const char* verb, Changes& changes) {
  const auto& peer = report.nodes[place.node].ports[place.port - 1].peer;
  const auto& other_peer = other.nodes[place.node].ports[place.port - 1].peer;
  if (!peer || (*peer < place && report.nodes[peer->node].selected)) return;
  if (other_peer && other_peer->port == peer->port &&
      other.nodes[other_peer->node].guid == report.nodes[peer->node].guid) {
    return;
  }
  changes.events.push_back({"cable", fmt::format("{} - {} was {}", port_name(report, place),
                                                 port_name(report, *peer), verb)});
}

// Adds an event for each switch that has restarted since `before`. Returns the ports that show it.
std::set<status::Peer> add_restarts(const status::Report& before, const status::Report& now,
                                    Changes& changes) {
  std::set<status::Peer> ports;
  for (const status::Problem& problem : now.problems) {
    if (!is_of_kind(problem, Trouble::kErrors) || !problem.node) continue;
    const size_t dropped = std::ranges::count_if(problem.ports, [&](status::Peer end) {
      return links_downed(port_at(now, end)) > links_downed(port_at(before, end));
    });
    // The problem lists both ends of each cable, and only the far ones count.
    if (4 * dropped <= problem.ports.size()) continue;
    changes.events.push_back({"errors", problem.text});
    ports.insert(problem.ports.begin(), problem.ports.end());
  }
  return ports;
}

void add_activity(const status::Node& node, const status::Port& before, const status::Port& now,
                  bool had_outage, Changes& changes) {
  const auto rate = [&](u64 status::Port::* counter) {
    const double grown = growth(before.*counter, now.*counter);
    constexpr double kMost = 0x1p62;  // A counter that was set by hand may have leapt.
    return grown == 0 ? 0 : static_cast<u64>(std::min(std::ceil(grown / changes.seconds), kMost));
  };
  PortActivity activity{.port = now.number,
                        .sent_bytes_per_second = rate(&status::Port::sent_bytes),
                        .received_bytes_per_second = rate(&status::Port::received_bytes),
                        .sent_packets_per_second = rate(&status::Port::sent_packets),
                        .received_packets_per_second = rate(&status::Port::received_packets)};
  status::Counts unexplained;
  for (const auto& [name, count] : now.errors) {
    const auto old = before.errors.find(name);
    const u64 grown = growth(old != before.errors.end() ? old->second : 0, count);
    if (grown == 0) continue;
    activity.new_errors.emplace(name, grown);
    if (!had_outage || !follows_from_outage(name)) unexplained.emplace(name, grown);
  }
  if (!unexplained.empty()) {
    changes.events.push_back({"errors", fmt::format("{}:{} has new errors: {}", node.unique_name,
                                                    now.number, in_words(unexplained))});
  }
  if (activity.sent_bytes_per_second + activity.received_bytes_per_second == 0 &&
      activity.new_errors.empty()) {
    return;
  }
  activity.node = node.name;
  activity.guid = node.guid;
  changes.ports.push_back(std::move(activity));
}

}  // namespace

Changes compare_reports(const status::Report& before, const status::Report& now, double seconds) {
  Changes changes{.seconds = seconds};
  for (const status::Problem& problem : now.problems)
    changes.problems.push_back({problem.kind, problem.text});
  add_problems_only_in(before, now, "cleared", "cleared: ", changes);
  add_problems_only_in(now, before, "problem", "", changes);
  if (masters_of(before) != masters_of(now)) {
    changes.events.push_back(
        {"manager", fmt::format("the SM is now {} (was {})", masters_of(now), masters_of(before))});
  }
  const std::set<status::Peer> restarted = add_restarts(before, now, changes);
  for (u32 index = 0; index < now.nodes.size() && now.nodes[index].selected; ++index) {
    const status::Node& node = now.nodes[index];
    const status::Node& old = before.nodes.at(index);
    if (node.description != old.description) {
      changes.events.push_back({"description", fmt::format("{} is now described as \"{}\"",
                                                           node.unique_name, node.description)});
    }
    for (const status::Port& port : node.ports) {
      add_recabling(before, now, {index, port.number}, "removed", changes);
      add_recabling(now, before, {index, port.number}, "added", changes);
      add_activity(node, old.ports.at(port.number - 1), port,
                   port.down() || restarted.contains({index, port.number}), changes);
    }
  }
  std::ranges::stable_sort(changes.ports, std::greater(), [](const PortActivity& port) {
    return port.sent_bytes_per_second + port.received_bytes_per_second;
  });
  return changes;
}

}  // namespace uhca::cli
