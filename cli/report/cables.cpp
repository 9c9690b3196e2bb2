#include "cli/report/cables.h"

#include "base/text.h"
#include "cli/report/phrases.h"

namespace uhca::cli {
namespace {

constexpr u32 kNoTier = UINT32_MAX;

// A node's tier is its distance from the nearest host.
std::vector<u32> find_tiers(const status::Report& report) {
  std::vector<u32> tiers(report.nodes.size(), kNoTier);
  std::vector<u32> queue;
  for (u32 index = 0; index < report.nodes.size(); ++index) {
    if (report.nodes[index].kind != "host" || report.nodes[index].aggregates) continue;
    tiers[index] = 0;
    queue.push_back(index);
  }
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const status::Port& port : report.nodes[queue[next]].ports) {
      if (!port.peer || tiers[port.peer->node] != kNoTier ||
          report.nodes[port.peer->node].kind != "switch") {
        continue;
      }
      tiers[port.peer->node] = tiers[queue[next]] + 1;
      queue.push_back(port.peer->node);
    }
  }
  return tiers;
}

using RateCounts = std::map<std::string_view, size_t>;

// The links between two tiers are alike.
struct Likeness {
  std::vector<const Link*> links;
  RateCounts rates;
  std::map<u32, RateCounts> rates_by_node;

  // Of two rates that are as common, this gives the faster.
  std::string_view usual_rate() const {
    const auto rank = [](const auto& entry) {
      return std::pair(entry.second, gigabits_of(entry.first));
    };
    return std::ranges::max_element(rates, {}, rank)->first;
  }

  // A switch on which all such links have one rate is an older part of the fabric, and not a fault.
  bool is_uniform_at(status::Peer end) const {
    const RateCounts& own = rates_by_node.at(end.node);
    return own.size() == 1 && own.begin()->second > 1;
  }
};

}  // namespace

std::vector<Link> list_links(const status::Report& report) {
  std::vector<Link> links;
  for (u32 index = 0; index < report.nodes.size(); ++index) {
    if (report.nodes[index].elsewhere) continue;
    for (const status::Port& port : report.nodes[index].ports) {
      const status::Peer place{index, port.number};
      if (!report.software) {
        links.push_back({{place}, &port});
      } else if (port.peer && (place < *port.peer || report.nodes[port.peer->node].elsewhere)) {
        links.push_back({{place, *port.peer}, &port});
      }
    }
  }
  return links;
}

std::string link_name(const status::Report& report, const Link& link) {
  std::string name;
  for (const status::Peer end : link.ends) add_phrase(name, port_name(report, end), " - ");
  return name;
}

double gigabits_of(std::string_view rate) {
  static const std::map<std::string_view, double> kLanes{{"SDR", 2.5},  {"DDR", 5},   {"QDR", 10},
                                                         {"FDR10", 10}, {"FDR", 14},  {"EDR", 25},
                                                         {"HDR", 50},   {"NDR", 100}, {"XDR", 200}};
  const double number = parse_number<double>(take_until(rate, "x ")).value_or(0);
  const auto lane = kLanes.find(rate);
  return lane != kLanes.end() ? number * lane->second : number;
}

std::map<const Link*, std::string> find_slower_than_like(const status::Report& report,
                                                         const std::vector<Link>& links) {
  const std::vector<u32> tiers = find_tiers(report);
  std::map<std::pair<u32, u32>, Likeness> groups;
  for (const Link& link : links) {
    if (!link.port->best_rate) continue;
    const auto [lower, upper] =
        std::minmax(tiers[link.ends.front().node], tiers[link.ends.back().node]);
    if (upper == kNoTier) continue;  // Aggregation nodes and routers have rates of their own.
    Likeness& group = groups[{lower, upper}];
    group.links.push_back(&link);
    ++group.rates[*link.port->best_rate];
  }

  std::map<const Link*, std::string> slower;
  for (auto& [between, group] : groups) {
    if (group.rates.size() == 1) continue;
    for (const Link* link : group.links) {
      for (const status::Peer end : link->ends)
        ++group.rates_by_node[end.node][*link->port->best_rate];
    }
    const std::string_view usual = group.usual_rate();
    for (const Link* link : group.links) {
      const std::string& rate = *link->port->best_rate;
      // Nobody builds a 1x link among wider ones, but clusters do mix generations and 2x splitters.
      const bool lost_lanes = rate.starts_with("1x") && !usual.starts_with("1x");
      const bool is_odd =
          gigabits_of(rate) < gigabits_of(usual) &&
          2 * group.rates.at(rate) <= group.rates.at(usual) &&
          std::ranges::none_of(
              link->ends,
              [&, &group = group](status::Peer end) {
                return report.nodes[end.node].kind == "switch" && group.is_uniform_at(end);
              });
      if (lost_lanes || is_odd) slower.emplace(link, usual);
    }
  }
  return slower;
}

}  // namespace uhca::cli
