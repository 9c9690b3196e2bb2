// Reads what ibnetdiscover prints, of which ibsim's format is the bare part:
//
//   switchguid=0x200001(200001)
//   Switch  36 "S-0000000000200001"            # "chip-B" base port 0 lid 3 lmc 0
//   [19]    "H-0000000000100024"[1](100025)    # "host18" lid 25 4xEDR
//
// statements.h reads each line, noise.h judges those that it cannot, and builder.h joins the rest.
#include "base/text.h"
#include "base/text_file.h"
#include "model/network/topology/noise.h"
#include "model/network/topology/port_list.h"
#include "model/network/topology/scanner.h"

namespace uhca::model {
namespace {

class TopologyParser {
 public:
  TopologyParser(std::string_view file, const Reading& reading) : builder_(file, reading) {}

  Result<Topology> parse(std::string_view text) {
    while (!text.empty()) {
      ++line_;
      const size_t end = std::min(text.find('\n'), text.size());
      TRY(parse_line(text.substr(0, end)));
      text.remove_prefix(std::min(end + 1, text.size()));
    }
    if (!node_ && listed_.empty()) TRY(explain_emptiness());
    if (is_grouped_) TRY(declare_routers_of_chassis());
    for (const auto& [line, node, said] : cables_) {
      const auto peer = builder_.find_label(said.peer);
      if (!peer) {
        return builder_.refuse(line, "the peer \"{}\" is not declared{}", said.peer,
                               said.is_dumped ? ", so a part of the dump is missing" : "");
      }
      TRY(builder_.connect(line, node, *peer, said));
    }
    TRY(add_port_list(builder_, listed_));
    // The list of ports has no heading, but it ends with the node on which it was made.
    if (origin_ == Guid{} && !listed_.empty()) origin_ = listed_.back().said.near.guid;
    return builder_.finish(origin_);
  }

 private:
  // The file may declare a cable's peer further down.
  struct PendingCable {
    size_t line = 0;
    NodeId node{};
    CableLine said;
  };

  Result<> parse_line(std::string_view text) {
    Scanner line(text);
    if (line.done()) return {};
    if (line.take('#')) {
      if (origin_ == Guid{} && line.word() == "Initiated" && line.word() == "from" &&
          line.word() == "node") {
        origin_ = Guid{line.hexadecimal().value_or(0)};
      }
      return {};
    }
    const auto statement = read_statement(text);
    if (statement) return std::visit([this](const auto& said) { return take(said); }, *statement);

    const StrayLine stray = judge_stray_line(text, node_.has_value());
    // No program has written among a person's own lines, so any other line there is a mistake.
    if (stray == StrayLine::kFabric || (stray == StrayLine::kOther && is_handwritten_))
      return builder_.refuse(line_, "{}", printable(statement.error().message));
    if (stray == StrayLine::kPrompt) is_handwritten_ = false;
    if (stray == StrayLine::kNodeList && node_list_line_ == 0) node_list_line_ = line_;
    if (first_noise_.line == 0) first_noise_ = {line_, text};
    is_grouped_ |= line.word() == "Chassis";
    return {};
  }

  Result<> take(const IdentityLine& said) {
    using enum IdentityLine::Key;
    if (said.key == kVendor) next_.vendor_id = said.value;
    if (said.key == kDevice) next_.device_id = said.value;
    if (said.key == kVendor || said.key == kDevice) next_.is_identified = true;
    if (said.key == kSystemImage) next_.system_image_guid = Guid{said.value};
    if (said.key == kNode) {
      next_.guid = Guid{said.value};
      next_port_guid_ = said.port_guid;
    }
    return {};
  }

  Result<> take(const NodeLine& said) {
    node_ = TRY(builder_.declare(line_, said, std::exchange(next_, {}),
                                 std::exchange(next_port_guid_, {})));
    is_handwritten_ = !guid_in_label(said.label);
    return {};
  }

  Result<> take(const CableLine& said) {
    if (!node_) return builder_.refuse(line_, "a port comes before any Switch or Hca line");
    cables_.push_back({line_, *node_, said});
    return {};
  }

  Result<> take(const PortLine& said) {
    listed_.push_back({line_, said});
    return {};
  }

  // `ibnetdiscover -g` leaves out a router that is in a chassis, but not the cables to it.
  Result<> declare_routers_of_chassis() {
    std::unordered_map<std::string_view, u64> last_ports;
    for (const auto& [line, node, said] : cables_) {
      if (said.is_dumped && said.peer.starts_with('R'))
        last_ports[said.peer] = std::max(last_ports[said.peer], said.far.number);
    }
    for (const auto& [line, node, said] : cables_) {
      if (!last_ports.contains(said.peer) || builder_.find_label(said.peer)) continue;
      TRY(builder_.declare(line,
                           {NodeKind::kRouter, last_ports[said.peer], said.peer, said.peer_name}));
    }
    return {};
  }

  Result<> explain_emptiness() const {
    if (node_list_line_ != 0) {
      return builder_.refuse(node_list_line_,
                             "this list of nodes has no cables: run ibnetdiscover without -l, -H, "
                             "-S or -R");
    }
    if (first_noise_.line == 0) return {};
    return builder_.refuse(first_noise_.line,
                           "the file has no node: expected what ibnetdiscover prints, or a line "
                           "such as Hca 1 \"host0\", but found: {:.60}",
                           printable(std::string(first_noise_.text)));
  }

  struct NoiseLine {
    size_t line = 0;
    std::string_view text;
  };

  TopologyBuilder builder_;
  size_t line_ = 0;
  TopologyNode next_;  // It collects what the lines above a node's own say of it.
  Guid next_port_guid_{};
  std::optional<NodeId> node_;  // The lines of ports are about this node.
  bool is_handwritten_ = false;
  bool is_grouped_ = false;
  Guid origin_{};
  std::vector<PendingCable> cables_;
  std::vector<ListedPort> listed_;
  size_t node_list_line_ = 0;
  NoiseLine first_noise_;
};

}  // namespace

Result<Topology> parse_topology(std::string_view bytes, std::string_view file,
                                const Reading& reading) {
  const std::string text = TRY(decode_text(std::string(bytes), file));
  return TopologyParser(file, reading).parse(text);
}

}  // namespace uhca::model
