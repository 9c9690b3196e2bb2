// The fabric in Graphviz's language: hosts in the bottom row, and switches by their distance from
// it.
#include "cli/report/drawing.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/child.h"
#include "cli/report/render.h"
#include "cli/report/table.h"

namespace uhca::cli {
namespace {

// Past this many cables, dot's search for a layout takes minutes, and their labels are unreadable.
constexpr size_t kMostArrangedCables = 200;
constexpr Duration kGraphvizPatience = 120s;
constexpr int kNoGraphvizStatus = 127;

constexpr const char* kActiveColour = "#2e7d32";
constexpr const char* kWaitingColour = "#f9a825";
constexpr const char* kFaultColour = "#e65100";
constexpr const char* kUnknownColour = "#bdbdbd";
constexpr const char* kDownColour = "#c62828";
constexpr const char* kOffColour = "#757575";

// Graphviz would read backslash sequences and HTML entities in a label.
std::string label_text(std::string_view name) {
  std::string text;
  for (const char c : printable(name, 64)) {
    if (c == '"' || c == '\\') text += '\\';
    text += c == '&' ? std::string("&amp;") : std::string(1, c);
  }
  return text;
}

class Drawing {
 public:
  // With no colouring, the drawing shows link states and traffic.
  Drawing(const status::Report& report, const Colouring* colouring)
      : report_(report), colouring_(colouring), rows_(report.nodes.size()) {
    find_rows();
    for (u32 index = 0; index < report.nodes.size(); ++index) {
      for (const status::Port& port : report.nodes[index].ports) add_cable(index, port);
    }
  }

  std::string source() const {
    std::string text = fmt::format(
        "graph fabric {{\n{}\n"
        "node [shape=box, style=\"filled,rounded\", fontname=\"sans-serif\", fontsize=11];\n"
        "edge [fontname=\"sans-serif\", fontsize=8];\n",
        is_large() ? "layout=nop; splines=false; outputorder=edgesfirst;"
                   : "layout=dot; ranksep=0.9; nodesep=0.4;");
    if (colouring_ != nullptr) text += legend();
    std::map<u32, u32> row_lengths;
    u32 longest = 0;
    for (const u32 row : rows_) longest = std::max(longest, ++row_lengths[row]);
    const double width = 110.0 * longest;  // in points
    std::map<u32, u32> placed;
    for (u32 index = 0; index < rows_.size(); ++index) {
      const u32 row = rows_[index];
      text += fmt::format("n{} [{}, pos=\"{:.0f},{:.0f}\"];\n", index, node_attributes(index),
                          (placed[row]++ + 0.5) * width / row_lengths[row],
                          row * std::max(150.0, width / 10));
    }
    for (const Cable& cable : cables_) {
      text += fmt::format("n{} -- n{} [{}];\n", cable.upper_node, cable.upper->peer->node,
                          colouring_ != nullptr ? marked_cable(cable) : cable_attributes(cable));
    }
    return text + "}\n";
  }

 private:
  struct Cable {
    u32 upper_node;
    const status::Port* upper;
    const status::Port* lower;

    const status::Port& known_end() const { return upper->known() ? *upper : *lower; }
    u64 bytes() const { return known_end().sent_bytes + known_end().received_bytes; }
  };

  bool is_large() const { return cables_.size() > kMostArrangedCables; }

  void find_rows() {
    std::vector<u32> reached;
    for (u32 index = 0; index < rows_.size(); ++index) {
      if (report_.nodes[index].kind != "switch") reached.push_back(index);
    }
    for (size_t next = 0; next < reached.size(); ++next) {
      const u32 from = reached[next];
      for (const status::Port& port : report_.nodes[from].ports) {
        if (!port.peer || report_.nodes.at(port.peer->node).kind != "switch") continue;
        if (rows_[port.peer->node] != 0) continue;
        rows_[port.peer->node] = rows_[from] + 1;
        reached.push_back(port.peer->node);
      }
    }
  }

  // Once for each cable, from its upper end.
  void add_cable(u32 node, const status::Port& port) {
    if (!port.peer) return;
    const auto [peer, peer_port] = *port.peer;
    if (std::array{rows_[node], node, port.number} < std::array{rows_[peer], peer, peer_port})
      return;
    cables_.push_back({node, &port, &report_.nodes[peer].ports.at(peer_port - 1)});
    busiest_ = std::max(busiest_, cables_.back().bytes());
  }

  std::string node_attributes(u32 index) const {
    const status::Node& node = report_.nodes[index];
    std::string label = label_text(node.name);
    const auto addressed = std::ranges::find_if(node.ports, &status::Port::lid);
    if (addressed != node.ports.end()) label += fmt::format("\\nLID {}", addressed->lid);
    if (std::ranges::count(report_.subnet_managers, index, &status::SubnetManager::node) != 0) {
      label += ", SM";
    }
    if (!node.addresses.empty()) label += "\\n" + node.addresses[0];
    if (node.elsewhere) label += "\\non another machine";
    const char* fill = node.kind == "switch" ? "#e3f2fd" : "#f5f5f5";
    if (!std::ranges::all_of(node.devices, &status::Device::healthy)) fill = "#ffcdd2";
    if (!node.powered) {
      return fmt::format(
          R"(label="{}\npowered off", style="dashed,rounded", color="{}", fontcolor="{}", class=off)",
          label, kDownColour, kOffColour);
    }
    if (colouring_ == nullptr || !colouring_->nodes.contains(index)) {
      return fmt::format(R"(label="{}", fillcolor="{}")", label, fill);
    }
    const auto& [shade, note] = colouring_->nodes.at(index);
    if (!note.empty()) label += "\\n" + label_text(note);
    return fmt::format(R"(label="{}", fillcolor="{}", class="{}")", label, shade->colour,
                       shade->name);
  }

