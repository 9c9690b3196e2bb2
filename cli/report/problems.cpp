#include "cli/report/problems.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "cli/report/cables.h"
#include "cli/report/phrases.h"

namespace uhca::cli {
namespace {

using status::Peer;

// Ports that are joined by links that are up, and by switches, form one subnet.
class Subnets {
 public:
  Subnets(const status::Report& report, const std::vector<Link>& links) : report_(report) {
    size_t count = 0;
    for (const status::Node& node : report.nodes)
      first_.push_back(std::exchange(count, count + node.ports.size() + 1));
    parents_.resize(count);
    std::iota(parents_.begin(), parents_.end(), 0);
    for (const Link& link : links) {
      if (!link.port->down()) parents_[of(link.ends.back())] = of(link.ends.front());
    }
  }

  // Returns a number that is the same for all the ports of a subnet.
  size_t of(Peer place) {
    size_t set = first_[place.node] + (report_.nodes[place.node].kind == "switch" ? 0 : place.port);
    while (parents_[set] != set) set = parents_[set] = parents_[parents_[set]];
    return set;
  }

 private:
  const status::Report& report_;
  std::vector<size_t> first_;
  std::vector<size_t> parents_;
};

class Diagnosis {
 public:
  explicit Diagnosis(const status::Report& report)
      : report_(report), links_(list_links(report)), is_dead_(report.nodes.size()) {}

  std::vector<status::Problem> run() {
    for (u32 index = 0; index < report_.nodes.size(); ++index) {
      if (!report_.nodes[index].elsewhere) check_node(index);
    }
    if (!report_.is_ethernet()) check_managers();
    const auto slower = find_slower_than_like(report_, links_);
    for (const Link& link : links_) {
      const size_t before = found_.size();
      check_state(link);
      const auto like = slower.find(&link);
      check_rate(link, like != slower.end() ? like->second : "");
      if (const auto& fault = link.port->fault) {
        add(Trouble::kFault, 0, fmt::format("{} has a fault: {}", link_name(report_, link), *fault),
            link.ends);
      }
      check_errors(link, found_.size() > before);
    }

    std::ranges::stable_sort(found_, {},
                             [](const Found& each) { return std::pair(each.kind, -each.weight); });
    std::vector<status::Problem> problems;
    problems.reserve(found_.size());
    for (Found& each : found_) problems.push_back(std::move(each.problem));
    return problems;
  }

 private:
  struct Found {
    Trouble kind;
    double weight;  // Among problems of one kind, the heavier is the worse.
    status::Problem problem;
  };

  void add(Trouble kind, double weight, std::string text, std::vector<Peer> ports,
           std::optional<u32> node = {}) {
    found_.push_back(
        {kind, weight, {kTroubleNames[raw(kind)], std::move(text), node, std::move(ports)}});
  }

  bool is_cut_off_host(u32 index) const {
    const status::Node& node = report_.nodes[index];
    return node.kind == "host" && node.powered && !node.aggregates &&
           std::ranges::all_of(node.ports, &status::Port::down);
  }

  // "node7", or "18 hosts"
  std::string host_names(const std::set<u32>& hosts) const {
    return hosts.size() == 1 ? report_.nodes[*hosts.begin()].unique_name
                             : counted(hosts.size(), "host");
  }

  // "fan1 has stopped, fan2 has stopped"
  static std::string alarms_of_kind(const status::Node& node, Trouble kind) {
    std::string list;
    for (const status::Alarm& alarm : node.alarms) {
      if (alarm.kind == kTroubleNames[raw(kind)]) add_phrase(list, alarm.part + " " + alarm.text);
    }
    return list;
  }

  static std::string why_off(const status::Node& node) {
    if (!node.shut_down_by) return "";
    if (node.shut_down_by != "heat") return ", as both its power supplies failed";
    return fmt::format(", as it overheated ({})", alarms_of_kind(node, Trouble::kHot).empty()
                                                      ? "it has cooled since"
                                                      : "it is still hot");
  }

  void check_alarms(u32 index) {
    const status::Node& node = report_.nodes[index];
    for (const auto& [kind, phrase] :
         {std::pair(Trouble::kHot, "is hot"), std::pair(Trouble::kSupply, "lacks a power supply"),
          std::pair(Trouble::kFan, "lacks a fan")}) {
      const std::string list = alarms_of_kind(node, kind);
      if (list.empty()) continue;
      add(kind, node.celsius.value_or(0), fmt::format("{} {}: {}", node.unique_name, phrase, list),
          {}, index);
    }
  }

