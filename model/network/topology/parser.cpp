// Reads ibnetdiscover's format, of which ibsim's is the bare part:
//
//   switchguid=0x200001(200001)
//   Switch  36 "S-0000000000200001"            # "chip-B" base port 0 lid 3 lmc 0
//   [19]    "H-0000000000100024"[1](100025)    # "host18" lid 25 4xEDR
#include <unordered_map>

#include "model/network/topology/scanner.h"
#include "model/network/topology/topology.h"

namespace uhca::model {
namespace {

struct CableEnd {
  u64 number = 0;
  Guid guid{};
};

// This is what a port's line says. The file may declare its peer further down.
struct CableLine {
  size_t line = 0;
  NodeId node{};
  CableEnd near;
  std::string_view peer;
  CableEnd far;
  std::optional<LinkRate> rate;
};

std::optional<NodeKind> kind_named(std::string_view word) {
  if (same_word(word, "Switch")) return NodeKind::kSwitch;
  if (same_word(word, "Ca") || same_word(word, "Hca")) return NodeKind::kHost;
  if (same_word(word, "Rt")) return NodeKind::kRouter;
  return std::nullopt;
}

// ibnetdiscover labels a node with its kind and GUID, as in H-0002c90300100000.
std::optional<Guid> guid_in_label(std::string_view label) {
  if (label.size() != 18 || label[1] != '-' || !std::string_view("SHR").contains(label[0])) {
    return std::nullopt;
  }
  Scanner scanner(label.substr(2));
  const auto guid = scanner.number(16);
  return guid && scanner.done() ? std::optional(Guid{*guid}) : std::nullopt;
}

// Returns the text between a comment's first and last quotes, which may itself have quotes.
std::optional<std::string_view> description_in(std::string_view comment) {
  const size_t end = comment.rfind('"');
  if (!comment.starts_with('"') || end == 0) return std::nullopt;
  return comment.substr(1, end - 1);
}

// ibnetdiscover puts the rate two words after the last "lid": `"chip-E" lid 7 4xSDR`.
std::optional<LinkRate> rate_in(std::string_view comment) {
  Scanner scanner(comment.substr(comment.rfind('"') + 1));
  if (scanner.word() != "lid" || !scanner.number()) return std::nullopt;
  return parse_link_rate(scanner.token());
}

class TopologyParser {
 public:
  explicit TopologyParser(std::string_view file) : file_(file) {}

  Result<Topology> parse(std::string_view text) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
      return fail(EINVAL, "{}: the file is UTF-16: save it as UTF-8", file_);
    }
    if (text.starts_with("\ufeff")) text.remove_prefix(3);
    while (!text.empty()) {
      ++line_;
      const size_t end = std::min(text.find_first_of("\r\n"), text.size());
      TRY(parse_line(text.substr(0, end)));
      text.remove_prefix(end);
      text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
    }
    for (const CableLine& cable : cables_) TRY(connect(cable));
    if (raw(topology_.first_host()) == topology_.nodes.size()) {
      return fail(EINVAL, "{}: the topology has no host (a line such as Hca 1 \"host0\")", file_);
    }
    topology_.fill_identities();
    return std::move(topology_);
  }

 private:
  template <class... Args>
  Failure refuse(fmt::format_string<Args...> format, Args&&... args) const {
    return fail(EINVAL, "{}:{}: {}", file_, line_,
                fmt::format(format, std::forward<Args>(args)...));
  }

  Result<> parse_line(std::string_view text) {
    if (std::ranges::any_of(text, [](u8 c) { return (c < ' ' && c != '\t') || c == 0x7f; })) {
      return refuse("the line has a control character, so this is not a text file");
    }
    Scanner line(text);
    if (line.done() || line.take('#')) return {};
    if (line.rest().starts_with('[')) return parse_cable(line);
    const std::string_view word = line.word();
    if (const auto kind = kind_named(word)) return parse_node(*kind, line);
    if (line.take('=')) return parse_identity(word, line);
    // `ibnetdiscover --grouping` prints these headings.
    if (word == "Chassis" || word == "Hostname" || text.starts_with("Non-Chassis")) return {};
    return refuse("expected Switch, Ca, Hca, Rt or a port such as [1], but found: {:.60}", text);
  }

