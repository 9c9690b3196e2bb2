// Compares the analysis with a plain walk of every route, on random fabrics with flawed tables.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "cli/impact/findings.h"
#include "cli/impact/spread.h"

namespace uhca::impact {
namespace {

using End = std::pair<u32, u32>;  // a node and a port
using Pair = std::pair<u32, u32>;
using Pairs = std::set<Pair>;
using Parts = std::vector<ipc::Part>;

struct Route {
  std::vector<End> exits;  // The first is the source's port.
  bool arrives = false;
  bool loops = false;
};

class RandomFabric {
 public:
  explicit RandomFabric(u32 seed) : random_(seed) {
    // Cables at random seldom make a credit loop, so some fabrics begin as a ring.
    const u32 ring = below(4) == 0 ? 4 + below(3) : 0;
    for (u32 i = 0; i < ring; ++i) add_node("switch", 4);
    for (u32 i = 0; i < ring; ++i) add_cable({i, 1}, {(i + 1) % ring, 2});
    for (u32 i = ring == 0 ? below(8) : 0; i > 0; --i) add_node("switch", 2 + below(5));
    for (u32 i = 1 + ring + below(8); i > 0; --i) add_node("host", 1 + below(3) / 2);
    if (below(3) == 0) add_node("router", 2);
    if (below(3) == 0) add_node("host", 1).aggregates = true;
    std::vector<End> free;
    for (u32 node = 0; node < nodes.size(); ++node) {
      if (nodes[node].kind == "host" && !nodes[node].aggregates) hosts.push_back(node);
      for (const status::Port& each : nodes[node].ports) {
        if (!each.peer) free.emplace_back(node, each.number);
      }
    }
    std::ranges::shuffle(free, random_);
    for (size_t i = below(3); i + 1 < free.size(); i += 2) {
      const bool chord = ring != 0 && is_switch(free[i].first) && is_switch(free[i + 1].first);
      if (!chord) add_cable(free[i], free[i + 1]);
    }
    write_tables();
  }

  u32 below(u32 limit) { return random_() % limit; }
  const status::Port& port(End end) const { return nodes[end.first].ports[end.second - 1]; }
  End peer(End end) const { return {port(end).peer->node, port(end).peer->port}; }
  bool is_switch(u32 node) const { return nodes[node].kind == "switch"; }
  std::string name(End end) const {
    return fmt::format("{}:{}", nodes[end.first].name, end.second);
  }

  std::vector<End> ends(u32 node) const {
    std::vector<End> cabled;
    for (const status::Port& each : nodes[node].ports) {
      if (each.peer) cabled.emplace_back(node, each.number);
    }
    return cabled;
  }

  bool fails(End end, const Parts& parts) const {
    return std::ranges::any_of(parts, [&](ipc::Part part) {
      return std::ranges::any_of(std::array{end, peer(end)}, [&](End each) {
        return part.node == each.first && (part.port == 0 || part.port == each.second);
      });
    });
  }
  bool works(End end, const Parts& parts) const {
    return port(end).state != "down" && !fails(end, parts);
  }

  // Gives the number of cables from a host's port to each switch and to each host's port.
  std::map<End, u32> distances(End from, const Parts& parts) const {
    std::map<End, u32> found;
    std::vector<std::pair<End, u32>> pending{{from, 1}};
    for (size_t i = 0; i < pending.size(); ++i) {
      const auto [exit, distance] = pending[i];
      if (!works(exit, parts)) continue;
      const End entry = peer(exit);
      if (!found.emplace(place(entry), distance).second || !is_switch(entry.first)) continue;
      for (const End& onward : ends(entry.first)) pending.emplace_back(onward, distance + 1);
    }
    return found;
  }
  End place(End end) const { return is_switch(end.first) ? End{end.first, 0} : end; }

  Pairs joined(const Parts& parts) const {
    Pairs pairs;
    for_each_port_pair([&](End from, End to) {
      if (distances(from, parts).contains(to)) pairs.emplace(from.first, to.first);
    });
    return pairs;
  }

  std::multimap<Pair, Route> routes() const {
    std::multimap<Pair, Route> all;
    for_each_port_pair([&](End from, End to) {
      for (u32 i = 0; port(to).active() && i < 1U << port(to).lmc; ++i) {
        all.emplace(Pair{from.first, to.first}, walk(from, to, port(to).lid + i));
      }
    });
    return all;
  }

  // Sends each route as a fluid, which divides at every switch.
  std::map<End, double> even_loads(const Parts& parts) const {
    std::map<End, double> loads;
    for_each_port_pair([&](End from, End to) {
      const auto distance = distances(to, parts);
      if (!distance.contains(from)) return;
      std::vector<std::pair<End, double>> pending{{from, 1 << port(to).lmc}};
      while (!pending.empty()) {
        const auto [exit, amount] = pending.back();
        pending.pop_back();
        const u32 at = peer(exit).first;
        if (!is_switch(at)) continue;
        std::vector<End> closer = ends(at);
        std::erase_if(closer, [&](End each) {
          return !works(each, parts) || !is_switch(peer(each).first) ||
                 distance.at(place(peer(each))) >= distance.at({at, 0});
        });
        for (const End& each : closer) {
          loads[each] += amount / closer.size();
          pending.emplace_back(each, amount / closer.size());
        }
      }
    });
    return loads;
  }