  void check_node(u32 index) {
    const status::Node& node = report_.nodes[index];
    if (node.powered && !node.alarms.empty()) check_alarms(index);
    for (const status::Device& device : node.devices) {
      if (device.healthy || !node.powered) continue;
      add(Trouble::kDeviceFailed, 0,
          fmt::format("{} of {} has failed: {}", device.name, node.unique_name,
                      device.failure.value_or("")),
          {}, index);
    }

    std::vector<Peer> ends;  // Each of the node's cabled ports is followed by its peer.
    std::set<u32> lost;
    bool has_live_peer = false;
    size_t dropped = 0;    // So many peers have counted the loss of their link.
    size_t forgotten = 0;  // They have counted more than this node, which so has lost its counters.
    for (const status::Port& port : node.ports) {
      if (!port.peer) continue;
      ends.insert(ends.end(), {{index, port.number}, *port.peer});
      if (is_cut_off_host(port.peer->node)) lost.insert(port.peer->node);
      has_live_peer |= report_.nodes[port.peer->node].powered;
      const u64 downs = links_downed(port_at(report_, *port.peer));
      dropped += downs > 0 ? 1 : 0;
      forgotten += downs > links_downed(port) ? 1 : 0;
    }
    const size_t cables = ends.size() / 2;
    const bool is_switch = node.kind == "switch";
    std::string cost = counted(cables, "link") + " down";
    if (!lost.empty()) cost += fmt::format(", {} cut off", host_names(lost));

    if (!node.powered) {
      is_dead_[index] = true;
      add(node.kind == "host" ? Trouble::kHostOff : Trouble::kSwitchOff, lost.size(),
          fmt::format("{} is off{}: {}", node.unique_name, why_off(node), cost), ends, index);
    } else if (is_switch && has_live_peer && std::ranges::all_of(node.ports, &status::Port::down)) {
      is_dead_[index] = true;
      add(Trouble::kSwitchCutOff, lost.size(),
          fmt::format("{} has lost every link: {}", node.unique_name, cost), ends, index);
    } else if (is_switch && cables > 2 && (dropped == cables || 2 * forgotten > cables)) {
      for (const Peer end : ends) drop_explained_.insert(end);
      add(Trouble::kErrors, cables,
          fmt::format("{} may have restarted: {} its {} have counted link_downed", node.unique_name,
                      dropped == cables ? "all" : fmt::format("{} of", dropped),
                      counted(cables, "link")),
          ends, index);
    }
  }

  struct Subnet {
    bool is_managed = false;
    std::set<u32> switches;
    std::set<u32> hosts;
    std::vector<const Link*> links;
    std::vector<const Link*> waiting;  // These links are up, but not active.
  };

  std::map<size_t, Subnet> list_subnets() const {
    std::set<u32> masters;
    bool manages_all = false;  // The static manager does, and a real card's may.
    for (const status::SubnetManager& manager : report_.subnet_managers) {
      if (manager.node) masters.insert(*manager.node);
      manages_all |= manager.kind == "static" || !report_.software;
    }
    Subnets numbers(report_, links_);
    std::map<size_t, Subnet> subnets;
    for (const Link& link : links_) {
      if (link.port->down() || !link.port->known()) continue;
      // With no manager at all, that is the one cause however many subnets there are.
      Subnet& subnet = subnets[report_.subnet_managers.empty() ? 0 : numbers.of(link.ends[0])];
      bool waits = false;
      for (const Peer end : link.ends) {
        const status::Node& node = report_.nodes[end.node];
        const status::Port& port = port_at(report_, end);
        if (node.kind == "switch") subnet.switches.insert(end.node);
        if (node.kind == "host" && !node.aggregates) subnet.hosts.insert(end.node);
        subnet.is_managed |= manages_all || (port.is_sm && masters.contains(end.node)) ||
                             (node.elsewhere && !report_.subnet_managers.empty());
        waits |= port.known() && !port.active();
      }
      subnet.links.push_back(&link);
      if (waits) subnet.waiting.push_back(&link);
    }
    return subnets;
  }