  // Returns the comment that ends a line, if nothing else is left.
  Result<std::string_view> finish(Scanner& line) const {
    if (!line.done() && !line.take('#')) return refuse("unexpected text: {:.60}", line.rest());
    return line.rest();
  }

  Result<Guid> optional_guid(Scanner& line) const {
    if (!line.take('(')) return Guid{};
    const auto guid = line.hexadecimal();
    if (!guid || !line.take(')')) return refuse("a GUID in parentheses has up to 16 hex digits");
    return Guid{*guid};
  }

  Result<> parse_identity(std::string_view key, Scanner& line) {
    const auto value = line.hexadecimal();
    if (!value) return refuse("{}= needs a number of up to 16 hex digits", key);
    if (same_word(key, "vendid") && *value <= 0xff'ffff) {
      next_.vendor_id = *value;
    } else if (same_word(key, "devid") && *value <= 0xffff) {
      next_.device_id = *value;
    } else if (same_word(key, "sysimgguid")) {
      next_.system_image_guid = Guid{*value};
    } else if (key.ends_with("guid") && kind_named(key.substr(0, key.size() - 4))) {
      next_.guid = Guid{*value};
      next_port_guid_ = TRY(optional_guid(line));
    } else {
      return refuse("{}={:#x} is an unknown setting, or too large", key, *value);
    }
    TRY(finish(line));
    return {};
  }

  Result<> parse_node(NodeKind kind, Scanner& line) {
    const auto ports = line.number();
    const auto label = line.quoted();
    if (!ports || !label || label->empty()) {
      return refuse("a node needs a port count and a name in straight quotes: Switch 36 \"leaf0\"");
    }
    const std::string_view comment = TRY(finish(line));
    const u32 most = kind == NodeKind::kSwitch ? kMaxSwitchPorts : kMaxHostPorts;
    if (*ports < 1 || *ports > most) {
      return refuse("\"{}\" has {} ports, and a {} has from 1 to {}", *label, *ports,
                    kind == NodeKind::kSwitch ? "switch" : "host", most);
    }
    port_total_ += *ports;
    if (topology_.nodes.size() == kMaxNodes || port_total_ > kMaxTopologyPorts) {
      return refuse("a topology has at most {} nodes and {} ports", kMaxNodes, kMaxTopologyPorts);
    }
    const auto id = static_cast<NodeId>(topology_.nodes.size());
    if (const auto [first, added] = labels_.try_emplace(*label, id, line_); !added) {
      return refuse("\"{}\" is already declared on line {}", *label, first->second.line);
    }

    TopologyNode node = std::exchange(next_, {});
    const auto labelled_guid = guid_in_label(*label);
    node.kind = kind;
    node.label = *label;
    // A comment names the node only if ibnetdiscover wrote it, which the form of the label shows.
    node.name = labelled_guid ? description_in(comment).value_or(*label) : *label;
    if (node.guid == Guid{}) node.guid = labelled_guid.value_or(Guid{});
    node.ports.resize(*ports + 1);
    TRY(reserve_guid(node.guid, {id, 0}));
    const Guid port_guid = std::exchange(next_port_guid_, {});
    if (kind == NodeKind::kSwitch) {
      TRY(reserve_guid(port_guid, {id, 0}));
      node.ports[0].guid = port_guid;
    }
    topology_.nodes.push_back(std::move(node));
    return {};
  }

  // Reads a port such as [7], which [ext 12] and (GUID) may follow.
  Result<CableEnd> parse_end(Scanner& line) const {
    const auto number = line.take('[') ? line.number() : std::nullopt;
    bool valid = number && line.take(']');
    if (valid && line.take('[')) valid = line.word() == "ext" && line.number() && line.take(']');
    if (!valid) return malformed_cable();
    return CableEnd{*number, TRY(optional_guid(line))};
  }

  Failure malformed_cable() const {
    return refuse("a cable is a port, a peer in straight quotes and its port: [1] \"leaf0\"[7]");
  }

