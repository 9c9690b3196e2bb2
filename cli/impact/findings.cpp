#include "cli/impact/findings.h"

#include <cmath>
#include <functional>

#include "cli/impact/credit_loop.h"
#include "cli/impact/paths.h"
#include "cli/impact/spread.h"

namespace uhca::impact {
namespace {

// A cable is unbalanced past this multiple of its even spread.
constexpr double kTolerableImbalance = 1.25;

// Rounding also hides the errors of the sums, so that equal loads compare as equal.
double in_hundredths(double routes) { return std::round(routes * 100) / 100; }

// Puts the results of the analysis in the user's terms.
class Assessor {
 public:
  Assessor(const std::vector<status::Node>& nodes, const Tables& tables,
           std::span<const ipc::Part> failing)
      : nodes_(nodes),
        failing_(failing),
        network_(nodes, tables, failing),
        routes_(follow_routes(network_)),
        even_(spread_evenly(network_, When::kNow)) {}

  Outage outage() const {
    Outage outage{survey()};
    for (const ipc::Part& part : failing_) outage.parts.push_back(describe(part));
    outage.disturbed = routes_.disturbed;
    outage.cut = outage.pairs - outage.disconnected - count_joined_pairs(network_, When::kAfter);
    for (const u32 host : find_lost_hosts(network_)) {
      outage.lost_nodes.push_back(network_.hosts[host].node);
      outage.lost.push_back(name_of(network_.hosts[host].node));
    }
    for (const Host& host : network_.hosts) {
      const bool lost = std::ranges::binary_search(outage.lost_nodes, host.node);
      if (loses_master(host.node, lost)) outage.lost_managers.push_back(name_of(host.node));
    }
    const std::vector<double> after = spread_evenly(network_, When::kAfter);
    outage.busiest_if_even_after = busiest(after);
    for (const Switch& each : network_.switches) {
      for (const u32 exit : each.trunks) {
        outage.load_changes.push_back(
            {network_.exits[exit].port, in_hundredths(even_[exit]), in_hundredths(after[exit])});
      }
    }
    return outage;
  }

  Ranking ranking() const {
    Ranking ranking{survey()};
    ranking.unreachable_hosts = unreachable_hosts();
    for (const u32 exit : find_credit_loop(network_, routes_.turns)) {
      ranking.credit_loop.push_back(hop(exit));
    }
    ranking.unbalanced = unbalanced();

    const Cuts cuts = count_cuts(network_);
    for (u32 index = 0; const Switch& each : network_.switches) {
      if (!each.imaginary()) {
        ranking.switches.push_back(
            {describe({each.node}), cuts.by_switch[index], routes_.pairs_by_switch[index]});
      }
      ++index;
    }
    for (u32 index = 0; const Cable& cable : network_.cables) {
      ranking.cables.push_back({describe({cable.first.node, cable.first.port}),
                                cuts.by_cable[index], routes_.pairs_by_cable[index]});
      ++index;
    }
    const auto cost = [](const RankedPart& part) { return std::pair(part.cut, part.disturbed); };
    std::ranges::stable_sort(ranking.switches, std::greater(), cost);
    std::ranges::stable_sort(ranking.cables, std::greater(), cost);
    return ranking;
  }

 private:
  const std::string& name_of(u32 node) const { return nodes_[node].unique_name; }
  std::string name_of(status::Peer port) const {
    return fmt::format("{}:{}", name_of(port.node), port.port);
  }
  std::string name_of_peer(status::Peer port) const {
    return name_of(*nodes_[port.node].ports[port.port - 1].peer);
  }

  Part describe(ipc::Part part) const {
    if (part.port != 0) {
      const status::Peer port{part.node, part.port};
      const Cable& cable = network_.cables[network_.cable_at[part.node][part.port - 1]];
      return {name_of(port), "cable", name_of_peer(port), !cable.up, part};
    }
    const auto is_up = [&](u32 cable) { return cable != kNone && network_.cables[cable].up; };
    return {name_of(part.node), nodes_[part.node].kind, std::nullopt,
            std::ranges::none_of(network_.cable_at[part.node], is_up), part};
  }

  Hop hop(u32 exit) const {
    return {name_of(network_.exits[exit].port), name_of_peer(network_.exits[exit].port)};
  }

  template <class Number>
  std::optional<Load> busiest(const std::vector<Number>& loads) const {
    std::optional<Load> worst;
    for (const Switch& each : network_.switches) {
      for (const u32 exit : each.trunks) {
        const double routes = in_hundredths(loads[exit]);
        if (routes > (worst ? worst->routes : 0)) worst = Load{hop(exit), routes};
      }
    }
    return worst;
  }

  Survey survey() const {
    Survey survey{.hosts = network_.hosts.size(),
                  .pairs = network_.pairs(),
                  .disconnected = network_.pairs() - count_joined_pairs(network_, When::kNow),
                  .looping = routes_.looping,
                  .busiest = busiest(routes_.load),
                  .busiest_if_even = busiest(even_)};
    for (const Unreached& each : routes_.unreached) survey.unreachable += each.sources;
    return survey;
  }

  // A standby manager's port has IsSM too, but it names another port as its master.
  bool loses_master(u32 node, bool node_is_lost) const {
    return std::ranges::any_of(nodes_[node].ports, [&](const status::Port& port) {
      if (!port.is_sm || port.sm_lid != port.lid || !port.peer) return false;
      const Cable& cable = network_.cables[network_.cable_at[node][port.number - 1]];
      return cable.up && (cable.failing || node_is_lost);
    });
  }

  std::vector<UnreachedHost> unreachable_hosts() const {
    std::vector<UnreachedHost> hosts;
    for (const Unreached& each : routes_.unreached) {
      hosts.push_back({name_of(network_.hosts[each.host].node), each.sources,
                       name_of(network_.hosts[each.first_source].node)});
      if (each.last_switch == kNone || network_.switches[each.last_switch].imaginary()) continue;
      hosts.back().last_switch = name_of(network_.switches[each.last_switch].node);
    }
    std::ranges::stable_sort(hosts, std::greater(), &UnreachedHost::sources);
    return hosts;
  }

  std::vector<Imbalance> unbalanced() const {
    std::vector<Imbalance> found;
    for (const Switch& each : network_.switches) {
      for (const u32 exit : each.trunks) {
        const double routes = routes_.load[exit];
        const double even = in_hundredths(even_[exit]);
        // A table cannot split one route, so the share is rounded up.
        if (routes > kTolerableImbalance * std::ceil(even)) {
          found.push_back({{hop(exit), routes}, even});
        }
      }
    }
    std::ranges::stable_sort(found, std::greater(), [](const Imbalance& each) {
      return std::pair(each.routes, -each.even_spread);
    });
    return found;
  }

  const std::vector<status::Node>& nodes_;
  std::span<const ipc::Part> failing_;
  Network network_;
  Routes routes_;
  std::vector<double> even_;
};

}  // namespace

Outage assess_outage(const std::vector<status::Node>& nodes, const Tables& tables,
                     std::span<const ipc::Part> parts) {
  return Assessor(nodes, tables, parts).outage();
}

Ranking rank_parts(const std::vector<status::Node>& nodes, const Tables& tables) {
  return Assessor(nodes, tables, {}).ranking();
}

}  // namespace uhca::impact