  void check_managers() {
    for (const auto& [number, subnet] : list_subnets()) {
      // A fabric with no manager at all is every node's problem, which needs no list of ports.
      std::vector<Peer> ends;
      for (const Link* link : subnet.is_managed ? subnet.waiting : subnet.links) {
        if (!report_.subnet_managers.empty())
          ends.insert(ends.end(), link->ends.begin(), link->ends.end());
      }
      if (!subnet.is_managed) {
        add(Trouble::kNoManager, subnet.hosts.size(), describe_unmanaged(subnet), ends);
      } else if (!subnet.waiting.empty()) {
        const Link& first = *subnet.waiting[0];
        const size_t others = subnet.waiting.size() - 1;
        add(Trouble::kNotActive, others,
            fmt::format(
                "{}{} in {}: the subnet manager has not made {} active", link_name(report_, first),
                others == 0 ? " is" : fmt::format(" and {} are", counted(others, "more link")),
                first.port->state == "init" ? "Init" : "Armed", others == 0 ? "it" : "them"),
            ends);
      }
    }
  }

  std::string describe_unmanaged(const Subnet& subnet) const {
    std::string text = "no subnet manager runs";
    if (!report_.subnet_managers.empty()) {
      std::string members;
      if (!subnet.switches.empty()) members = report_.nodes[*subnet.switches.begin()].unique_name;
      if (subnet.switches.size() > 1)
        add_phrase(members, counted(subnet.switches.size() - 1, "more switch"));
      if (!subnet.hosts.empty()) add_phrase(members, host_names(subnet.hosts), " and ");
      text = "no subnet manager reaches " + members;
    }
    if (subnet.waiting.empty()) return text + ": no route will follow a change";
    return fmt::format("{}: {} stuck in Init", text, counted(subnet.waiting.size(), "link"));
  }

  void check_state(const Link& link) {
    if (!link.port->down() || is_dead_[link.ends.front().node] || is_dead_[link.ends.back().node])
      return;
    std::string details = link.port->pulled ? "its cable is pulled" : "";
    std::set<u32> lost;
    for (const Peer end : link.ends) {
      if (!link.port->pulled && port_at(report_, end).physical_state == "disabled")
        add_phrase(details, port_name(report_, end) + " is disabled");
      if (is_cut_off_host(end.node)) lost.insert(end.node);
    }
    if (details.empty()) details = "it does not train";
    if (!lost.empty()) add_phrase(details, host_names(lost) + " cut off");
    add(Trouble::kLinkDown, lost.size(),
        fmt::format("{} is down: {}", link_name(report_, link), details), link.ends);
  }

  // `usual` is the rate of the link's like, if it was built slower than they.
  void check_rate(const Link& link, const std::string& usual) {
    const auto& [rate, best] = std::tie(link.port->rate, link.port->best_rate);
    if (!rate || !best || (rate == best && usual.empty())) return;
    const std::string& due = rate != best ? *best : usual;
    add(Trouble::kSlowLink, gigabits_of(due) / gigabits_of(*rate),
        fmt::format("{} runs at {}, but {} {}", link_name(report_, link), *rate,
                    rate != best ? "is built for" : "similar links run at", due),
        link.ends);
  }

  // If the link has a problem already, that is the last one found, and its errors join that line.
  void check_errors(const Link& link, bool has_problem) {
    std::string list;
    double total = 0;
    const bool has_retrained = link.port->best_rate && link.port->rate != link.port->best_rate;
    for (const Peer end : link.ends) {
      const status::Port& port = port_at(report_, end);
      if (port.errors.empty()) continue;
      status::Counts errors = port.errors;
      if (port.down() || has_retrained || drop_explained_.contains(end))
        std::erase_if(errors, [](const auto& each) { return follows_from_outage(each.first); });
      if (errors.empty()) continue;
      for (const auto& [name, count] : errors) total += count;
      add_phrase(list, fmt::format("{} at {}", in_words(errors), port_name(report_, end)), "; ");
    }
    if (list.empty()) return;
    if (has_problem) {
      found_.back().problem.text += "; " + list;
    } else {
      add(Trouble::kErrors, total, fmt::format("{} has errors: {}", link_name(report_, link), list),
          link.ends);
    }
  }

  const status::Report& report_;
  std::vector<Link> links_;
  std::vector<bool> is_dead_;
  std::set<Peer> drop_explained_;  // A switch's restart explains why these ports' links went down.
  std::vector<Found> found_;
};

}  // namespace

std::vector<status::Problem> find_problems(const status::Report& report) {
  return Diagnosis(report).run();
}

}  // namespace uhca::cli
