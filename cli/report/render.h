#pragma once

#include "ipc/status.h"

namespace uhca::cli {

// Unless `all` is set, a long table keeps its few most notable rows.
std::string render_text(const status::Report& report, bool all);

// The JSON is all ASCII, and has U+FFFD in place of bytes that are not UTF-8.
std::string render_json(const status::Report& report);

// Runs Graphviz.
Result<std::string> render_svg(const status::Report& report);

}  // namespace uhca::cli
