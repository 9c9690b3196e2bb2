#include "cli/impact/spread.h"

namespace uhca::impact {
namespace {

class Spreader {
 public:
  Spreader(const Network& network, When when)
      : network_(network),
        when_(when),
        hops_(network.switches.size()),
        attached_(network.switches.size()),
        load_(network.exits.size()) {
    for (u32 index = 0; index < hops_.size(); ++index) {
      for (const u32 trunk : network.switches[index].trunks) {
        const Exit& exit = network.exits[trunk];
        if (network.cables[exit.cable].works(when)) hops_[index].push_back({trunk, exit.next});
      }
    }
    for (const Host& host : network.hosts) {
      for (const HostPort& port : host.ports) {
        if (works(port)) attached_[port.a_switch].push_back({&host, port.lid_count});
      }
    }
  }

  std::vector<double> spread() && {
    for (u32 target = 0; target < hops_.size(); ++target) {
      if (attached_[target].empty() || hops_[target].empty()) continue;
      find_shortest_paths(target);
      send_to(target);
    }
    return std::move(load_);
  }

 private:
  struct Hop {
    u32 exit;
    u32 next;
  };
  struct Attachment {
    const Host* host;
    u32 lid_count;
  };

  bool works(const HostPort& port) const { return network_.cables[port.cable].works(when_); }

  void find_shortest_paths(u32 target) {
    std::vector<u32> distance(hops_.size(), kNone);
    distance[target] = 0;
    order_ = {target};
    closer_.clear();
    closer_ends_.clear();
    for (size_t i = 0; i < order_.size(); ++i) {
      const u32 here = distance[order_[i]];
      for (const Hop hop : hops_[order_[i]]) {
        if (distance[hop.next] < here) closer_.push_back(hop);
        if (distance[hop.next] != kNone) continue;
        distance[hop.next] = here + 1;
        order_.push_back(hop.next);
      }
      closer_ends_.push_back(closer_.size());
    }
  }

  // Every port sends to each LID on the target, except to those of its own host.
  void send_to(u32 target) {
    std::vector<double> routes(hops_.size());
    double lids = 0;
    for (const auto [host, lid_count] : attached_[target]) {
      lids += lid_count;
      for (const HostPort& port : host->ports)
        routes[port.a_switch] -= works(port) ? lid_count : 0.0;
    }
    for (size_t i = order_.size() - 1; i > 0; --i) {
      const std::span hops(closer_.begin() + closer_ends_[i - 1],
                           closer_.begin() + closer_ends_[i]);
      const double share = (routes[order_[i]] + lids * attached_[order_[i]].size()) / hops.size();
      for (const Hop hop : hops) {
        load_[hop.exit] += share;
        routes[hop.next] += share;
      }
    }
  }

  const Network& network_;
  When when_;
  std::vector<std::vector<Hop>> hops_;  // The index of both is the switch.
  std::vector<std::vector<Attachment>> attached_;
  std::vector<double> load_;
  // The switches are in order of their distance from the target. The hops that bring each of them
  // closer are a run in `closer_`, which ends at its element of `closer_ends_`.
  std::vector<u32> order_;
  std::vector<Hop> closer_;
  std::vector<u32> closer_ends_;
};

}  // namespace

std::vector<double> spread_evenly(const Network& network, When when) {
  return Spreader(network, when).spread();
}

}  // namespace uhca::impact