  Result<> parse_cable(Scanner& line) {
    if (topology_.nodes.empty()) return refuse("a port comes before any Switch or Hca line");
    CableLine cable{.line = line_, .node = static_cast<NodeId>(topology_.nodes.size() - 1)};
    cable.near = TRY(parse_end(line));
    const auto peer = line.quoted();
    if (!peer) return malformed_cable();
    cable.peer = *peer;
    cable.far = TRY(parse_end(line));
    // The cable may be followed by ibsim's width setting, as in w=4, or by a rate.
    if (Scanner ahead = line; ahead.word() == "w" && ahead.take('=')) {
      const u64 lanes = ahead.number().value_or(0);
      cable.rate = parse_link_rate(fmt::format("{}xEDR", lanes));
      if (cable.rate) line = ahead;
    } else if (ahead = line; (cable.rate = parse_link_rate(ahead.token()))) {
      line = ahead;
    }
    const std::string_view comment = TRY(finish(line));
    if (!cable.rate) cable.rate = rate_in(comment);
    cables_.push_back(cable);
    return {};
  }

  // A node may share its GUID with one of its own ports, and with nothing else.
  Result<> reserve_guid(Guid guid, PortId owner) {
    if (guid == Guid{}) return {};
    auto& first = guids_.try_emplace(guid, owner, line_).first->second;
    if (first.owner.node == owner.node && first.owner.number == 0) first.owner = owner;
    if (first.owner == owner) return {};
    return refuse("GUID {:#018x} is already used on line {}", raw(guid), first.line);
  }

  Result<PortId> resolve(NodeId id, const CableEnd& end) {
    TopologyNode& node = topology_.nodes[raw(id)];
    if (end.number < 1 || end.number > node.port_count()) {
      return refuse("\"{}\" has no port {}: its ports are 1 to {}", node.label, end.number,
                    node.port_count());
    }
    const PortId port{id, static_cast<u8>(end.number)};
    if (end.guid == Guid{} || node.kind == NodeKind::kSwitch) return port;
    Guid& guid = node.ports[end.number].guid;
    if (guid != Guid{} && guid != end.guid) {
      return refuse("\"{}\"[{}] has GUID {:#x} here, but {:#x} on line {}", node.label, end.number,
                    raw(end.guid), raw(guid), guids_.at(guid).line);
    }
    guid = end.guid;
    TRY(reserve_guid(guid, port));
    return port;
  }

  // A cable may be given from one end or from both.
  Result<> connect(const CableLine& cable) {
    line_ = cable.line;
    const auto peer = labels_.find(cable.peer);
    if (peer == labels_.end()) return refuse("the peer \"{}\" is not declared", cable.peer);
    const PortId near = TRY(resolve(cable.node, cable.near));
    const PortId far = TRY(resolve(peer->second.node, cable.far));
    if (near == far) return refuse("a port cannot be cabled to itself");
    for (const auto& [from, to] : {std::pair{near, far}, std::pair{far, near}}) {
      TopologyPort& port = topology_.nodes[raw(from.node)].ports[from.number];
      const size_t first_line =
          cabled_on_.try_emplace(raw(from.node) << 8 | from.number, line_).first->second;
      if (port.peer && *port.peer != to) {
        return refuse("\"{}\"[{}] is cabled twice: line {} joins it to \"{}\"[{}]",
                      topology_[from.node].label, from.number, first_line,
                      topology_[port.peer->node].label, port.peer->number);
      }
      // Where the two ends give different rates, each keeps its own and they negotiate.
      if (cable.rate && (from == near || !port.peer)) port.rate = *cable.rate;
      port.peer = to;
    }
    return {};
  }

  struct Declaration {
    NodeId node;
    size_t line;
  };
  struct GuidOwner {
    PortId owner;
    size_t line;
  };

  std::string_view file_;
  size_t line_ = 0;
  size_t port_total_ = 0;
  Topology topology_;
  TopologyNode next_;  // It collects what the lines above a node's own say of it.
  Guid next_port_guid_{};
  std::vector<CableLine> cables_;
  std::unordered_map<std::string_view, Declaration> labels_;
  std::unordered_map<Guid, GuidOwner> guids_;
  std::unordered_map<u32, size_t> cabled_on_;
};

}  // namespace

Result<Topology> parse_topology(std::string_view text, std::string_view file) {
  return TopologyParser(file).parse(text);
}

}  // namespace uhca::model
