#include "cli/impact/present.h"
#include "cli/report/phrases.h"
#include "cli/report/table.h"

namespace uhca::impact {
namespace {

using cli::counted;

constexpr size_t kWorstRows = 10;
constexpr size_t kNamesInList = 3;

std::string name_list(std::span<const std::string> names, bool all) {
  const size_t shown = all || names.size() <= kNamesInList + 1 ? names.size() : kNamesInList;
  std::string list;
  for (const std::string& name : names.first(shown)) {
    list += (list.empty() ? "" : ", ") + cli::printable(name, 128);
  }
  return shown == names.size() ? list : fmt::format("{} and {} more", list, names.size() - shown);
}

std::string line(std::string_view label, std::string_view text) {
  return fmt::format("{:<13}{}\n", label, text);
}

std::string share_of_pairs(u64 pairs, const Survey& survey) {
  if (pairs == 0) return "none";
  const double percent = 100.0 * pairs / survey.pairs;
  if (percent < 0.1) return counted(pairs, "pair") + " (under 0.1%)";
  return fmt::format("{} ({:.1f}%)", counted(pairs, "pair"), percent);
}

std::string hop_words(const Hop& hop) {
  return fmt::format("{} to {}", cli::printable(hop.from, 128), cli::printable(hop.to, 128));
}

std::string load_words(const std::optional<Load>& load) {
  if (!load) return "no route between switches";
  return fmt::format("{} route{}, from {}", load->routes, load->routes == 1 ? "" : "s",
                     hop_words(*load));
}

std::string hosts_line(const Survey& survey) {
  return line("Hosts",
              fmt::format("{}, in {}", survey.hosts, counted(survey.pairs, "ordered pair")));
}

std::string unreachable_words(const Survey& survey) {
  std::string text = share_of_pairs(survey.unreachable, survey);
  if (survey.disconnected != 0) text += fmt::format("; {} have no path", survey.disconnected);
  if (const u64 unrouted = survey.unreachable - survey.disconnected; unrouted != 0) {
    text += fmt::format("; {} have a path that no subnet manager has routed", unrouted);
  }
  return text;
}

std::string looping_line(const Survey& survey) {
  if (survey.looping == 0) return {};
  return line("Looping", share_of_pairs(survey.looping, survey) + " have a route that never ends");
}

std::string load_lines(const Survey& survey) {
  return line("Busiest", load_words(survey.busiest)) +
         line("  if even", load_words(survey.busiest_if_even));
}

std::string credit_loop_lines(const std::vector<Hop>& loop, bool all) {
  if (loop.empty()) return line("Credit loop", "none");
  std::string text =
      line("Credit loop", fmt::format("{} cables wait for each other, if their routes share a "
                                      "virtual lane",
                                      loop.size()));
  const size_t shown = all ? loop.size() : std::min(loop.size(), kWorstRows);
  for (const Hop& hop : std::span(loop).first(shown)) text += line("", hop_words(hop));
  if (shown < loop.size()) {
    text += line("", fmt::format("and {} more, which --all shows", loop.size() - shown));
  }
  return text +
         line("", "lash, dfsssp, nue and torus-2QoS part such routes by SL, which is not checked");
}

// `describe` gives an item's cells, of which the last is its name. Items that differ in nothing
// else share a row, which is where the first of them would be.
template <class Item>
std::string grouped_table(cli::Table::Row headings, const std::vector<Item>& items, bool all,
                          const auto& describe) {
  std::vector<std::pair<cli::Table::Row, std::vector<std::string>>> rows;
  std::map<cli::Table::Row, size_t> places;
  for (const Item& item : items) {
    cli::Table::Row cells = describe(item);
    std::string name = std::move(cells.back());
    cells.pop_back();
    const size_t place = all ? rows.size() : places.try_emplace(cells, rows.size()).first->second;
    if (place == rows.size()) rows.push_back({cells, {}});
    rows[place].second.push_back(std::move(name));
  }
  cli::Table table(std::move(headings));
  for (auto& [cells, names] : rows) {
    cells.push_back(name_list(names, false));
    table.add(std::move(cells));
  }
  return items.empty() ? "" : "\n" + table.render("", all ? SIZE_MAX : kWorstRows);
}

std::string parts_table(const char* heading, const std::vector<RankedPart>& parts, bool all) {
  return grouped_table({"CUT", "DISTURBED", heading}, parts, all, [=](const RankedPart& part) {
    const std::string name = all && part.peer ? part.name + " to " + *part.peer : part.name;
    if (part.down) return cli::Table::Row{"down", "down", name};
    return cli::Table::Row{std::to_string(part.cut), std::to_string(part.disturbed), name};
  });
}

}  // namespace

std::string in_words(const Outage& outage, bool all) {
  std::vector<std::string> failing;
  std::vector<std::string> down;
  for (const Part& part : outage.parts) {
    (part.down ? down : failing).push_back(part.peer ? part.name + " to " + *part.peer : part.name);
  }
  std::string text;
  if (!failing.empty()) text += line("Failing", name_list(failing, all));
  if (!down.empty()) text += line("Already down", name_list(down, all));
  text += hosts_line(outage);
  if (outage.unreachable != 0) text += line("Unreachable", "already " + unreachable_words(outage));
  text += looping_line(outage);
  text += line("Disturbed", share_of_pairs(outage.disturbed, outage));
  text += line("Cut", share_of_pairs(outage.cut, outage));
  text += line("Lost", outage.lost.empty() ? "none"
                                           : counted(outage.lost.size(), "host") + ": " +
                                                 name_list(outage.lost, all));
  if (!outage.lost_managers.empty()) {
    text += line("SM", fmt::format("lost on {}, so nothing is rerouted until another takes over",
                                   name_list(outage.lost_managers, all)));
  }
  return text + load_lines(outage) + line("  and after", load_words(outage.busiest_if_even_after));
}

std::string in_words(const Ranking& ranking, bool all) {
  std::string text = hosts_line(ranking) + line("Unreachable", unreachable_words(ranking)) +
                     looping_line(ranking) + credit_loop_lines(ranking.credit_loop, all) +
                     load_lines(ranking);
  text +=
      line("Unbalanced",
           ranking.unbalanced.empty() ? "none" : counted(ranking.unbalanced.size(), "switch port"));
  text += grouped_table({"SOURCES", "FIRST", "ENDS AT", "UNREACHABLE HOSTS"},
                        ranking.unreachable_hosts, all, [](const UnreachedHost& host) {
                          return cli::Table::Row{std::to_string(host.sources), host.first_source,
                                                 host.last_switch.value_or("-"), host.name};
                        });
  text += grouped_table({"ROUTES", "IF EVEN", "UNBALANCED PORTS"}, ranking.unbalanced, all,
                        [](const Imbalance& each) {
                          return cli::Table::Row{fmt::format("{}", each.routes),
                                                 fmt::format("{}", each.even_spread), each.from};
                        });
  return text + parts_table("SWITCHES", ranking.switches, all) +
         parts_table("CABLES", ranking.cables, all);
}

}  // namespace uhca::impact
