#pragma once

#include "daemon/status/report.h"

namespace uhca::cli {

// Unless `all` is set, a long table keeps its few most notable rows.
std::string render_text(const status::Report& report, bool all);

// Runs Graphviz.
Result<std::string> render_svg(const status::Report& report);

}  // namespace uhca::cli
