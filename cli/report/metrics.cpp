// The report in Prometheus's text format. Names need not be unique, so every series of a node has
// its GUID too.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "cli/report/cables.h"
#include "cli/report/problems.h"
#include "cli/report/render.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

constexpr double kBytesInGigabit = 1e9 / 8;

std::string metric_label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char each : as_utf8(value)) {
    if (each == '\\' || each == '"' || each == '\n') text += '\\';
    text += each == '\n' ? 'n' : each;
  }
  return text + '"';
}

std::string node_labels(const status::Node& node) {
  return metric_label("node", node.name) + "," + metric_label("guid", node.guid);
}

class Metrics {
 public:
  explicit Metrics(const status::Report& report) : report_(report) {
    for (const status::Node& node : report.nodes) {
      if (node.elsewhere || !node.selected) continue;
      const std::string& labels = nodes_.emplace_back(&node, node_labels(node)).second;
      for (const status::Device& device : node.devices)
        devices_.emplace_back(&device, labels + "," + metric_label("device", device.name));
      for (const status::Port& port : node.ports) {
        if (node.kind != "switch" || port.peer)
          ports_.emplace_back(&port, fmt::format("{},port=\"{}\"", labels, port.number));
      }
    }
  }

  std::string render() {
    add_fabric();
    add_nodes();
    add_baseboards();
    add_links();
    add_counters();
    return std::move(text_);
  }

 private:
  template <class T>
  using Labelled = std::vector<std::pair<const T*, std::string>>;

  // The samples that follow belong to this family.
  void begin(std::string_view name, std::string_view help) {
    family_ = name;
    text_ += fmt::format("# HELP uhca_{0} {1}\n# TYPE uhca_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
  }

  void sample(std::string_view labels, auto value) {
    fmt::format_to(std::back_inserter(text_), "uhca_{}{{{}}} {}\n", family_, labels, +value);
  }

  template <class T>
  void family(std::string_view name, std::string_view help, const Labelled<T>& parts, auto value) {
    begin(name, help);
    for (const auto& [part, labels] : parts) sample(labels, std::invoke(value, *part));
  }

  void add_fabric() {
    begin("problems", "How many causes of trouble there are of each kind.");
    for (const char* kind : kTroubleNames) {
      sample(metric_label("kind", kind),
             std::ranges::count(report_.problems, kind, &status::Problem::kind));
    }
    // One host can be the master of two subnets, with the same LID in both.
    std::map<std::string, size_t> masters;
    for (const status::SubnetManager& manager : report_.subnet_managers) {
      std::string labels = metric_label("kind", manager.kind);
      if (manager.node) labels += "," + node_labels(report_.nodes.at(*manager.node));
      if (manager.lid) labels += fmt::format(",lid=\"{}\"", *manager.lid);
      ++masters[labels];
    }
    begin("subnet_manager_masters", "How many subnets have this manager as their master.");
    for (const auto& [labels, count] : masters) sample(labels, count);
  }

  void add_nodes() {
    begin("node_info", "A node's kind, and its description now.");
    for (const auto& [node, labels] : nodes_) {
      sample(fmt::format("{},{},{}", labels, metric_label("kind", node->kind),
                         metric_label("description", node->description)),
             1);
    }
    family("node_powered", "Whether the node is on.", nodes_, &status::Node::powered);
    family("device_healthy", "Whether the device works.", devices_, &status::Device::healthy);
    begin("device_temperature_celsius", "The device's temperature.");
    for (const auto& [device, labels] : devices_) {
      if (device->celsius) sample(labels, *device->celsius);
    }
  }

  void add_baseboards() {
    begin("node_temperature_celsius", "The temperature of a software node's chip.");
    for (const auto& [node, labels] : nodes_) {
      if (node->celsius) sample(labels, *node->celsius);
    }
    begin("node_alarm", "A sensor, fan or power supply that is in trouble now.");
    for (const auto& [node, labels] : nodes_) {
      for (const status::Alarm& alarm : node->alarms)
        sample(fmt::format(R"({},kind="{}",part="{}")", labels, alarm.kind, alarm.part), 1);
    }
    begin("node_shut_down", "A node that has powered itself off, and why.");
    for (const auto& [node, labels] : nodes_) {
      if (node->shut_down_by) sample(labels + "," + metric_label("cause", *node->shut_down_by), 1);
    }
  }

  void add_links() {
    using status::Port;
    begin("port_info", "A port's state, LID and rate, and the other end of its cable.");
    for (const auto& [port, labels] : ports_) {
      std::string all =
          fmt::format(R"({},state="{}",physical_state="{}",lid="{}",rate="{}")", labels,
                      port->state, port->physical_state, port->lid, port->rate.value_or(""));
      if (port->peer) {
        const status::Node& peer = report_.nodes.at(port->peer->node);
        all += fmt::format(R"(,{},peer_guid="{}",peer_port="{}")", metric_label("peer", peer.name),
                           peer.guid, port->peer->port);
      }
      sample(all, 1);
    }
    family("port_active", "Whether the port is active.", ports_, &Port::active);
    const auto in_bytes_a_second = [](const std::optional<std::string>& rate) {
      return static_cast<u64>(gigabits_of(rate.value_or("")) * kBytesInGigabit);
    };
    family("port_rate_bytes_per_second", "The link's rate, or 0 if it is down.", ports_,
           [&](const Port& port) { return in_bytes_a_second(port.rate); });
    begin("port_best_rate_bytes_per_second", "The rate that both ends are built for.");
    for (const auto& [port, labels] : ports_) {
      if (port->best_rate) sample(labels, in_bytes_a_second(port->best_rate));
    }
  }

  void add_counters() {
    using status::Port;
    family("port_sent_bytes_total", "PortXmitData, in bytes.", ports_, &Port::sent_bytes);
    family("port_received_bytes_total", "PortRcvData, in bytes.", ports_, &Port::received_bytes);
    family("port_sent_packets_total", "PortXmitPkts.", ports_, &Port::sent_packets);
    family("port_received_packets_total", "PortRcvPkts.", ports_, &Port::received_packets);
    family("port_xmit_wait_total", "PortXmitWait, in ticks.", ports_, &Port::xmit_wait);
    // A series that began only with its first error would hide that error from rate().
    begin("port_errors_total", "The error counters, by their names in sysfs.");
    for (const auto& [port, labels] : ports_) {
      for (const char* name : status::kErrorCounters) {
        const auto found = port->errors.find(name);
        sample(fmt::format("{},counter=\"{}\"", labels, name),
               found != port->errors.end() ? found->second : 0);
      }
    }
  }

  const status::Report& report_;
  Labelled<status::Node> nodes_;
  Labelled<status::Device> devices_;
  Labelled<status::Port> ports_;
  std::string_view family_;
  std::string text_;
};

}  // namespace

std::string render_metrics(const status::Report& report) { return Metrics(report).render(); }

}  // namespace uhca::cli
