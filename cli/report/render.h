#pragma once

#include <span>

#include "ipc/status.h"

namespace uhca::cli {

// Unless `all` is set, a long table keeps its few most notable rows. A report of nodes that were
// chosen `by_name` has all their ports.
std::string render_text(const status::Report& report, bool all, bool by_name);

// Returns the lines about the fabric's size and its subnet managers.
std::string fabric_line(const status::Report& report);
std::vector<std::string> manager_lines(const status::Report& report);

// Unless `all` is set, this keeps the worst few of each kind. It is empty if there is no problem.
std::string problem_section(std::span<const status::Problem> problems, bool all);

// This is Prometheus's text format.
std::string render_metrics(const status::Report& report);

// The JSON is all ASCII, and has U+FFFD in place of bytes that are not UTF-8.
std::string render_json(const status::Report& report);

// Runs Graphviz.
Result<std::string> render_svg(const status::Report& report);

}  // namespace uhca::cli
