#include <algorithm>

#include "cli/impact/present.h"
#include "cli/impact/snapshot.h"
#include "cli/report/json.h"
#include "cli/report/output.h"

namespace uhca::cli {
namespace {

void warn_of_routers(const status::Report& fabric) {
  const auto may_route = [](const status::Node& node) {
    const auto is_cabled = [](const status::Port& port) { return port.peer.has_value(); };
    return node.kind == "router" && std::ranges::count_if(node.ports, is_cabled) > 1;
  };
  if (std::ranges::any_of(fabric.nodes, may_route))
    report("routers are not followed, so hosts that only a router joins count as having no path");
}

class ImpactCommand final : public Command {
 public:
  ImpactCommand() : Command("impact", "Show what a failure would cost, and judge the routes") {}

  void declare(Parser& parser) override {
    parser.list("parts", "NODE|NODE:PORT", names_,
                "Nodes and cables that fail together; with none, each is ranked alone");
    parser.flag("--all", all_, "Show every row of long tables");
    parser.flag("--json", json_, "Print everything as JSON");
    parser.option("--svg", "FILE", svg_file_, "Draw the fabric, coloured by impact");
  }

  Result<int> run() override {
    const auto fabric = TRY(FabricHandle::join());
    const auto [report, tables] = TRY(impact::take_snapshot(*fabric));
    warn_of_routers(report);
    if (names_.empty()) return show(impact::rank_parts(report.nodes, tables), report);
    const auto parts = TRY(impact::find_parts(*fabric, report, names_));
    return show(impact::assess_outage(report.nodes, tables, parts), report);
  }

 private:
  Result<int> show(const auto& findings, const status::Report& report) const {
    if (!svg_file_.empty()) {
      TRY(save_drawing(svg_file_, TRY(render_svg(report, impact::in_colours(findings, report)))));
      if (!json_) return 0;
    }
    const std::string text = json_ ? to_json(findings) : impact::in_words(findings, all_);
    if (!write_whole(stdout, text)) return fail_errno("cannot write the report");
    return 0;
  }

  std::vector<std::string> names_;
  bool all_ = false;
  bool json_ = false;
  std::string svg_file_;
};

}  // namespace

std::unique_ptr<Command> make_impact_command() { return std::make_unique<ImpactCommand>(); }

}  // namespace uhca::cli