  std::vector<status::Node> nodes;
  std::vector<u32> hosts;
  Tables tables;

 private:
  status::Node& add_node(const char* kind, u32 ports) {
    status::Node& node = nodes.emplace_back(status::Node{fmt::format("n{}", nodes.size()), kind});
    node.unique_name = node.name;
    for (u32 number = 1; number <= ports; ++number) node.ports.push_back({number, "down"});
    return node;
  }

  void add_cable(End first, End second) {
    const char* state = std::array{"down", "init", "active"}[std::min(below(20), 2U)];
    for (const auto& [near, far] : {std::pair(first, second), std::pair(second, first)}) {
      status::Port& end = nodes[near.first].ports[near.second - 1];
      end.peer = {far.first, far.second};
      end.state = state;
    }
  }

  // Most entries lead along a shortest path, and the rest anywhere.
  void write_tables() {
    tables.resize(nodes.size());
    const u32 lmc = below(4) / 2 * (1 + below(2));
    const u32 flaws = std::array{0, 0, 5, 40}[below(4)];
    u32 lid = 0;
    for (const u32 host : hosts) {
      for (const End& to : ends(host)) {
        status::Port& end = nodes[host].ports[to.second - 1];
        end.lid = lid += 1 << lmc;
        end.lmc = lmc;
        for (const auto distance = distances(to, {}); const auto& [at, hops] : distance) {
          if (!is_switch(at.first)) continue;
          std::vector<End> closer = ends(at.first);
          std::erase_if(closer, [&, hops = hops](End each) {
            if (peer(each) == to) return false;
            return !works(each, {}) || !is_switch(peer(each).first) ||
                   distance.at(place(peer(each))) >= hops;
          });
          tables[at.first].resize(lid + (1 << lmc), 0xff);
          for (u32 i = 0; i < 1U << lmc; ++i) {
            tables[at.first][lid + i] =
                below(100) < flaws ? below(8) : closer[below(closer.size())].second;
          }
        }
      }
    }
  }

  void for_each_port_pair(const auto& visit) const {
    for (const u32 source : hosts) {
      for (const u32 destination : hosts) {
        if (source == destination) continue;
        for (const End& from : ends(source)) {
          for (const End& to : ends(destination)) visit(from, to);
        }
      }
    }
  }

  Route walk(End exit, End to, u32 lid) const {
    Route route;
    while (port(exit).active()) {
      route.exits.push_back(exit);
      const u32 at = peer(exit).first;
      route.arrives = peer(exit) == to;
      route.loops = route.exits.size() > 2 * nodes.size();
      if (route.loops || !is_switch(at) || lid >= tables[at].size()) break;
      exit = {at, tables[at][lid]};
      if (exit.second == 0 || exit.second > nodes[at].ports.size()) break;
    }
    return route;
  }

  std::mt19937 random_;
};

// A check returns whether its fabric had something to find, which enough of them must.
class RandomFabrics : public testing::Test {
 protected:
  static void try_each(u32 seeds, const auto& check) {
    u32 telling = 0;
    for (u32 seed = 1; seed <= seeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      RandomFabric fabric(seed);
      telling += check(fabric) ? 1 : 0;
    }
    EXPECT_GE(telling, 10U);
  }

  static Parts some_parts(RandomFabric& fabric) {
    Parts parts;
    for (u32 i = 1 + fabric.below(3); i > 0; --i) {
      const u32 node = fabric.below(fabric.nodes.size());
      const std::vector<End> ends = fabric.ends(node);
      const bool whole = ends.empty() || fabric.below(2) == 0;
      parts.push_back({node, whole ? 0 : ends[fabric.below(ends.size())].second});
    }
    return parts;
  }

  static u64 pairs_with(const std::multimap<Pair, Route>& routes, const auto& matches) {
    Pairs pairs;
    for (const auto& [pair, route] : routes) {
      if (std::invoke(matches, route)) pairs.insert(pair);
    }
    return pairs.size();
  }

