#include <fmt/format.h>

#include "model/backend/baseboard_settings.h"
#include "model/backend/changes.h"
#include "model/network/topology/scanner.h"

namespace uhca::model {
namespace {

constexpr size_t kLongestDescription = UMAD_LEN_SMP_DATA;

// These are the settings of one `uhca node set`, once all of them have been checked.
struct NodeSettings {
  NodeKind kind;
  std::vector<BaseboardChange> baseboard;
  std::optional<std::string_view> description;
  std::vector<std::pair<Counter, u64>> counters;
  std::string remarks;
};

Result<Counter> find_counter(std::string_view name, NodeKind node) {
  std::vector<std::string_view> known;
  for (const CounterKind& kind : kCounterKinds) {
    if (!name.empty() && (same_word(name, kind.name) || same_word(name, kind.sysfs_name))) {
      return static_cast<Counter>(known.size());
    }
    known.push_back(kind.sysfs_name.empty() ? kind.name : kind.sysfs_name);
  }
  return fail(EINVAL, "a node has no setting \"{}\": it has description, {}, {}",
              printable(std::string(name)), list_baseboard_settings(node), fmt::join(known, ", "));
}

Result<> read_setting(std::string_view setting, NodeSettings& settings) {
  if (!setting.contains('=')) {
    return fail(EINVAL, "\"{}\" is not NAME=VALUE, such as symbol_error=12",
                printable(std::string(setting)));
  }
  const std::string_view name = take_until(setting, "=");
  if (same_word(name, "description")) {
    settings.description = setting;
    if (setting.size() <= kLongestDescription) return {};
    return fail(EINVAL, "a description has at most {} bytes, and this one has {}",
                kLongestDescription, setting.size());
  }
  if (BaseboardChange change = TRY(read_baseboard_setting(settings.kind, name, setting))) {
    settings.baseboard.push_back(std::move(change));
    return {};
  }
  const Counter counter = TRY(find_counter(name, settings.kind));
  Scanner digits(setting);
  const auto value = setting.starts_with("0x") ? digits.hexadecimal() : digits.number();
  if (!value || !digits.done()) {
    return fail(EINVAL, "{}={}: give a whole number from 0 to 2^64 - 1", name,
                printable(std::string(setting)));
  }
  const u64 largest = kCounterKinds[raw(counter)].largest();
  if (*value > largest) settings.remarks += fmt::format("{} saturates at {}\n", name, largest);
  settings.counters.emplace_back(counter, std::min(*value, largest) * units_per_count(counter));
  return {};
}

Result<std::string> set_node(Fabric& fabric, std::span<const std::string_view> words) {
  if (words.size() < 2) {
    return fail(EINVAL, "name a node and a setting, as in: uhca node set leaf0:3 symbol_error=12");
  }
  const NodeId node = TRY(find_part(fabric.topology(), words[0])).node;
  NodeSettings settings{fabric.topology()[node].kind};
  for (const std::string_view word : words.subspan(1)) TRY(read_setting(word, settings));
  if (!settings.baseboard.empty() && fabric.topology()[node].elsewhere)
    return fail(EINVAL, "another machine runs {}: set its sensors there", fabric.name(node));
  // A node that is off can still be cooled or mended.
  const bool was_on = fabric.subnet()[node].powered;
  if (!was_on && (settings.description || !settings.counters.empty())) {
    return fail(ENXIO, "{} is off: `uhca node on` comes first", fabric.name(node));
  }
  if (!settings.counters.empty()) {
    const PortId port = TRY(fabric.topology().find_port(words[0]));
    for (const auto& [counter, value] : settings.counters) fabric.set_counter(port, counter, value);
  }
  if (settings.description) fabric.set_description(node, *settings.description);
  if (settings.baseboard.empty()) return settings.remarks;
  fabric.change_baseboard(node, [&](Baseboard& board) {
    for (const BaseboardChange& change : settings.baseboard) change(board);
  });
  if (was_on && !fabric.subnet()[node].powered) {
    settings.remarks += fmt::format("{} has powered off, and cannot be powered on while {}\n",
                                    printable(fabric.name(node)),
                                    explain_outage(fabric.subnet()[node].baseboard()));
  }
  return settings.remarks;
}

}  // namespace

// A node's own name may end in a colon and a number, so the whole is tried first.
Result<PortId> find_part(const Topology& topology, std::string_view name) {
  const Result<NodeId> node = topology.find_node(name);
  if (node) return PortId{*node, 0};
  return node.error().code == ENOENT ? topology.find_port(name) : Failure(node.error());
}

Result<std::string> change_nodes(Fabric& fabric, const ipc::NodeRequest& change,
                                 std::string_view names) {
  using enum ipc::NodeAction;
  const std::vector<std::string_view> words = split_names(names);
  if (change.action == kSet) return set_node(fabric, words);
  if (change.action > kSet) return fail(EINVAL, "unknown change {} to a node", raw(change.action));

  std::vector<NodeId> nodes;
  for (const std::string_view name : words) {
    const PortId part = TRY(find_part(fabric.topology(), name));
    if (part.number != 0)
      return fail(EINVAL, "{} is a port, which has no power of its own: see `uhca link`", name);
    const std::string outage = explain_outage(fabric.subnet()[part.node].baseboard());
    if (change.action != kOff && !outage.empty())
      return fail(EPERM, "{} cannot be powered on while {}", printable(std::string(name)), outage);
    nodes.push_back(part.node);
  }
  for (const NodeId node : nodes) fabric.set_power(node, change.action == kOn);
  if (change.action == kReboot) {
    for (const NodeId node : nodes) fabric.set_power(node, true);
  }
  return "";
}

}  // namespace uhca::model