  std::string cable_attributes(const Cable& cable) const {
    const status::Port& port = cable.known_end();
    const bool down = port.state == "down";
    const char* colour = port.active() ? kActiveColour : kWaitingColour;
    if (port.fault) colour = kFaultColour;
    if (down) colour = kDownColour;
    if (!port.known()) colour = kUnknownColour;

    std::string label = port.active() || !port.known() ? "" : port.state + "\\n";
    if (port.fault) label += label_text(*port.fault) + "\\n";
    if (cable.bytes() != 0) label += in_bytes(cable.bytes());
    const double share = static_cast<double>(cable.bytes()) / busiest_;
    std::string appearance =
        fmt::format(R"(color="{}", style={}, penwidth={:.1f}, class="{}")", colour,
                    down ? "dashed" : "solid", 1 + 4 * std::sqrt(share), port.state);
    return appearance + cable_labels(cable, label);
  }

  std::string marked_cable(const Cable& cable) const {
    const auto& marks = colouring_->cables;
    auto found = marks.find({cable.upper_node, cable.upper->number});
    if (found == marks.end()) found = marks.find({cable.upper->peer->node, cable.lower->number});
    const char* style = cable.known_end().state == "down" ? "dashed" : "solid";
    if (found == marks.end()) {
      return fmt::format(R"(color="{}", style={}{})", kUnknownColour, style,
                         cable_labels(cable, ""));
    }
    const auto& [shade, note] = found->second;
    return fmt::format(R"(color="{}", style={}, penwidth=2.5, class="{}"{})", shade->colour, style,
                       shade->name, cable_labels(cable, label_text(note)));
  }

  std::string cable_labels(const Cable& cable, std::string_view label) const {
    if (is_large()) return {};
    return fmt::format(R"(, label=" {}", taillabel="{}", headlabel="{}")", label,
                       cable.upper->number, cable.lower->number);
  }

  // The legend is the label of the whole graph, in Graphviz's HTML. It holds none of a user's text.
  std::string legend() const {
    std::set<const Colouring::Shade*> used;
    for (const auto& [node, mark] : colouring_->nodes) used.insert(mark.shade);
    for (const auto& [port, mark] : colouring_->cables) used.insert(mark.shade);
    std::string rows;
    for (const Colouring::Shade* shade : used) {
      rows += fmt::format(R"(<tr><td bgcolor="{}" width="30"></td><td align="left">{}</td></tr>)",
                          shade->colour, shade->meaning);
    }
    return fmt::format(
        R"(fontname="sans-serif"; labelloc=t; labeljust=l; label=<<table border="0">)"
        R"(<tr><td colspan="2" align="left"><b>{}</b></td></tr>{}</table>>;)"
        "\n",
        colouring_->title, rows);
  }

  const status::Report& report_;
  const Colouring* colouring_;
  std::vector<u32> rows_;  // by node
  std::vector<Cable> cables_;
  u64 busiest_ = 1;
};

Result<std::string> run_graphviz(const std::string& source) {
  const Fd input(memfd_create("dot", MFD_CLOEXEC));
  const Fd output(memfd_create("svg", MFD_CLOEXEC));
  if (!input || !output ||
      pwrite(input.get(), source.data(), source.size(), 0) != std::ssize(source)) {
    return fail_errno("cannot hand the drawing to Graphviz");
  }
  const pid_t child = TRY(fork_dependent());
  if (child == 0) {
    dup2(input.get(), STDIN_FILENO);
    dup2(output.get(), STDOUT_FILENO);
    execute({"dot", "-Tsvg"});
    _exit(kNoGraphvizStatus);
  }
  const int status = reap(child, kGraphvizPatience);
  if (status == W_EXITCODE(kNoGraphvizStatus, 0)) {
    return fail(ENOENT, "--svg needs Graphviz's dot: apt-get install graphviz");
  }
  if (status != 0) return fail(EIO, "Graphviz {}", describe_exit(status));
  std::string svg(std::max<off_t>(lseek(output.get(), 0, SEEK_END), 0), '\0');
  if (svg.empty() || pread(output.get(), svg.data(), svg.size(), 0) != std::ssize(svg)) {
    return fail(EIO, "Graphviz drew nothing");
  }
  return svg;
}

}  // namespace

Result<std::string> render_svg(const status::Report& report) {
  return run_graphviz(Drawing(report, nullptr).source());
}

Result<std::string> render_svg(const status::Report& report, const Colouring& colouring) {
  return run_graphviz(Drawing(report, &colouring).source());
}

}  // namespace uhca::cli