  static u64 disturbed(const RandomFabric& fabric, const std::multimap<Pair, Route>& routes,
                       const Parts& parts) {
    return pairs_with(routes, [&](const Route& route) {
      return route.arrives &&
             std::ranges::any_of(route.exits, [&](End end) { return fabric.fails(end, parts); });
    });
  }
};

TEST_F(RandomFabrics, AnOutageCostsWhatAWalkFinds) {
  try_each(600, [](RandomFabric& fabric) {
    const Parts parts = some_parts(fabric);
    const Outage outage = assess_outage(fabric.nodes, fabric.tables, parts);
    const auto routes = fabric.routes();
    const u64 joined = fabric.joined({}).size();
    EXPECT_EQ(outage.pairs, fabric.hosts.size() * (fabric.hosts.size() - 1));
    EXPECT_EQ(outage.disturbed, disturbed(fabric, routes, parts));
    EXPECT_EQ(outage.cut, joined - fabric.joined(parts).size());
    EXPECT_EQ(outage.disconnected, outage.pairs - joined);
    EXPECT_EQ(outage.unreachable, outage.pairs - pairs_with(routes, &Route::arrives));
    EXPECT_EQ(outage.looping, pairs_with(routes, &Route::loops));
    return outage.looping != 0 && outage.cut != 0 && outage.disturbed != 0;
  });
}

TEST_F(RandomFabrics, EachRankedPartCostsWhatAWalkFinds) {
  try_each(200, [](RandomFabric& fabric) {
    const Ranking ranking = rank_parts(fabric.nodes, fabric.tables);
    const auto routes = fabric.routes();
    const u64 joined = fabric.joined({}).size();
    size_t ends = 0;
    for (u32 node = 0; node < fabric.nodes.size(); ++node) ends += fabric.ends(node).size();
    EXPECT_EQ(2 * ranking.cables.size(), ends);
    EXPECT_EQ(std::ssize(ranking.switches),
              std::ranges::count(fabric.nodes, "switch", &status::Node::kind));
    for (const auto* list : {&ranking.switches, &ranking.cables}) {
      EXPECT_TRUE(std::ranges::is_sorted(*list, std::greater(), &RankedPart::cut));
      for (const RankedPart& part : *list) {
        EXPECT_EQ(part.disturbed, disturbed(fabric, routes, {part.place})) << part.name;
        EXPECT_EQ(part.cut, joined - fabric.joined({part.place}).size()) << part.name;
      }
    }
    return ranking.busiest.has_value();
  });
}

TEST_F(RandomFabrics, TheBusiestCableIsTheOneThatMostRoutesTake) {
  try_each(1500, [](RandomFabric& fabric) {
    std::map<std::string, double> loads;
    double most = 0;
    for (const auto& [pair, route] : fabric.routes()) {
      for (size_t i = 1; route.arrives && i + 1 < route.exits.size(); ++i) {
        most = std::max(most, ++loads[fabric.name(route.exits[i])]);
      }
    }
    const Ranking ranking = rank_parts(fabric.nodes, fabric.tables);
    const Load busiest = ranking.busiest.value_or(Load{});
    EXPECT_EQ(busiest.routes, most);
    EXPECT_EQ(loads[busiest.from], most);
    for (const Imbalance& each : ranking.unbalanced) EXPECT_EQ(each.routes, loads[each.from]);
    return !ranking.unbalanced.empty();
  });
}

TEST_F(RandomFabrics, TheEvenSpreadIsThatOfAFluid) {
  try_each(300, [](RandomFabric& fabric) {
    const Parts parts = some_parts(fabric);
    const Network network(fabric.nodes, fabric.tables, parts);
    for (const When when : {When::kNow, When::kAfter}) {
      auto expected = fabric.even_loads(when == When::kNow ? Parts{} : parts);
      for (u32 exit = 0; const double load : spread_evenly(network, when)) {
        const auto [node, port] = network.exits[exit++].port;
        EXPECT_NEAR(load, (expected[{node, port}]), 1e-9);
      }
    }
    return !fabric.even_loads(parts).empty();
  });
}

TEST_F(RandomFabrics, ACreditLoopIsNamedIfAndOnlyIfThereIsOne) {
  try_each(1500, [](RandomFabric& fabric) {
    std::set<std::pair<std::string, std::string>> waits;
    for (const auto& [pair, route] : fabric.routes()) {
      for (size_t i = 1; route.arrives && i < route.exits.size(); ++i) {
        waits.emplace(fabric.name(route.exits[i - 1]), fabric.name(route.exits[i]));
      }
    }
    const std::vector<Hop> loop = rank_parts(fabric.nodes, fabric.tables).credit_loop;
    for (size_t i = 0; i < loop.size(); ++i) {
      EXPECT_TRUE(waits.contains({loop[i].from, loop[(i + 1) % loop.size()].from}));
    }
    // A wait for a port that waits for nothing must end. Only cycles outlast this.
    for (size_t before = 0; before != waits.size();) {
      before = waits.size();
      std::set<std::string> waiting;
      for (const auto& wait : waits) waiting.insert(wait.first);
      std::erase_if(waits, [&](const auto& wait) { return !waiting.contains(wait.second); });
    }
    EXPECT_EQ(loop.empty(), waits.empty());
    return !loop.empty();
  });
}

}  // namespace
}  // namespace uhca::impact
